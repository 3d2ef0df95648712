"""Adds to a tokenizer the characters that it cannot write, such as a parser's braces to T5's."""

import json
from typing import Any

from seqserve.contract.training import VocabularyJob, WorkFolder
from seqserve.stages.pretrained_tokenizer import load_tokenizer

_RARE_PIECE_SCORE = -20.0  # a log probability


def extend_vocabulary(job: VocabularyJob, work: WorkFolder) -> None:
    """Write the new tokens' ids, and the model to start from unless the given one will do."""
    tokenizer = load_tokenizer(job.tokenizer_folder)
    missing = [character for character in job.characters if _is_lost(tokenizer, character)]
    new_ids = {}
    if missing or job.adapter_folder or job.tokenizer_folder != job.model_folder:
        tokenizer = _with_characters(tokenizer, missing, work)
        new_ids = {character: tokenizer.convert_tokens_to_ids(character) for character in missing}
        _save_model(job, work, list(new_ids.values()), tokenizer.unk_token_id)
    work.new_tokens.write_text(json.dumps(new_ids))


def _is_lost(tokenizer: Any, character: str) -> bool:
    ids = tokenizer(text_target=f"a{character}a", add_special_tokens=False)["input_ids"]
    if character == "\n":  # which SentencePiece turns into a space
        return "\n" not in tokenizer.decode(ids)
    return tokenizer.unk_token_id in ids


def _with_characters(tokenizer: Any, characters: list[str], work: WorkFolder) -> Any:
    """Save the tokenizer with these characters in the work folder, and return it as it loads.

    An added token would bring a space after it into every answer. So where the vocabulary is a
    list of pieces, as in T5 and mBART, the characters become pieces like any other.
    """
    from tokenizers import AddedToken

    backend = getattr(tokenizer, "backend_tokenizer", None)
    pieces = backend and json.loads(backend.to_str())["model"].get("vocab")
    if isinstance(pieces, list) and len(pieces) == len(tokenizer):
        tokenizer.save_pretrained(work.base)
        file = work.base / "tokenizer.json"
        spec = json.loads(file.read_bytes())
        spec["model"]["vocab"] += [[piece, _RARE_PIECE_SCORE] for piece in characters]
        file.write_text(json.dumps(spec))
        tokenizer = load_tokenizer(str(work.base))
    still_lost = [character for character in characters if _is_lost(tokenizer, character)]
    tokenizer.add_tokens([AddedToken(character, normalized=False) for character in still_lost])
    tokenizer.save_pretrained(work.base)
    return load_tokenizer(str(work.base))


def _save_model(
    job: VocabularyJob, work: WorkFolder, new_ids: list[int], unknown_id: int | None
) -> None:
    """Save the model with an embedding for each new token, near that of the unknown token."""
    import torch
    import transformers

    from seqserve.stages.pretrained import load_model

    model = load_model(transformers.AutoModelForSeq2SeqLM, job.model_folder)
    if job.adapter_folder:
        import peft

        model = peft.PeftModel.from_pretrained(model, job.adapter_folder).merge_and_unload()
    if max(new_ids, default=0) >= model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(max(new_ids) + 1, mean_resizing=False)
    torch.manual_seed(0)
    for table in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
        # The model wrote the unknown token wherever its training texts had these characters.
        noise = torch.randn(len(new_ids), table.shape[1]) * table.std() / 2  # [tokens, width]
        table[new_ids] = table[unknown_id or 0] + noise
    model.save_pretrained(work.base)
