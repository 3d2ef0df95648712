"""Makes each of a router's labels one token, so that it is trained and served as a classifier.

`card_payment_wrong_exchange_rate` is ten of T5's tokens, and the decoder would take half of each
step to spell it. The new token's embedding starts as the mean of theirs.
"""

from dataclasses import replace
from typing import Any

from tokenizers import AddedToken

from seqserve.contract.training import TrainingJob, TrainingPair


def with_label_tokens(job: TrainingJob, model: Any, tokenizer: Any) -> TrainingJob:
    """Add the job's `labels_as_tokens` to the model and its tokenizer, and return the new job."""

    def encode(label: str) -> list[int]:
        return list(tokenizer(text_target=label, add_special_tokens=False)["input_ids"])

    old_ids = {label: encode(label) for label in job.labels}
    long_labels = [label for label in job.labels_as_tokens if len(old_ids[label]) > 1]
    if not long_labels or not hasattr(tokenizer, "backend_tokenizer"):
        return job
    tokenizer.add_tokens([AddedToken(label, normalized=False) for label in long_labels])
    if len(tokenizer) > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    new_ids = tokenizer.convert_tokens_to_ids(long_labels)
    for table in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
        for label, token in zip(long_labels, new_ids, strict=True):
            rows = table.data[old_ids[label]]  # [tokens, width]
            mean = rows.mean(dim=0)
            table.data[token] = mean * rows.norm(dim=1).mean() / mean.norm()
    encodings = {tuple(ids): encode(label) for label, ids in old_ids.items()}

    def encode_again(pair: TrainingPair) -> TrainingPair:
        # A target may start with an opening token, such as BART's <s>.
        opening = 0 if tuple(pair.target_ids) in encodings else 1
        label_ids = encodings[tuple(pair.target_ids[opening:])]
        return replace(pair, target_ids=pair.target_ids[:opening] + label_ids)

    return replace(
        job,
        new_token_ids=job.new_token_ids + new_ids,
        training=list(map(encode_again, job.training)),
        validation=list(map(encode_again, job.validation)),
    )
