"""The `ner` annotator, which tags names with any token-classification model.

A text that is longer than the model's input is tagged in overlapping windows. If the stage has
catalogs, the linker then links the tagged text.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tokenizers

from seqserve.catalog.coarse_types import PERSON, label_type
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.annotator import Annotator
from seqserve.stages.annotate.lines import mark_breaks_with_commas
from seqserve.stages.annotate.spans import OUTSIDE, LabelledToken, decode_mentions, split_label
from seqserve.stages.annotate.stage import AnnotateStage
from seqserve.stages.annotate.suspects import find_suspects
from seqserve.stages.annotate.tagger_source import load_tagger

if TYPE_CHECKING:
    from seqserve.stages.annotate.linking.linker import Linker

MAX_BATCH_TOKENS = 2048

# Each token's likeliest label, that label's probability, and the probability of any for a person.
_TokenLabels = list[tuple[str, float, float]]


class TaggerWindow(NamedTuple):
    """One input of the model, as indices of a text's tokens.

    It is tagged from `start` on, but only the labels from `keep_start` to `keep_end` are used. The
    tokens outside those have more context in a neighbouring window.
    """

    start: int
    keep_start: int
    keep_end: int


def plan_windows(token_count: int, size: int) -> list[TaggerWindow]:
    """Return overlapping windows of `size` tokens, which between them keep each token once."""
    margin = size // 8
    windows = []
    keep_start = 0
    while keep_start < token_count:
        start = max(0, min(keep_start - margin, token_count - size))
        is_last = start + size >= token_count
        keep_end = token_count if is_last else start + size - margin
        windows.append(TaggerWindow(start, keep_start, keep_end))
        keep_start = keep_end
    return windows


class Tagger:
    """An `Annotator` whose mentions have a coarse type, such as PER, and no id."""

    def __init__(self, config: dict[str, Any]) -> None:
        description, self.network = load_tagger(config)
        self._tokenizer = tokenizers.Tokenizer.from_str(description.tokenizer_json)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # so that "[SEP]" in a text is only text
        self._prefix_ids, self._suffix_ids = _special_ids(self._tokenizer)
        self._window_size = description.max_tokens - len(self._prefix_ids) - len(self._suffix_ids)
        self._vocab_size = description.config["vocab_size"]
        self._unknown_id = description.unknown_id
        id2label = description.config["id2label"]
        self._label_names = {int(number): name for number, name in id2label.items()}
        types = [split_label(name)[1] for _, name in sorted(self._label_names.items())]
        self.types = tuple(name for name in dict.fromkeys(types) if name != OUTSIDE)
        self._is_person_label = np.array([label_type(name) == PERSON for name in types])

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        """Return each text's mentions. Raises FloatingPointError if a logit is not finite."""
        return self.annotate_with_suspects(texts, [False] * len(texts))[0]

    def annotate_with_suspects(
        self, texts: list[str], wanted: list[bool]
    ) -> tuple[list[list[Mention]], list[list[Mention]]]:
        """Return the mentions of each text, and the suspects of those that `wanted` marks."""
        prepared = [mark_breaks_with_commas(text) for text in texts]
        encodings = [self._tokenizer.encode(text, add_special_tokens=False) for text, _ in prepared]
        mentions_by_text, suspects_by_text = [], []
        for (text, break_offsets), encoding, labels, wants_suspects in zip(
            prepared, encodings, self._label_texts(encodings), wanted, strict=True
        ):
            tokens = [
                LabelledToken(start, end, word_id, label, probability, person_probability)
                for (start, end), word_id, (label, probability, person_probability) in zip(
                    encoding.offsets, encoding.word_ids, labels, strict=True
                )
            ]
            mentions_by_text.append(decode_mentions(text, tokens, break_offsets))
            suspects = []
            if wants_suspects:
                is_unknown = [token_id == self._unknown_id for token_id in encoding.ids]
                suspects = find_suspects(text, tokens, is_unknown)
            suspects_by_text.append(suspects)
        return mentions_by_text, suspects_by_text

    def _label_texts(self, encodings: list[tokenizers.Encoding]) -> list[_TokenLabels]:
        """Label every token of each text. The windows of all the texts share batches."""
        size = self._window_size
        windows_by_text = [plan_windows(len(encoding), size) for encoding in encodings]
        window_ids = []
        for encoding, windows in zip(encodings, windows_by_text, strict=True):
            # A tokenizer may have added tokens that the model has no embeddings for.
            ids = [id_ if id_ < self._vocab_size else self._unknown_id for id_ in encoding.ids]
            window_ids += [ids[window.start : window.start + size] for window in windows]
        labels_by_window = iter(self._label_windows(window_ids))
        labels_by_text = []
        for windows in windows_by_text:
            labels: _TokenLabels = []
            for start, keep_start, keep_end in windows:
                labels += next(labels_by_window)[keep_start - start : keep_end - start]
            labels_by_text.append(labels)
        return labels_by_text

    def _label_windows(self, window_ids: list[list[int]]) -> list[_TokenLabels]:
        """Run the model, and return each window's labels from its first token of text on."""
        inputs = [self._prefix_ids + ids + self._suffix_ids for ids in window_ids]
        labels_by_window = []
        for batch in _split_into_batches(inputs):
            logits = self.network.logits(batch)  # [tokens, labels]
            if not np.isfinite(logits).all():
                raise FloatingPointError("the tagger's logits are not finite")
            names = [self._label_names[number] for number in logits.argmax(axis=1).tolist()]
            softmax = np.exp(logits - logits.max(axis=1, keepdims=True))
            softmax /= softmax.sum(axis=1, keepdims=True)
            of_person = softmax[:, self._is_person_label].sum(axis=1)
            labels = zip(names, softmax.max(axis=1).tolist(), of_person.tolist(), strict=True)
            for ids in batch:
                input_labels = list(islice(labels, len(ids)))
                labels_by_window.append(input_labels[len(self._prefix_ids) :])
        return labels_by_window


class NerStage(AnnotateStage):
    """Loads the tagger and, if the config has catalogs, a linker for its mentions."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.tagger = Tagger(config)
        self.info = replace(self.tagger.network.facts, types=self.tagger.types)
        self._linker: Linker | None = None
        if config.get("catalogs"):
            # This import is late, so that a plain tagger runs without the catalog's libraries.
            from seqserve.stages.annotate.linking.linker import open_linker

            self._linker = open_linker(config, self.tagger)
            self.link = self._linker.link
            self.info = replace(self.info, entities=self._linker.entity_count)

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        """Put the tagger on this worker's device, and return it."""
        self.tagger.network.start(device, progress)
        if self._linker:
            self._linker.start(progress)
        return self.tagger


def _special_ids(tokenizer: tokenizers.Tokenizer) -> tuple[list[int], list[int]]:
    """Return the ids that the tokenizer puts before and after a text, such as [CLS] and [SEP]."""
    probe = tokenizer.encode("a")
    is_special = probe.special_tokens_mask
    text_indices = [index for index in range(len(is_special)) if not is_special[index]]
    return probe.ids[: text_indices[0]], probe.ids[text_indices[-1] + 1 :]


def _split_into_batches(inputs: list[list[int]]) -> list[list[list[int]]]:
    """Group the inputs, in order, into batches of at most MAX_BATCH_TOKENS or of one input."""
    batches: list[list[list[int]]] = []
    batch_tokens = 0
    for ids in inputs:
        if not batches or batch_tokens + len(ids) > MAX_BATCH_TOKENS:
            batches.append([])
            batch_tokens = 0
        batches[-1].append(ids)
        batch_tokens += len(ids)
    return batches
