"""The sampler's input and output, which are the same for every device.

A step makes all its choices in one call of the sampler. A choice takes one row of logits, edits a
few scores, masks others, adds Gumbel noise if it samples, and gives the `top_count` best tokens.
Choices are packed as binary records, which the C++ and Triton kernels read as they are.
"""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqserve.constraints.vocabulary import Mask

# The kinds of score. Greedy search and sampling edit logits, and beams edit log probabilities.
# RENORMALISED scores are log probabilities that pass through log-softmax again after the edits.
LOGITS, LOGPROBS, RENORMALISED = range(3)

# Every penalty is an edit (add, if_negative, if_positive). It adds the first to a token's score,
# and then multiplies by the second or the third, according to the sign of the sum.
ScoreEdit = tuple[float, float, float]
BANNED: ScoreEdit = (-math.inf, 1.0, 1.0)


class SamplingParams(NamedTuple):
    """How to sample. The filters are transformers', and their defaults turn them off."""

    temperature: float = 0.0  # 0 takes the best tokens, and does not sample
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    typical_p: float = 1.0
    epsilon: float = 0.0
    eta: float = 0.0


NO_SAMPLING = SamplingParams()

# The fields have the names and the order of the C++ structs Choice and Edit.
_CHOICE_FIELDS = {
    "row": "i",
    "given": "i",  # the forced token, or -1
    "mask": "i",  # its index among the masks, or -1
    "scale": "i",  # the kind of score
    "first_edit": "i",
    "end_edit": "i",
    "key": "I",  # the upper 32 bits of the noise's seed
    "stream": "I",  # the lower 32 bits
    "temperature": "f",
    "top_k": "i",
    "top_p": "f",
    "min_p": "f",
    "typical_p": "f",
    "epsilon": "f",
    "eta": "f",
}
_EDIT_FIELDS = {"token": "i", "add": "f", "if_negative": "f", "if_positive": "f"}
_CHOICE_STRUCT = struct.Struct("".join(_CHOICE_FIELDS.values()))
_EDIT_STRUCT = struct.Struct("".join(_EDIT_FIELDS.values()))
_CHOICE_DTYPE = np.dtype(list(_CHOICE_FIELDS.items()))
_EDIT_DTYPE = np.dtype(list(_EDIT_FIELDS.items()))
_NO_MASKS = np.zeros((0, 0), np.uint32)


class SamplerOutput(NamedTuple):
    """The results of a step's choices. The first three are [choices, top_count], best first."""

    tokens: list[list[int]]
    scores: list[list[float]]  # minus infinity where the allowed tokens have run out
    logprobs: list[list[float]]  # the model's own, before any edit
    argmax: list[int]  # [choices]: the model's own best token, or -1 if its logits are not finite


class DeferredMask(NamedTuple):
    """A costly mask that a choice is first made without, since the best tokens often pass it."""

    allows: Callable[[list[int]], bool]  # takes the choice's tokens
    add_masked_choice: Callable[["SamplerInput"], None]  # adds the choice again, with the mask


Sampler = Callable[[Any, "SamplerInput"], SamplerOutput]  # `Ops.sample`


class SamplerInput:
    """The choices of one step, numbered from 0 in the order in which they are added."""

    def __init__(self, top_count: int = 1, defers_masks: bool = True) -> None:
        """Deferring masks saves the host's time, but it can take a second call of the sampler."""
        self.top_count = top_count  # how many tokens each choice gives
        self.defers_masks = defers_masks
        self.deferred_masks: dict[int, DeferredMask] = {}  # by the number of their choice
        self.exact_rows: list[int] = []  # those that a screened head must compute whole, in float32
        self._choices: list[bytes] = []
        self._edits: list[bytes] = []
        self._masks: list[Mask] = []

    def __len__(self) -> int:
        return len(self._choices)

    def add(
        self,
        row: int,
        forced_token: int | None = None,
        edits: dict[int, ScoreEdit] | None = None,
        mask: Mask | None = None,
        score_kind: int = LOGITS,
        sampling: SamplingParams = NO_SAMPLING,
        noise: int = 0,
    ) -> None:
        """Add a choice from one row of logits.

        A `forced_token` is taken whatever its score. `noise` is the 64 bits that seed a sample.
        """
        first_edit = len(self._edits)
        if edits and forced_token is None:
            self._edits += [_EDIT_STRUCT.pack(token, *edit) for token, edit in edits.items()]
        mask_index = -1
        if mask is not None:
            mask_index = len(self._masks)
            self._masks.append(mask)
        choice = _CHOICE_STRUCT.pack(
            row,
            -1 if forced_token is None else forced_token,
            mask_index,
            score_kind,
            first_edit,
            len(self._edits),
            noise >> 32,
            noise & 0xFFFFFFFF,
            *sampling,
        )
        self._choices.append(choice)

    def add_unprocessed(self, rows: range, top_count: int) -> None:
        """Add a choice of the model's own `top_count` best tokens, for each of these rows."""
        self.top_count = max(self.top_count, top_count)
        for row in rows:
            self.add(row)

    def rows_from(self, first_choice: int) -> list[int]:
        """Return the row of each choice from `first_choice` on."""
        return [_CHOICE_STRUCT.unpack(choice)[0] for choice in self._choices[first_choice:]]

    def run(self, sample: Sampler, logits: Any) -> SamplerOutput:
        """Make the choices. Those that break a deferred mask are made again with it, together."""
        output = sample(logits, self)
        rejected = [
            choice
            for choice, deferred in self.deferred_masks.items()
            if not deferred.allows(output.tokens[choice])
        ]
        if not rejected:
            return output
        retry_input = SamplerInput(self.top_count)
        for choice in rejected:
            self.deferred_masks[choice].add_masked_choice(retry_input)
        retried = sample(logits, retry_input)
        for index, choice in enumerate(rejected):
            output.tokens[choice] = retried.tokens[index]
            output.scores[choice] = retried.scores[index]
            output.logprobs[choice] = retried.logprobs[index]
        return output

    def to_arrays(self) -> tuple[Any, Any, NDArray[np.uint32]]:
        """Return the choices and edits as structured arrays, and the masks as [masks, words]."""
        return (
            np.frombuffer(b"".join(self._choices), _CHOICE_DTYPE),
            np.frombuffer(b"".join(self._edits), _EDIT_DTYPE),
            np.stack(self._masks) if self._masks else _NO_MASKS,
        )


def mask_without(tokens: list[int], vocabulary: int) -> Mask:
    """Return a mask that allows every token but these."""
    words = math.ceil(vocabulary / 32)
    is_allowed = np.ones(32 * words, bool)
    is_allowed[[token for token in tokens if token < vocabulary]] = False
    return np.packbits(is_allowed, bitorder="little").view(np.uint32)
