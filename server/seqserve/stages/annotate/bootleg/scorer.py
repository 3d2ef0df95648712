"""Runs Bootleg's network, a bi-encoder: one BERT embeds a context, and another embeds each entity.

A candidate's score is the dot product of the two vectors. If the model's folder has a table of all
the entities' vectors, that is used in place of the entity encoder.
"""

import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import transformers

from seqserve.catalog.entity_db import EntityDb
from seqserve.contract.errors import StartError
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.stages.annotate import bert
from seqserve.stages.annotate.bootleg.checkpoint import read_encoders
from seqserve.stages.annotate.bootleg.inputs import BootlegInputs
from seqserve.stages.annotate.placement import NetworkPlacement
from seqserve.stages.layers import checkpoint
from seqserve.stages.ops.base import Floats, Ops

NO_CANDIDATE = "NC"  # Bootleg's id for "none of the candidates"

_CONTEXT_ENCODER = "context_encoder"  # the names of the checkpoint's modules
_ENTITY_ENCODER = "entity_encoder"
_MAX_BATCH_TOKENS = 4096
_CACHED_ENTITIES = 50_000  # vectors from the entity encoder, of about a kilobyte each
_MIN_NORM = 1e-12

T = TypeVar("T")


class BootlegEncoder:
    """A BERT, its pooler and one more dense layer. Both of those end in a tanh."""

    def __init__(self, bert_config: dict[str, Any], state: dict[str, Any], ops: Ops) -> None:
        state = {name.removeprefix("transformer."): tensor for name, tensor in state.items()}
        weights = bert.load_weights(checkpoint.from_tensors(state), ops)
        # Bootleg may keep only the first few of BERT's layers.
        layer_count = sum(name.endswith("self.query.weight") for name in state)
        self.bert = bert.BertEncoder(weights, bert_config | {"num_hidden_layers": layer_count})
        self._dense_layers = [
            (weights.tensor(f"{name}.weight"), weights.tensor(f"{name}.bias"))
            for name in ("pooler.dense", "linear")
        ]
        _, last_bias = self._dense_layers[-1]
        self.output_width = len(last_bias)
        self.digest = bert.digest(weights)

    def __call__(
        self,
        inputs: list[list[int]],
        progress: Callable[[], None],
        token_types: list[int] | None = None,
    ) -> Floats:
        """Return a vector for each input, made from its first token: [inputs, output_width]."""
        ops = self.bert.ops
        first_tokens = ops.array(np.cumsum([0, *map(len, inputs[:-1])]))
        x = ops.host(self.bert(inputs, progress, token_types)[first_tokens])
        for weight, bias in self._dense_layers:
            x = np.tanh(x @ weight.T + bias)
        return x


class BootlegScorer:
    """Gives each mention's candidates their probabilities.

    Raises StartError if the checkpoint, the tokenizer and the table do not belong together.
    """

    def __init__(
        self, folder: BootlegFolder, config: dict[str, Any], database: EntityDb, gpus: int
    ) -> None:
        states = read_encoders(folder.checkpoint)
        table_path = folder.embeddings(config["embeddings"])
        self.inputs = BootlegInputs(folder, config["bert"], database)
        bert_config = transformers.BertConfig.from_pretrained(config["bert"]).to_dict()
        names = [_CONTEXT_ENCODER] if table_path else [_CONTEXT_ENCODER, _ENTITY_ENCODER]

        def build(ops: Ops) -> dict[str, BootlegEncoder]:
            return {name: BootlegEncoder(bert_config, states[name], ops) for name in names}

        self._placement = NetworkPlacement(build, config, gpus)
        self._encoders = self._placement.on_cpu
        self.has_kernels = self._placement.has_kernels
        self.checksum = zlib.crc32(b"".join(encoder.digest for encoder in self._encoders.values()))
        if self.inputs.vocab_size > self._encoders[_CONTEXT_ENCODER].bert.vocab_size:
            raise StartError(
                f"{config['bert']} has more tokens than {folder.checkpoint} was trained with"
            )
        self._progress: Callable[[], None] = lambda: None
        self._uses_cosine = bool(folder.get("model_config.normalize"))
        self._temperature = float(folder.get("model_config.temperature", 1.0))
        self._entity_cache: OrderedDict[str, Floats] = OrderedDict()  # least recently used first
        self._table = None
        if table_path:
            width = self._encoders[_CONTEXT_ENCODER].output_width
            self._table = _EntityVectorTable(table_path, database, width)

    def start(self, device: str, progress: Callable[[], None]) -> None:
        """Move to a worker's device, and from now on call `progress` after each layer."""
        self._encoders = self._placement.start_on(device)
        self._progress = progress

    def probabilities(
        self, contexts: list[list[int]], candidate_ids: list[list[str]]
    ) -> list[list[float]]:
        """Return a softmax over each mention's candidates. `contexts` are their token ids."""
        distinct_ids = list(dict.fromkeys(id_ for ids in candidate_ids for id_ in ids))
        if self._table:
            vector_by_id = self._table.vectors(distinct_ids)
        else:
            vector_by_id = self._encode_entities_with_cache(distinct_ids)
        probabilities = []
        for context, ids in zip(self._encode_contexts(contexts), candidate_ids, strict=True):
            entities = np.stack([vector_by_id[id_] for id_ in ids])  # [candidates, width]
            scores = entities @ context / self._temperature
            if self._uses_cosine:
                norms = np.linalg.norm(entities, axis=1) * np.linalg.norm(context)
                scores /= np.maximum(norms, _MIN_NORM)
            odds = np.exp(scores - scores.max())
            probabilities.append((odds / odds.sum()).tolist())
        return probabilities

    def _encode_contexts(self, contexts: list[list[int]]) -> Iterator[Floats]:
        longest = max(map(len, contexts), default=1)
        for batch in _in_batches(contexts, tokens_each=longest):
            yield from self._encoders[_CONTEXT_ENCODER](batch, self._progress)

    def _encode_entities_with_cache(self, entity_ids: list[str]) -> dict[str, Floats]:
        cache = self._entity_cache
        vector_by_id = {id_: cache.pop(id_) for id_ in entity_ids if id_ in cache}
        missing_ids = [id_ for id_ in entity_ids if id_ not in vector_by_id]
        for batch in _in_batches(missing_ids, tokens_each=self.inputs.max_entity_tokens):
            for entity_id, vector in zip(batch, self._encode_entities(batch), strict=True):
                vector_by_id[entity_id] = vector.copy()  # a view would keep its whole batch alive
        cache.update(vector_by_id)
        while len(cache) > _CACHED_ENTITIES:
            cache.popitem(last=False)
        return vector_by_id

    def _encode_entities(self, entity_ids: list[str]) -> Floats:
        # Bootleg swaps the attention mask and the token types, in training too. So a real token
        # has type 1, and padding is attended to, which means that all of it has to be there.
        inputs = []
        token_types = []
        for entity_id in entity_ids:
            ids = self.inputs.entity_token_ids(entity_id)
            padding = self.inputs.max_entity_tokens - len(ids)
            inputs.append(ids + [self.inputs.pad_id] * padding)
            token_types += [1] * len(ids) + [0] * padding
        return self._encoders[_ENTITY_ENCODER](inputs, self._progress, token_types)


class _EntityVectorTable:
    """The vectors that Bootleg has computed for all of a database's entities, memory-mapped."""

    def __init__(self, path: Path, database: EntityDb, width: int) -> None:
        self._vectors = np.load(path, mmap_mode="r")
        # The first row is for NO_CANDIDATE, and the last is for padding.
        if self._vectors.shape != (len(database) + 2, width):
            raise StartError(f"{path} was made for another database or checkpoint")
        self._row_of = database.embedding_row_lookup()

    def vectors(self, entity_ids: list[str]) -> dict[str, Floats]:
        """Return each entity's vector in float32, by its id."""
        rows = [0 if id_ == NO_CANDIDATE else self._row_of(id_) for id_ in entity_ids]
        return dict(zip(entity_ids, self._vectors[rows].astype(np.float32), strict=True))


def _in_batches(inputs: list[T], tokens_each: int) -> Iterator[list[T]]:
    size = max(1, _MAX_BATCH_TOKENS // tokens_each)
    for start in range(0, len(inputs), size):
        yield inputs[start : start + size]
