"""What a model's generation config asks for."""

from dataclasses import fields
from typing import Any

from seqserve.contract.parameters import Decoding
from seqserve.contract.start_error import StartError

# What no engine here does, each with the value that asks for nothing.
_UNSUPPORTED = {
    "constraints": None,
    "dola_layers": None,
    "force_words_ids": None,
    "guidance_scale": 1,
    "max_time": None,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "stop_strings": None,
    "watermarking_config": None,
}


class ModelRules:
    """The parts of a generation config that a request cannot set."""

    def __init__(self, config: Any) -> None:
        self.config = config
        start = config.decoder_start_token_id
        start = config.bos_token_id if start is None else start
        if not isinstance(start, int):
            raise StartError("its generation config has no decoder_start_token_id")
        self.start = start
        self.ends = _as_list(config.eos_token_id)
        self.forced_first: int | None = config.forced_bos_token_id
        self.forced_last = min(_as_list(config.forced_eos_token_id), default=None)
        self.early_stopping: bool | str = config.early_stopping or False

    def named_tokens(self) -> list[int]:
        forced = (self.forced_first, self.forced_last)
        return [self.start, *self.ends, *(token for token in forced if token is not None)]


def defaults(config: Any) -> dict[str, Any]:
    given = {field.name: getattr(config, field.name, None) for field in fields(Decoding)}
    # The older length settings count the start token.
    if given["max_new_tokens"] is None and config.max_length:
        given["max_new_tokens"] = max(1, config.max_length - 1)
    if given["min_new_tokens"] is None and config.min_length:
        given["min_new_tokens"] = config.min_length - 1
    return {name: value for name, value in given.items() if value is not None}


def unsupported(config: Any) -> list[str]:
    """A warning for each thing that it asks for and will not get."""
    asked = [n for n, off in _UNSUPPORTED.items() if getattr(config, n, None) not in (None, off)]
    warnings = [f"The model's generation config sets {name}, which is ignored." for name in asked]
    if config.do_sample and (config.num_beams or 1) > 1:
        warnings.append(
            "The model's generation config asks for beam sampling, which seqserve does not do. "
            "It samples with one beam, unless a request sets num_beams or do_sample."
        )
    return warnings


def _as_list(tokens: int | list[int] | None) -> list[int]:
    return [tokens] if isinstance(tokens, int) else list(tokens or ())
