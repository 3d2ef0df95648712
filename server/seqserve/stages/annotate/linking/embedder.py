"""Runs the `link_model`, a sentence encoder that compares a span's context with each candidate.

The cosine between the two embeddings gives the linker two more features. An entity's embedding
comes from the catalog's index if the same model stored it there, and is otherwise computed here.
"""

import json
import zlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tokenizers

from seqserve.catalog.entity import CatalogEntity
from seqserve.contract.errors import StartError
from seqserve.stages.annotate import bert
from seqserve.stages.annotate.linking.candidates import MentionSpan
from seqserve.stages.annotate.linking.document import TaggedDocument
from seqserve.stages.annotate.linking.features import FeaturisedSpan
from seqserve.stages.annotate.placement import NetworkPlacement
from seqserve.stages.layers import checkpoint
from seqserve.stages.ops.base import Floats, Ops

_MAX_CHARS = 1000  # of a text that is embedded
_MAX_TOKENS = 64
_BATCH_TEXTS = 32
_CONTEXT_WORDS = 12  # on each side of a span
_SHORT_TEXT_WORDS = 30  # the spans of a text this short all take the whole of it as their context
_MAX_SPANS = 200  # of one text, since it is linked in one step while other texts wait
_CACHED_ENTITIES = 20_000
# These bring a cosine to the size of the other features.
_TYPICAL_COSINE = 0.3
_COSINE_SCALE = 5


class Embedder:
    """Embeds a text as the mean of its tokens' vectors, as sentence-transformers does, on a CPU.

    Raises StartError if the folder does not hold a BERT-like model in safetensors.
    """

    def __init__(self, folder: Path, kernels: str = "auto") -> None:
        config = json.loads((folder / "config.json").read_bytes())
        tensors = checkpoint.from_safetensors(folder)
        tokenizer_file = folder / "tokenizer.json"
        if not (tensors and tokenizer_file.exists() and bert.is_supported(config)):
            raise StartError(
                f"link_model should have safetensors and a tokenizer.json, and be one of "
                f"{', '.join(bert.FAMILIES)}, which {folder} is not"
            )

        def build(ops: Ops) -> tuple[bert.BertEncoder, bytes]:
            weights = bert.load_weights(tensors, ops)
            encoder = bert.BertEncoder(weights, config)
            return encoder, bert.digest(weights)

        self._placement = NetworkPlacement(build, {"kernels": kernels}, gpus=0)
        self._encoder, digest = self._placement.on_cpu
        self.checksum = zlib.crc32(digest)
        self._tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_file))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        self._tokenizer.encode_special_tokens = True  # so that "[SEP]" in a text is only text
        self._progress: Callable[[], None] = lambda: None
        self._entity_cache: OrderedDict[str, Floats] = OrderedDict()  # by the entity's text

    def start(self, progress: Callable[[], None]) -> None:
        """Set this process's threads, and from now on call `progress` after each layer."""
        self._placement.start_on("cpu")
        self._progress = progress

    def embed(self, texts: Sequence[str]) -> Floats:
        """Return a unit vector for each text: [texts, width]."""
        sums = []  # a sum has the same direction as the mean
        for start in range(0, len(texts), _BATCH_TEXTS):
            batch = texts[start : start + _BATCH_TEXTS]
            inputs = [self._tokenizer.encode(text).ids for text in batch]
            token_vectors = self._encoder.ops.host(self._encoder(inputs, self._progress))
            first_tokens = np.cumsum([0, *map(len, inputs[:-1])])
            sums.append(np.add.reduceat(token_vectors, first_tokens))
        vectors = np.concatenate(sums)
        unit_vectors: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return unit_vectors

    def embed_entities(self, entities: Sequence[CatalogEntity]) -> Floats:
        """Return [entities, width] in float16, as an index has it, so that both link alike."""
        return self.embed([_entity_text(entity) for entity in entities]).astype(np.float16)

    def add_similarity_features(
        self, document: TaggedDocument, featurised: list[FeaturisedSpan], use_stored: bool
    ) -> None:
        """Add `similarity` and `similarity_behind` to the features of the spans' candidates.

        A span whose candidates are all bare names gets neither. With `use_stored`, each entity
        brings its embedding from the index.
        """
        compared = [
            (span, candidate_features)
            for span, candidate_features in featurised
            if _has_described_candidate(span)
        ][:_MAX_SPANS]
        if not compared:
            return
        contexts = [_context_text(document, span) for span, _ in compared]
        distinct_contexts = list(dict.fromkeys(contexts))
        context_vectors = dict(zip(distinct_contexts, self.embed(distinct_contexts), strict=True))
        for context, (span, candidate_features) in zip(contexts, compared, strict=True):
            entities = [candidate.entity for candidate in span.candidates]
            if use_stored:
                entity_vectors = [entity.embedding for entity in entities]
            else:
                entity_vectors = self._embed_with_cache(entities)
            cosines = (np.array(entity_vectors, np.float32) @ context_vectors[context]).tolist()
            best_cosine = max(cosines)
            for features, cosine in zip(candidate_features, cosines, strict=True):
                features["similarity"] = _COSINE_SCALE * (cosine - _TYPICAL_COSINE)
                features["similarity_behind"] = _COSINE_SCALE * (cosine - best_cosine)

    def _embed_with_cache(self, entities: list[CatalogEntity]) -> list[Floats]:
        cache = self._entity_cache
        if missing := [entity for entity in entities if _entity_text(entity) not in cache]:
            cache.update(zip(map(_entity_text, missing), self.embed_entities(missing), strict=True))
        vectors = [cache[_entity_text(entity)] for entity in entities]
        while len(cache) > _CACHED_ENTITIES:
            cache.popitem(last=False)
        return vectors


def _has_described_candidate(span: MentionSpan) -> bool:
    entities = (candidate.entity for candidate in span.candidates)
    return any(entity.description or entity.types for entity in entities)


def _entity_text(entity: CatalogEntity) -> str:
    return f"{entity.title or ''}: {entity.description}. {', '.join(entity.types[:2])}"[:_MAX_CHARS]


def _context_text(document: TaggedDocument, span: MentionSpan) -> str:
    words = document.words
    if len(words) > _SHORT_TEXT_WORDS:
        first, end = document.word_index(span.start), document.word_index(span.end)
        words = words[max(0, first - _CONTEXT_WORDS) : end + _CONTEXT_WORDS]
    return document.text[words[0].start : words[-1].end][:_MAX_CHARS]
