"""`link_model`: a sentence encoder, which compares a mention's context with what a row says."""

import json
import zlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tokenizers

from seqserve.catalog.entity import Entity
from seqserve.contract.errors import StartError
from seqserve.stages.annotate import bert
from seqserve.stages.annotate.linking.evidence import Weighed
from seqserve.stages.annotate.linking.readings import Document, Reading
from seqserve.stages.annotate.placement import Placed
from seqserve.stages.layers import checkpoint
from seqserve.stages.ops.base import Floats, Ops

MAX_TOKENS, BATCH_TEXTS = 64, 32
CONTEXT_WORDS = 12  # on each side
MAX_READINGS = 200  # of one text, which is linked in one step while others wait
ROWS_KEPT = 20_000
USUAL_COSINE, SCALE = 0.3, 5  # bring it to the size of the other evidence


class Embedder:
    """The mean of a text's token vectors, as sentence-transformers takes it. It runs on a CPU."""

    def __init__(self, folder: Path, kernels: str = "auto") -> None:
        form = json.loads((folder / "config.json").read_bytes())
        tensors, vocabulary = checkpoint.from_safetensors(folder), folder / "tokenizer.json"
        if not (tensors and vocabulary.exists() and bert.is_known(form)):
            raise StartError(
                f"link_model should have safetensors and a tokenizer.json, and be one of "
                f"{', '.join(bert.FAMILIES)}, which {folder} is not"
            )
        digests: list[bytes] = []

        def build(ops: Ops) -> bert.Encoder:
            weights = bert.weights_of(tensors, ops)
            encoder = bert.Encoder(weights, form)
            digests.extend(weights.digests.values())
            return encoder

        self._placed = Placed(build, {"kernels": kernels}, gpus=0)
        self.checksum = zlib.crc32(b"".join(digests))
        self._tokenizer = tokenizers.Tokenizer.from_file(str(vocabulary))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._tokenizer.encode_special_tokens = True
        self._progress: Callable[[], None] = lambda: None
        self._kept: OrderedDict[str, Floats] = OrderedDict()

    def start(self, progress: Callable[[], None]) -> None:
        self._placed.on("cpu")
        self._progress = progress

    def embed(self, texts: Sequence[str]) -> Floats:
        """[texts, width], each of length 1."""
        encoder, sums = self._placed.on_cpu, []
        for at in range(0, len(texts), BATCH_TEXTS):
            inputs = [self._tokenizer.encode(text).ids for text in texts[at : at + BATCH_TEXTS]]
            tokens = encoder.ops.host(encoder(inputs, self._progress))
            sums.append(np.add.reduceat(tokens, np.cumsum([0, *map(len, inputs[:-1])])))
        vectors = np.concatenate(sums)
        unit: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return unit

    def embed_rows(self, entities: Sequence[Entity]) -> Floats:
        """In 16 bits, as an index stores them, so that a table and its index link alike."""
        return self.embed([_about(entity) for entity in entities]).astype(np.float16)

    def compare(self, document: Document, weighed: list[Weighed], is_stored: bool) -> None:
        """Adds to the evidence. A row that is only a name has nothing to compare."""
        some = [pair for pair in weighed if any(_says_more(c.entity) for c in pair[0].candidates)]
        if not (some := some[:MAX_READINGS]):
            return
        contexts = [_context(document, reading) for reading, _ in some]
        vectors = dict(
            zip(distinct := list(dict.fromkeys(contexts)), self.embed(distinct), strict=True)
        )
        for context, (reading, evidence) in zip(contexts, some, strict=True):
            entities = [candidate.entity for candidate in reading.candidates]
            rows = [one.embedding for one in entities] if is_stored else self._rows(entities)
            cosines = (np.array(rows, np.float32) @ vectors[context]).tolist()
            for own, cosine in zip(evidence, cosines, strict=True):
                own["similarity"] = SCALE * (cosine - USUAL_COSINE)
                own["similarity_behind"] = SCALE * (cosine - max(cosines))

    def _rows(self, entities: list[Entity]) -> list[Floats]:
        kept = self._kept
        if new := [entity for entity in entities if _about(entity) not in kept]:
            kept.update(zip(map(_about, new), self.embed_rows(new), strict=True))
        rows = [kept[_about(entity)] for entity in entities]
        while len(kept) > ROWS_KEPT:
            kept.popitem(last=False)
        return rows


def _says_more(entity: Entity) -> bool:
    return bool(entity.description or entity.types)


def _about(entity: Entity) -> str:
    return f"{entity.title or ''}: {entity.description}. {', '.join(entity.types[:2])}"[:1000]


def _context(document: Document, reading: Reading) -> str:
    words = document.words
    if len(words) > 2.5 * CONTEXT_WORDS:  # the readings of a short text share one context
        first, end = document.index(reading.start), document.index(reading.end)
        words = words[max(0, first - CONTEXT_WORDS) : end + CONTEXT_WORDS]
    return document.text[words[0].start : words[-1].end][:1000]
