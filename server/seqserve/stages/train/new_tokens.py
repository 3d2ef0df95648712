"""Trains the embeddings of new tokens, and of no others.

Their rows are a small parameter of their own, which hooks put in place of the table's. A gradient
for the whole table would take a third of each step.
"""

from typing import Any

import torch


class NewTokens(torch.nn.Module):
    """The new tokens' rows of a model's input and output tables, which may be one table."""

    def __init__(self, model: Any, token_ids: list[int]) -> None:
        super().__init__()
        head = model.get_output_embeddings()
        self._tables = list(dict.fromkeys([model.get_input_embeddings().weight, head.weight]))
        self.rows = torch.nn.ParameterList(table.data[token_ids] for table in self._tables)
        self.register_buffer("ids", torch.tensor(token_ids), persistent=False)
        self.ids: torch.Tensor
        for module in model.modules():
            if isinstance(module, torch.nn.Embedding) and module.weight is self._tables[0]:
                module.register_forward_hook(self._embed)
        head.register_forward_hook(self._score)

    def write_into_tables(self) -> None:
        """Copy the rows into the model's own tables, for saving."""
        for table, rows in zip(self._tables, self.rows, strict=True):
            table.data[self.ids] = rows.data

    def _embed(
        self, module: Any, inputs: tuple[torch.Tensor], output: torch.Tensor
    ) -> torch.Tensor:
        is_new = inputs[0][..., None] == self.ids  # [rows, tokens, new tokens]
        new = is_new.to(output.dtype) @ self.rows[0] * getattr(module, "embed_scale", 1)
        return torch.where(is_new.any(dim=-1, keepdim=True), new, output)

    def _score(self, _: Any, inputs: tuple[torch.Tensor], logits: torch.Tensor) -> torch.Tensor:
        new = inputs[0] @ self.rows[-1].T  # [rows, tokens, new tokens]
        return logits.index_copy_(-1, self.ids, new.to(logits.dtype))
