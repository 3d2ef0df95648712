"""The sampler in torch. It makes all choices at once, and the host waits only for the results.

`choices`, `edits` and `masks` are the arrays of `SamplerInput.to_arrays`. They stay on the host,
where they decide which operations run, and their columns are uploaded as they are needed.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqserve.stages.ops.sampler import LOGITS, RENORMALISED, SamplerInput, SamplerOutput

_LOW_32_BITS = 0xFFFFFFFF
_MAX_PINNED_BYTES = 4 << 20


def sample(logits: Tensor, sampler_input: SamplerInput) -> SamplerOutput:
    """Make a step's choices from its logits, which are [rows, vocabulary]."""
    choices, edits, masks = sampler_input.to_arrays()
    device = logits.device
    top_count = min(sampler_input.top_count, logits.shape[1])
    logits = logits.float()
    logprobs = logits.log_softmax(dim=-1)  # once for each row, however many choices it has
    max_logprobs, argmax = logprobs.max(dim=-1, keepdim=True)  # [rows, 1]

    # `tokens` and `scores` are [choices, top_count]. They are first filled in as if every choice
    # had a forced token, which needs no more of its row than its own log probability.
    tokens = _to_device(np.maximum(choices["given"][:, None], 0), device).repeat(1, top_count)
    is_first = torch.arange(top_count, device=device) == 0
    scores = torch.where(is_first, 0.0, -math.inf).repeat(len(tokens), 1)
    unforced = np.flatnonzero(choices["given"] < 0)
    if len(unforced):
        all_scores = _process(logits, logprobs, choices[unforced], edits, masks)
        index = _to_device(unforced, device)
        scores[index], tokens[index] = all_scores.topk(top_count)

    rows = _to_device(choices["row"], device)
    token_logprobs = logprobs[rows[:, None], tokens]
    argmax = torch.where(max_logprobs.isfinite(), argmax, -1)[rows].expand_as(tokens)
    # All results go to the host in one copy. A float32 holds any token's id exactly.
    results = torch.stack([tokens.float(), scores, token_logprobs, argmax.float()]).cpu()
    return SamplerOutput(
        tokens=results[0].int().tolist(),
        scores=results[1].tolist(),
        logprobs=results[2].tolist(),
        argmax=results[3, :, 0].int().tolist(),
    )


def upload(values: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device. A small one is pinned first, so that the copy cannot block."""
    if device.type == "cuda" and values.nbytes <= _MAX_PINNED_BYTES:
        values = values.pin_memory()
    return values.to(device, non_blocking=True)


def _to_device(values: NDArray[Any], device: torch.device) -> Tensor:
    copy = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
    return upload(torch.from_numpy(copy), device)


def _process(logits: Tensor, logprobs: Tensor, choices: Any, edits: Any, masks: Any) -> Tensor:
    """Return the final scores, [choices, vocabulary]. Every edit belongs to one of `choices`."""
    device, vocabulary = logits.device, logits.shape[1]
    rows = _to_device(choices["row"], device)
    uses_logits = _to_device(choices["scale"][:, None], device) == LOGITS
    scores = torch.where(uses_logits, logits[rows], logprobs[rows])

    if len(edits):
        edit_counts = choices["end_edit"] - choices["first_edit"]
        edit_choices = _to_device(np.repeat(np.arange(len(choices)), edit_counts), device)
        edit_tokens = _to_device(edits["token"], device)
        edited = scores[edit_choices, edit_tokens] + _to_device(edits["add"], device)
        if_negative = _to_device(edits["if_negative"], device)
        if_positive = _to_device(edits["if_positive"], device)
        factors = torch.where(edited < 0, if_negative, if_positive)
        scores[edit_choices, edit_tokens] = edited * factors

    masked = np.flatnonzero(choices["mask"] >= 0)
    if len(masked):
        words = _to_device(masks[choices["mask"][masked]], device)  # [masked, words]
        bits = (words[:, :, None] >> torch.arange(32, device=device)) & 1
        is_banned = bits.flatten(1)[:, :vocabulary] == 0
        index = _to_device(masked, device)
        scores[index] = scores[index].masked_fill(is_banned, -math.inf)

    renormalised = np.flatnonzero(choices["scale"] == RENORMALISED)
    if len(renormalised):
        index = _to_device(renormalised, device)
        scores[index] = scores[index].log_softmax(dim=-1)

    sampled = np.flatnonzero(choices["temperature"] > 0)
    if len(sampled):
        index = _to_device(sampled, device)
        scores[index] = _filter_and_add_noise(scores[index], choices[sampled])
    return torch.where(scores.isnan(), -math.inf, scores)  # a row with every token banned has NaN


def _filter_and_add_noise(scores: Tensor, choices: NDArray[Any]) -> Tensor:
    """Return scores whose largest is a sample, by the Gumbel-max trick.

    The filters are transformers', in its order. Each works on `ranked`, which is [choices,
    vocabulary] with the best score first, and sets the scores that it drops to minus infinity.
    """

    def parameter(name: str) -> Tensor:
        return _to_device(choices[name][:, None], scores.device)  # [choices, 1]

    ranked, tokens = scores.sort(dim=-1, descending=True)
    ranked = _keep_top_k(ranked, parameter("top_k"))
    ranked = (ranked - ranked[:, :1]) / parameter("temperature")
    if (choices["top_p"] < 1).any():
        ranked = _keep_top_p(ranked, parameter("top_p"))
    if choices["min_p"].any():
        ranked = _keep_at_least(ranked, parameter("min_p") * ranked.softmax(dim=-1)[:, :1])
    if (choices["typical_p"] < 1).any():
        ranked = _keep_typical(ranked, parameter("typical_p"))
    if choices["epsilon"].any():
        ranked = _keep_at_least(ranked, parameter("epsilon"))
    if choices["eta"].any():
        eta = parameter("eta")
        ranked = _keep_at_least(ranked, torch.minimum(eta, eta.sqrt() * (-_entropy(ranked)).exp()))

    bits = _hash((_hash(tokens ^ parameter("key")) + parameter("stream")) & _LOW_32_BITS)
    uniform = ((bits >> 9) + 0.5) * 2.0**-23  # from the upper 23 bits, and never 0 or 1
    gumbel = -torch.log(-torch.log(uniform))
    return scores.scatter(1, tokens, ranked + gumbel)


def _keep_top_k(ranked: Tensor, top_k: Tensor) -> Tensor:
    vocabulary = ranked.shape[1]
    last_kept = (top_k.clamp(max=vocabulary) - 1) % vocabulary  # a top_k of 0 wraps to the end
    return ranked.masked_fill(ranked < ranked.gather(1, last_kept), -math.inf)


def _keep_top_p(ranked: Tensor, top_p: Tensor) -> Tensor:
    probabilities = ranked.softmax(dim=-1)
    mass_before = probabilities.cumsum(dim=-1) - probabilities
    return ranked.masked_fill((mass_before >= top_p) & (top_p < 1), -math.inf)


def _keep_typical(ranked: Tensor, typical_p: Tensor) -> Tensor:
    """Keep the tokens whose surprise is nearest to the entropy, up to a mass of `typical_p`."""
    distances = (ranked.log_softmax(dim=-1) + _entropy(ranked)).abs()
    sorted_distances, order = distances.sort(dim=-1)
    masses = ranked.softmax(dim=-1).gather(1, order).cumsum(dim=-1)
    last_kept = (masses < typical_p).sum(dim=-1, keepdim=True).clamp(max=ranked.shape[1] - 1)
    is_too_far = distances > sorted_distances.gather(1, last_kept)
    return ranked.masked_fill(is_too_far & (typical_p < 1), -math.inf)


def _keep_at_least(ranked: Tensor, min_probability: Tensor) -> Tensor:
    """Keep the tokens that are at least this likely, and always the likeliest."""
    probabilities = ranked.softmax(dim=-1)
    threshold = torch.minimum(min_probability, probabilities.amax(dim=-1, keepdim=True))
    return ranked.masked_fill(probabilities < threshold, -math.inf)


def _entropy(scores: Tensor) -> Tensor:
    entropy: Tensor = torch.special.entr(scores.softmax(dim=-1)).sum(dim=-1, keepdim=True)
    return entropy


def _hash(x: Tensor) -> Tensor:
    """Apply Chris Wellons' lowbias32 hash, as kernels/sample.cpp does."""
    x = ((x ^ (x >> 16)) * 0x7FEB352D) & _LOW_32_BITS
    x = ((x ^ (x >> 15)) * 0x846CA68B) & _LOW_32_BITS
    return x ^ (x >> 16)
