"""A step's choices in torch, all at once. The host waits once, for the results."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqserve.stages.ops.choices import LOGITS, RENORMALISED, Choices, Chosen

_WORD = 0xFFFFFFFF
_PINNED_BYTES = 4 << 20


def choose(logits: Tensor, choices: Choices) -> Chosen:
    records, edits, masks = choices.arrays()
    device, count = logits.device, min(choices.count, logits.shape[1])
    logits = logits.float()
    logprobs = logits.log_softmax(dim=-1)  # once a row, however many choices it has
    peaks, best = logprobs.max(dim=-1, keepdim=True)
    # [choices, count]. A given token needs no more of its row than its own log probability.
    tokens = _sent(np.maximum(records["given"][:, None], 0), device).repeat(1, count)
    top = torch.where(torch.arange(count, device=device) == 0, 0.0, -math.inf).repeat(
        len(tokens), 1
    )
    if len(free := np.flatnonzero(records["given"] < 0)):
        some = _sent(free, device)
        top[some], tokens[some] = _scores(logits, logprobs, records[free], edits, masks).topk(count)
    rows = _sent(records["row"], device)
    best = torch.where(peaks.isfinite(), best, -1)[rows].expand_as(tokens)
    # A float32 holds any token's id exactly.
    found = torch.stack([tokens.float(), top, logprobs[rows[:, None], tokens], best.float()]).cpu()
    return Chosen(
        found[0].int().tolist(), found[1].tolist(), found[2].tolist(), found[3, :, 0].int().tolist()
    )


def _scores(logits: Tensor, logprobs: Tensor, records: Any, edits: Any, masks: Any) -> Tensor:
    """[records, vocabulary]. These records have all of the `edits`."""
    device, vocabulary, own = logits.device, logits.shape[1], _sent(records["row"], logits.device)
    is_logits = _sent(records["scale"][:, None], device) == LOGITS
    scores = torch.where(is_logits, logits[own], logprobs[own])
    if len(edits):
        owners = np.repeat(np.arange(len(records)), records["end_edit"] - records["first_edit"])
        at = _sent(owners, device), _sent(edits["token"], device)
        add, negative, positive = (_sent(edits[name], device) for name in edits.dtype.names[1:])
        edited = scores[at] + add
        scores[at] = edited * torch.where(edited < 0, negative, positive)
    if len(rows := np.flatnonzero(records["mask"] >= 0)):
        words = _sent(masks[records["mask"][rows]], device)[:, :, None]
        allowed = (words >> torch.arange(32, device=device) & 1).flatten(1)[:, :vocabulary]
        some = _sent(rows, device)
        scores[some] = scores[some].masked_fill(allowed == 0, -math.inf)
    if len(rows := np.flatnonzero(records["scale"] == RENORMALISED)):
        some = _sent(rows, device)
        scores[some] = scores[some].log_softmax(dim=-1)
    if len(rows := np.flatnonzero(records["temperature"] > 0)):
        some = _sent(rows, device)
        scores[some] = _noisy(scores[some], records[rows])
    return torch.where(scores.isnan(), -math.inf, scores)  # from a row with every token banned


def _sent(values: NDArray[Any], device: torch.device) -> Tensor:
    copy = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
    return upload(torch.from_numpy(copy), device)


def upload(values: Tensor, device: torch.device) -> Tensor:
    """A step's small tensors are pinned first, since any other copy may wait for the device."""
    pins = device.type == "cuda" and values.nbytes <= _PINNED_BYTES
    return (values.pin_memory() if pins else values).to(device, non_blocking=True)


def _noisy(scores: Tensor, records: NDArray[Any]) -> Tensor:
    """Scores whose largest is a sample. The filters are transformers', in its order."""

    def setting(name: str) -> Tensor:
        return _sent(records[name][:, None], scores.device)

    def without(unwanted: Tensor) -> Tensor:
        return ranked.masked_fill(unwanted, -math.inf)

    def at_least(probability: Tensor) -> Tensor:
        found = ranked.softmax(dim=-1)
        return without(found < torch.minimum(probability, found.amax(dim=-1, keepdim=True)))

    def entropy() -> Tensor:
        found: Tensor = torch.special.entr(ranked.softmax(dim=-1)).sum(dim=-1, keepdim=True)
        return found

    ranked, tokens = scores.sort(dim=-1, descending=True)
    last = ranked.shape[1] - 1
    ranked = without(
        ranked < ranked.gather(1, (setting("top_k").clamp(max=last + 1) - 1) % (last + 1))
    )
    ranked = (ranked - ranked[:, :1]) / setting("temperature")
    if (records["top_p"] < 1).any():
        found, mass = ranked.softmax(dim=-1), setting("top_p")
        ranked = without((found.cumsum(dim=-1) - found >= mass) & (mass < 1))
    if records["min_p"].any():
        ranked = at_least(setting("min_p") * ranked.softmax(dim=-1)[:, :1])
    if (records["typical_p"] < 1).any():
        distances, mass = (ranked.log_softmax(dim=-1) + entropy()).abs(), setting("typical_p")
        nearest, order = distances.sort(dim=-1)
        sums = ranked.softmax(dim=-1).gather(1, order).cumsum(dim=-1)
        furthest = nearest.gather(1, (sums < mass).sum(dim=-1, keepdim=True).clamp(max=last))
        ranked = without((distances > furthest) & (mass < 1))
    if records["epsilon"].any():
        ranked = at_least(setting("epsilon"))
    if records["eta"].any():
        eta = setting("eta")
        ranked = at_least(torch.minimum(eta, eta.sqrt() * (-entropy()).exp()))
    bits = _mix(_mix(tokens ^ setting("key")) + setting("stream") & _WORD)
    gumbel = -(-(((bits >> 9) + 0.5) * 2.0**-23).log()).log()
    return scores.scatter(1, tokens, ranked + gumbel)


def _mix(x: Tensor) -> Tensor:
    """Chris Wellons' lowbias32 hash, as in kernels/sample.cpp."""
    x = (x ^ x >> 16) * 0x7FEB352D & _WORD
    x = (x ^ x >> 15) * 0x846CA68B & _WORD
    return x ^ x >> 16
