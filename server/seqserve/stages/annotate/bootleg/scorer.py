"""Bootleg's network: a BERT for the context, another for each entity, and their dot product."""

from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from seqserve.catalog.entity_db import EntityDb
from seqserve.contract.errors import StartError
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.stages.annotate import bert
from seqserve.stages.annotate.bootleg.checkpoint import read_encoders
from seqserve.stages.annotate.bootleg.inputs import Inputs
from seqserve.stages.annotate.placement import Placed
from seqserve.stages.layers import checkpoint
from seqserve.stages.ops.base import Floats, Ops

NO_CANDIDATE = "NC"
BATCH_TOKENS = 4096
ENTITIES_KEPT = 50_000  # vectors from the entity encoder, of about a kilobyte each


class Encoder:
    def __init__(self, config: dict[str, Any], state: dict[str, Any], ops: Ops) -> None:
        state = {name.removeprefix("transformer."): tensor for name, tensor in state.items()}
        weights = bert.weights_of(checkpoint.from_tensors(state), ops)
        layers = sum(name.endswith("self.query.weight") for name in state)
        self.bert = bert.Encoder(weights, config | {"num_hidden_layers": layers})
        names = ("pooler.dense", "linear")
        self.heads = [(weights.tensor(f"{n}.weight"), weights.tensor(f"{n}.bias")) for n in names]
        self.digest = b"".join(weights.digests.values())

    def __call__(
        self, inputs: list[list[int]], progress: Callable[[], None], kinds: list[int] | None = None
    ) -> Floats:
        """A vector for each input, from its first token."""
        firsts = self.bert.ops.array(np.cumsum([0, *map(len, inputs[:-1])]))
        x = self.bert.ops.host(self.bert(inputs, progress, kinds)[firsts])
        for weight, bias in self.heads:
            x = np.tanh(x @ weight.T + bias)
        return x


class Scorer:
    def __init__(
        self, folder: BootlegFolder, config: dict[str, Any], database: EntityDb, gpus: int
    ) -> None:
        states, embeddings = (
            read_encoders(folder.checkpoint),
            folder.embeddings(config["embeddings"]),
        )
        self.inputs = Inputs(folder, config["bert"], database)
        names = ["context_encoder"] if embeddings else ["context_encoder", "entity_encoder"]
        form = transformers.BertConfig.from_pretrained(config["bert"]).to_dict()
        self.placed = Placed(
            lambda ops: [Encoder(form, states[n], ops) for n in names], config, gpus
        )
        self._encoders = self.placed.on_cpu
        self._progress: Callable[[], None] = lambda: None
        if self.inputs.vocabulary > self._encoders[0].bert.vocabulary:
            raise StartError(
                f"{config['bert']} has more tokens than {folder.checkpoint} was trained with"
            )
        self._normalise = bool(folder.get("model_config.normalize"))
        self._temperature = float(folder.get("model_config.temperature", 1.0))
        self._kept: OrderedDict[str, Floats] = OrderedDict()
        self._table = self._open_table(embeddings, database) if embeddings else None

    def start(self, device: str, progress: Callable[[], None]) -> None:
        self._encoders, self._progress = self.placed.on(device), progress

    def probabilities(
        self, contexts: list[list[int]], candidates: list[list[str]]
    ) -> list[list[float]]:
        """For each mention, over its candidates."""
        vectors = self._entity_vectors(list({id_: None for ids in candidates for id_ in ids}))
        size = max(1, BATCH_TOKENS // max(map(len, contexts), default=1))
        batches = (contexts[start : start + size] for start in range(0, len(contexts), size))
        encoded = (row for batch in batches for row in self._encoders[0](batch, self._progress))
        found = []
        for context, ids in zip(encoded, candidates, strict=True):
            entities = np.stack([vectors[id_] for id_ in ids])  # [candidates, dim]
            scores = entities @ context / self._temperature
            if self._normalise:
                scores /= np.maximum(
                    np.linalg.norm(entities, axis=1) * np.linalg.norm(context), 1e-12
                )
            odds = np.exp(scores - scores.max())
            found.append((odds / odds.sum()).tolist())
        return found

    def _open_table(self, path: Path, database: EntityDb) -> Any:
        table = np.load(path, "r")
        if table.shape != (len(database) + 2, len(self._encoders[0].heads[-1][1])):
            raise StartError(f"{path} was made for another database or checkpoint")
        self._row = database.embedding_rows()
        return table

    def _entity_vectors(self, ids: list[str]) -> dict[str, Floats]:
        if self._table is not None:
            rows = [0 if id_ == NO_CANDIDATE else self._row(id_) for id_ in ids]
            return dict(zip(ids, self._table[rows].astype(np.float32), strict=True))
        vectors = {id_: self._kept.pop(id_) for id_ in ids if id_ in self._kept}
        new = [id_ for id_ in ids if id_ not in vectors]
        length = self.inputs.entity_length
        size = max(1, BATCH_TOKENS // length)
        for batch in (new[start : start + size] for start in range(0, len(new), size)):
            # Bootleg swaps the attention mask and the segment ids, in training too. So padding is
            # attended to, and has to be there in full.
            own = [self.inputs.entity(id_) for id_ in batch]
            padded = [one + [self.inputs.padding] * (length - len(one)) for one in own]
            is_real = [int(at < len(one)) for one in own for at in range(max(length, len(one)))]
            encoded = self._encoders[1](padded, self._progress, is_real)
            vectors |= {id_: row.copy() for id_, row in zip(batch, encoded, strict=True)}
        self._kept.update(vectors)
        while len(self._kept) > ENTITIES_KEPT:
            self._kept.popitem(last=False)
        return vectors
