"""Bootleg's network: a BERT for the context, another for each entity, and their dot product."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
import transformers

from seqserve.catalog.entity_db import EntityDb
from seqserve.contract.start_error import StartError
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.stages import pretrained
from seqserve.stages.annotate.bootleg.checkpoint import read_encoders
from seqserve.stages.annotate.bootleg.inputs import Inputs

NO_CANDIDATE = "NC"
BATCH_TOKENS = 4096
ENTITIES_KEPT = 50_000  # vectors from the entity encoder, of about a kilobyte each


class Encoder(torch.nn.Module):
    def __init__(self, bert: str, weights: dict[str, torch.Tensor]) -> None:
        super().__init__()
        config = transformers.BertConfig.from_pretrained(bert)
        config.vocab_size = len(weights["transformer.embeddings.word_embeddings.weight"])
        config.num_hidden_layers = sum(name.endswith("self.query.weight") for name in weights)
        self.transformer = transformers.BertModel(config)
        self.linear = torch.nn.Linear(config.hidden_size, len(weights["linear.bias"]))
        self.load_state_dict({n: w for n, w in weights.items() if not n.endswith("position_ids")})

    def forward(self, ids: torch.Tensor, **inputs: torch.Tensor) -> torch.Tensor:
        return torch.tanh(self.linear(self.transformer(ids, **inputs).pooler_output))


class Scorer(torch.nn.Module):
    def __init__(
        self, folder: BootlegFolder, bert: str, database: EntityDb, embeddings: Path | None
    ) -> None:
        super().__init__()
        weights = read_encoders(folder.checkpoint)
        self.inputs = Inputs(folder, bert, database)
        self._context = Encoder(bert, weights["context_encoder"])
        if self.inputs.vocabulary > self._context.transformer.config.vocab_size:
            raise StartError(f"{bert} has more tokens than {folder.checkpoint} was trained with")
        self._normalise = bool(folder.get("model_config.normalize"))
        self._temperature = float(folder.get("model_config.temperature", 1.0))
        self._kept: OrderedDict[str, torch.Tensor] = OrderedDict()
        self._table = np.load(embeddings, "r") if embeddings else None
        if self._table is None:
            self._entity = Encoder(bert, weights["entity_encoder"])
        elif self._table.shape != (len(database) + 2, self._context.linear.out_features):
            raise StartError(f"{embeddings} was made for another database or checkpoint")
        else:
            self._row = database.embedding_rows()
        self.eval().requires_grad_(False)

    @torch.inference_mode()
    def probabilities(
        self, contexts: list[list[int]], candidates: list[list[str]]
    ) -> list[list[float]]:
        """For each mention, over its candidates."""
        vectors = self._entity_vectors(list({id_: None for ids in candidates for id_ in ids}))
        found: list[list[float]] = [[] for _ in contexts]
        for batch in pretrained.batches_by_length(contexts, BATCH_TOKENS):
            ids, mask = self._pad([contexts[i] for i in batch])
            for i, context in zip(
                batch, self._context(ids, attention_mask=mask).cpu(), strict=True
            ):
                entities = torch.stack([vectors[id_] for id_ in candidates[i]])  # [candidates, dim]
                if self._normalise:
                    scores = torch.cosine_similarity(entities, context[None], eps=1e-12)
                else:
                    scores = entities @ context
                found[i] = (scores / self._temperature).softmax(0).tolist()
        return found

    def _entity_vectors(self, ids: list[str]) -> dict[str, torch.Tensor]:
        if self._table is not None:
            rows = [0 if id_ == NO_CANDIDATE else self._row(id_) for id_ in ids]
            return dict(zip(ids, torch.from_numpy(self._table[rows]).float(), strict=True))
        vectors = {id_: self._kept.pop(id_) for id_ in ids if id_ in self._kept}
        new = [id_ for id_ in ids if id_ not in vectors]
        length = self.inputs.entity_length
        size = max(1, BATCH_TOKENS // length)
        for batch in (new[start : start + size] for start in range(0, len(new), size)):
            tokens, is_real = self._pad([*map(self.inputs.entity, batch), [0] * length])
            # Bootleg swaps the attention mask and the segment ids, in training too. So padding is
            # attended to, and has to be there in full.
            encoded = self._entity(tokens[:-1], token_type_ids=is_real[:-1]).cpu()
            vectors |= {id_: row.clone() for id_, row in zip(batch, encoded, strict=True)}
        self._kept.update(vectors)
        while len(self._kept) > ENTITIES_KEPT:
            self._kept.popitem(last=False)
        return vectors

    def _pad(self, sequences: list[list[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        return pretrained.pad(sequences, self.inputs.padding, str(self._context.linear.bias.device))
