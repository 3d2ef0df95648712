"""Loads and runs transformers models, for both stages. It imports torch, so only workers use it."""

import zlib
from collections.abc import Callable
from typing import Any

import torch

from seqserve.contract.errors import StartError, one_line
from seqserve.stages.pretrained_tokenizer import silence_transformers

_FREE_PADDING_TOKENS = 16  # so that very short sequences are not split into many batches


def load_model(auto_class: Any, folder: str, dtype: str = "float32", **options: Any) -> Any:
    """Load a model for inference. Raises StartError if that fails, or if any weight is missing.

    `options` go to `from_pretrained`. If they have a `state_dict`, the folder is not read.
    """
    silence_transformers()
    try:
        model, loading_info = auto_class.from_pretrained(
            None if "state_dict" in options else folder,
            dtype=getattr(torch, dtype),
            output_loading_info=True,
            trust_remote_code=False,
            **options,
        )
    except Exception as error:
        raise StartError(f"{folder} has no usable model. {one_line(error)}") from error

    # transformers fills missing weights with random numbers, and carries on.
    missing = set(loading_info["missing_keys"])
    missing -= _fill_sinusoidal_tables(model, missing)
    if missing:
        raise StartError(
            f"{folder} lacks {len(missing)} of the model's weights, such as {min(missing)}"
        )
    # The weights are mapped from their file, and would change if another were copied over it.
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()
    return model.eval().requires_grad_(False)


def _fill_sinusoidal_tables(model: Any, missing: set[str]) -> set[str]:
    """Compute the missing weights that follow from a formula, and return their names."""
    filled = set()
    for name, module in model.named_modules():
        if f"{name}.weight" in missing and hasattr(module, "create_weight"):
            module.weight.data.copy_(module.create_weight())
            filled.add(f"{name}.weight")
    return filled


def checksum(model: torch.nn.Module) -> int:
    """Return the CRC-32 of the model's parameters, which must be on the CPU."""
    crc = 0
    for tensor in model.parameters():
        crc = zlib.crc32(tensor.detach().reshape(-1).view(torch.uint8).numpy().data, crc)
    return crc


def max_positions(module: Any, config: Any, side: str = "encoder") -> int | None:
    """Return how many positions the encoder or the decoder can take, or None if it has no limit.

    The tokenizer's `model_max_length` is no guide to this: bart-base's is 1e30.
    """
    config = getattr(config, side, None) or config
    side_limit = getattr(config, f"max_{side}_position_embeddings", None)
    limit = side_limit or getattr(config, "max_position_embeddings", None)
    if not limit:
        return None
    for name, table in module.named_modules():
        if "position" in name and isinstance(table, torch.nn.Embedding):
            # RoBERTa and its kin number positions from after the padding index, so their first
            # rows are unused, although the config counts them.
            unused_rows = 0 if table.padding_idx is None else table.padding_idx + 1
            limit = min(limit, table.num_embeddings - unused_rows)
    return int(limit)


def report_each_layer(model: torch.nn.Module, progress: Callable[[], None]) -> None:
    """Make the model call `progress` after each layer.

    A large batch on a CPU can outlast the stall timeout, but one layer of it does not.
    """
    for module in model.modules():
        if isinstance(module, torch.nn.ModuleList):
            for layer in module:
                layer.register_forward_hook(lambda *_: progress())


def pad(sequences: list[list[int]], pad_id: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the ids padded on the right, and their attention mask, both [sequences, longest]."""
    lengths = [len(sequence) for sequence in sequences]
    longest = max(lengths)
    padded = [sequence + [pad_id] * (longest - len(sequence)) for sequence in sequences]
    mask = torch.arange(longest, device=device) < torch.tensor(lengths, device=device)[:, None]
    return torch.tensor(padded, device=device), mask.long()


def batches_by_length(sequences: list[list[int]], max_tokens: int) -> list[list[int]]:
    """Group the sequences' indexes into batches of up to `max_tokens`, counting their padding.

    No sequence is padded to much more than twice its length.
    """
    batches: list[list[int]] = []
    width = 0  # of the last batch, which is the length of its first sequence
    for index in sorted(range(len(sequences)), key=lambda index: -len(sequences[index])):
        length = len(sequences[index])
        has_room = bool(batches) and (len(batches[-1]) + 1) * width <= max_tokens
        if has_room and width <= 2 * length + _FREE_PADDING_TOKENS:
            batches[-1].append(index)
        else:
            batches.append([index])
            width = length
    return batches


def cast_weights(model: Any, dtype: torch.dtype) -> None:
    """Cast a float32 model's weights in place, as `from_pretrained` would have for this dtype.

    Unlike `model.to`, this rounds neither computed buffers, such as rotary frequencies, nor the
    modules that are marked to stay in float32.
    """
    float32_modules = set(getattr(model, "_keep_in_fp32_modules_strict", None) or ())
    for name, tensor in model.state_dict(keep_vars=True).items():
        if tensor.is_floating_point() and float32_modules.isdisjoint(name.split(".")):
            tensor.data = tensor.data.to(dtype)
