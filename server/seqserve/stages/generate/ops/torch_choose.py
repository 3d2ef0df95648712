"""A step's choices in torch, all at once. The host waits once, for the results."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqserve.stages.generate.search.choices import LOGITS, RENORMALISED, Choices, Chosen

_WORD = 0xFFFFFFFF


def choose(logits: Tensor, choices: Choices) -> Chosen:
    records, edits, masks = choices.arrays()
    device, vocabulary = logits.device, logits.shape[1]
    logits = logits.float()[_sent(records["row"], device)]  # [choices, vocabulary]
    logprobs = logits.log_softmax(dim=-1)
    peaks, best = logprobs.max(dim=-1, keepdim=True)
    scores = torch.where(_sent(records["scale"][:, None], device) == LOGITS, logits, logprobs)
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
    scores = torch.where(scores.isnan(), -math.inf, scores)  # from a row with every token banned
    top, tokens = scores.topk(min(choices.count, vocabulary))
    given = _sent(records["given"][:, None], device)
    only_first = torch.where(torch.arange(top.shape[1], device=device) == 0, 0.0, -math.inf)
    top, tokens = torch.where(given < 0, top, only_first), torch.where(given < 0, tokens, given)
    best = torch.where(peaks.isfinite(), best, -1).expand_as(tokens)
    # A float32 holds any token's id exactly.
    found = torch.stack([tokens.float(), top, logprobs.gather(1, tokens), best.float()]).cpu()
    return Chosen(
        found[0].int().tolist(), found[1].tolist(), found[2].tolist(), found[3, :, 0].int().tolist()
    )


def _sent(values: NDArray[Any], device: torch.device) -> Tensor:
    copy = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
    return torch.from_numpy(copy).to(device, non_blocking=True)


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
