"""The `ner` annotator: any token-classification model, over a sliding window."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tokenizers

from seqserve.contract.mention import Mention
from seqserve.stages.annotate import lines, spans, tagger_source
from seqserve.stages.annotate.engine import Annotator
from seqserve.stages.annotate.stage import AnnotateStage

BATCH_TOKENS = 2048


class Tagger:
    def __init__(self, config: dict[str, Any]) -> None:
        found, self.network = tagger_source.load(config)
        self._tokenizer = tokenizers.Tokenizer.from_str(found.tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a text is text
        framed = self._tokenizer.encode("a")
        inside = [i for i, special in enumerate(framed.special_tokens_mask) if not special]
        self._before, self._after = framed.ids[: inside[0]], framed.ids[inside[-1] + 1 :]
        self._window = found.tokens - len(self._before) - len(self._after)
        self._vocabulary, self._unknown = found.config["vocab_size"], found.unknown
        self._labels = {int(number): name for number, name in found.config["id2label"].items()}

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        shown = [lines.separated(text) for text in texts]
        encodings = [self._tokenizer.encode(text, add_special_tokens=False) for text, _ in shown]
        plans = [windows(len(encoding), self._window) for encoding in encodings]
        inputs = []
        for encoding, plan in zip(encodings, plans, strict=True):
            ids = [i if i < self._vocabulary else self._unknown for i in encoding.ids]
            inputs += [ids[start : start + self._window] for start, _, _ in plan]
        tagged = iter(self._tag(inputs))
        found = []
        for (text, breaks), encoding, plan in zip(shown, encodings, plans, strict=True):
            tags = [tag for start, a, b in plan for tag in next(tagged)[a - start : b - start]]
            tokens = zip(encoding.offsets, encoding.word_ids, tags, strict=True)
            words = [spans.Tagged(a, b, word, label, p) for (a, b), word, (label, p) in tokens]
            found.append(spans.mentions(text, words, breaks))
        return found

    def _tag(self, inputs: list[list[int]]) -> list[list[tuple[str, float]]]:
        """A label and its probability for each token of each window."""
        tags = []
        for batch in _batches([self._before + one + self._after for one in inputs]):
            logits = self.network.logits(batch)
            if not np.isfinite(logits).all():
                raise FloatingPointError("the tagger's logits are not finite")
            top = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
            labels = [self._labels[number] for number in logits.argmax(axis=1).tolist()]
            pairs, start = list(zip(labels, top.tolist(), strict=True)), 0
            for one in batch:
                tags.append(pairs[start + len(self._before) : start + len(one)])
                start += len(one)
        return tags


def _batches(inputs: list[list[int]]) -> list[list[list[int]]]:
    batches: list[list[list[int]]] = []
    for one in inputs:
        if not batches or sum(map(len, batches[-1])) + len(one) > BATCH_TOKENS:
            batches.append([])
        batches[-1].append(one)
    return batches


def windows(tokens: int, size: int) -> list[tuple[int, int, int]]:
    """(start, first kept, end of kept) for each window. A token is kept where it has context."""
    margin = size // 8
    plan = []
    kept = 0
    while kept < tokens:
        start = max(0, min(kept - margin, tokens - size))
        end = tokens if start + size >= tokens else start + size - margin
        plan.append((start, kept, end))
        kept = end
    return plan


class NerStage(AnnotateStage):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.tagger = Tagger(config)
        self.info = self.tagger.network.facts
        self._start_linker: Callable[[Callable[[], None]], None] = lambda _: None
        if config.get("catalogs"):  # a plain tagger runs without the catalog's libraries
            from seqserve.stages.annotate.linking.linker import open_linker

            linker = open_linker(config, self.tagger)
            self.link, self.info = linker.link, replace(self.info, entities=linker.entities)
            self._start_linker = linker.start

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        self.tagger.network.start(device, progress)
        self._start_linker(progress)
        return self.tagger
