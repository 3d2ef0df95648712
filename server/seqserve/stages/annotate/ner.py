"""The `ner` annotator: any token-classification model, over a sliding window."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from seqserve.contract.mention import Mention
from seqserve.contract.start_error import StartError
from seqserve.stages import pretrained
from seqserve.stages.annotate import spans
from seqserve.stages.annotate.engine import Annotator
from seqserve.stages.annotate.stage import AnnotateStage

BATCH_TOKENS = 2048


class Tagger:
    def __init__(self, folder: str) -> None:
        self.model = pretrained.load_model(transformers.AutoModelForTokenClassification, folder)
        tokenizer = pretrained.load_tokenizer(folder)
        self._tokenizer: Any = getattr(tokenizer, "backend_tokenizer", None)
        if self._tokenizer is None:
            raise StartError(f"the tokenizer in {folder} cannot give offsets")
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a text is text
        framed = self._tokenizer.encode("a")
        inside = [i for i, special in enumerate(framed.special_tokens_mask) if not special]
        self._before, self._after = framed.ids[: inside[0]], framed.ids[inside[-1] + 1 :]
        limit = pretrained.input_limit(
            pretrained.positions(self.model, self.model.config), tokenizer
        )
        self._window = limit - len(self._before) - len(self._after)
        self._vocabulary = len(self.model.get_input_embeddings().weight)
        self._unknown = tokenizer.unk_token_id or 0
        self._padding = tokenizer.pad_token_id or 0

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        encodings = [self._tokenizer.encode(text, add_special_tokens=False) for text in texts]
        plans = [windows(len(encoding), self._window) for encoding in encodings]
        inputs = []
        for encoding, plan in zip(encodings, plans, strict=True):
            ids = [i if i < self._vocabulary else self._unknown for i in encoding.ids]
            inputs += [ids[start : start + self._window] for start, _, _ in plan]
        tagged = iter(self._tag(inputs))
        found = []
        for text, encoding, plan in zip(texts, encodings, plans, strict=True):
            tags = [tag for start, a, b in plan for tag in next(tagged)[a - start : b - start]]
            tokens = zip(encoding.offsets, encoding.word_ids, tags, strict=True)
            words = [spans.Tagged(a, b, word, label, p) for (a, b), word, (label, p) in tokens]
            found.append(spans.mentions(text, words))
        return found

    def is_common_word(self, word: str) -> bool:
        """A tokenizer has one token for a word that it has seen often."""
        ids = self._tokenizer.encode(f" {word.lower()}", add_special_tokens=False).ids
        return len(ids) == 1 and ids[0] != self._unknown

    @torch.inference_mode()
    def _tag(self, inputs: list[list[int]]) -> list[list[tuple[str, float]]]:
        """A label and its probability for each token of each window."""
        labels = self.model.config.id2label
        tags: list[list[tuple[str, float]]] = [[] for _ in inputs]
        for batch in pretrained.batches_by_length(inputs, BATCH_TOKENS):
            framed = [self._before + inputs[i] + self._after for i in batch]
            ids, mask = pretrained.pad(framed, self._padding, self.model.device)
            logits = self.model(input_ids=ids, attention_mask=mask).logits[:, len(self._before) :]
            top, best = logits.float().softmax(dim=-1).max(dim=-1)  # [windows, tokens]
            if top.isnan().any():
                raise FloatingPointError("the tagger's logits are not finite")
            for i, row, probabilities in zip(batch, best.tolist(), top.tolist(), strict=True):
                tags[i] = [(labels[label], p) for label, p in zip(row, probabilities, strict=True)]
        return tags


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
        self._tagger = Tagger(config["folder"])
        self.info = {"checksum": pretrained.checksum(self._tagger.model)}
        self._annotator: Annotator = self._tagger
        if config.get("catalog"):  # a plain tagger runs without the catalog's libraries
            from seqserve.catalog.sources import open_catalog
            from seqserve.stages.annotate.linking import Linker

            self._annotator = Linker(open_catalog(Path(config["catalog"])), self._tagger)

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        pretrained.report_each_layer(self._tagger.model.to(device), progress)
        return self._annotator
