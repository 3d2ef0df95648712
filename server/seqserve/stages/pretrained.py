"""Loading and running transformers models, for both stages. Imported only in a worker."""

import zlib
from collections.abc import Callable
from typing import Any

import torch

from seqserve.contract.errors import StartError, one_line
from seqserve.stages.pretrained_tokenizer import quieten


def load_model(auto_class: Any, folder: str, dtype: str = "float32", **options: Any) -> Any:
    quieten()
    try:
        model, report = auto_class.from_pretrained(
            None if "state_dict" in options else folder,
            dtype=getattr(torch, dtype),
            output_loading_info=True,
            trust_remote_code=False,
            **options,
        )
    except Exception as error:
        raise StartError(f"{folder} has no usable model. {one_line(error)}") from error
    # transformers fills these with random numbers and carries on.
    if missing := sorted(set(report["missing_keys"]) - _compute_sinusoids(model, report)):
        raise StartError(
            f"{folder} lacks {len(missing)} of the model's weights, such as {missing[0]}"
        )
    # Weights come mapped from their file, and would follow whatever is copied over it.
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()
    return model.eval().requires_grad_(False)


def _compute_sinusoids(model: Any, report: dict[str, Any]) -> set[str]:
    """A checkpoint need not have a table that follows from a formula. Returns their names."""
    found = set()
    for name, module in model.named_modules():
        if f"{name}.weight" in report["missing_keys"] and hasattr(module, "create_weight"):
            module.weight.data.copy_(module.create_weight())
            found.add(f"{name}.weight")
    return found


def checksum(model: torch.nn.Module) -> int:
    value = 0
    for tensor in model.parameters():
        value = zlib.crc32(tensor.detach().reshape(-1).view(torch.uint8).numpy().data, value)
    return value


def positions(module: Any, config: Any, side: str = "encoder") -> int | None:
    """How many positions the model can take. Its tokenizer is no guide: bart-base's says 1e30."""
    config = getattr(config, side, None) or config
    names = (f"max_{side}_position_embeddings", "max_position_embeddings")
    limit = next((getattr(config, name) for name in names if getattr(config, name, None)), None)
    if limit is None:
        return None
    for name, table in module.named_modules():
        # RoBERTa and its kin count positions from the padding index, inside the stated size.
        if "position" in name and isinstance(table, torch.nn.Embedding):
            first = 0 if table.padding_idx is None else table.padding_idx + 1
            limit = min(limit, table.num_embeddings - first)
    return int(limit)


def report_each_layer(model: torch.nn.Module, progress: Callable[[], None]) -> None:
    """A large batch on a CPU can outlast the stall timeout. One layer of it does not."""
    for module in model.modules():
        if isinstance(module, torch.nn.ModuleList):
            for layer in module:
                layer.register_forward_hook(lambda *_: progress())


def pad(sequences: list[list[int]], value: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids padded on the right, and their attention mask, both [sequences, longest]."""
    longest = max(map(len, sequences))
    ids = torch.tensor([s + [value] * (longest - len(s)) for s in sequences], device=device)
    lengths = torch.tensor([len(s) for s in sequences], device=device)
    return ids, (torch.arange(longest, device=device) < lengths[:, None]).long()


def batches_by_length(sequences: list[list[int]], max_tokens: int) -> list[list[int]]:
    """Indexes, grouped so that no sequence is padded to much more than twice its length."""
    batches: list[list[int]] = []
    longest = 0
    for index in sorted(range(len(sequences)), key=lambda i: -len(sequences[i])):
        length = len(sequences[index])
        if (
            batches
            and (len(batches[-1]) + 1) * longest <= max_tokens
            and longest <= 2 * length + 16
        ):
            batches[-1].append(index)
        else:
            batches.append([index])
            longest = length
    return batches


def narrow(model: Any, dtype: torch.dtype) -> None:
    """As `from_pretrained` would have loaded it: what is computed, such as rotary frequencies, or
    is marked to stay in float32, is not rounded."""
    kept = list(getattr(model, "_keep_in_fp32_modules_strict", None) or ())
    for name, tensor in model.state_dict(keep_vars=True).items():
        if tensor.is_floating_point() and not set(name.split(".")).intersection(kept):
            tensor.data = tensor.data.to(dtype)
