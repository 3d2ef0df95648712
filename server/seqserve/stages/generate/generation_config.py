"""Reads a model's generation config, which is transformers' `GenerationConfig` as a dict.

The config gives the defaults of a request's parameters, and rules that no request can change.
"""

from dataclasses import fields
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.search.sequence_bias import SequenceBias, bad_words
from seqserve.stages.ops.sampler import SamplingParams, mask_without

# The settings that no engine here implements, each with the value that turns it off.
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

    def __init__(
        self, config: dict[str, Any], vocabulary: int, token_bytes: str | None = None
    ) -> None:
        """Raise StartError if the config has no start token, or names a token that does not exist.

        `vocabulary` is the number of the decoder's logits. `token_bytes` is the JSON that a
        `Vocabulary` is built from, without which a model takes no constraints.
        """
        config = {name: value for name, value in config.items() if value is not None}
        start_token = config.get("decoder_start_token_id", config.get("bos_token_id"))
        if not isinstance(start_token, int):
            raise StartError("its generation config has no decoder_start_token_id")
        self.vocabulary = vocabulary
        self.token_bytes = token_bytes
        self.start_token = start_token
        self.end_tokens = _as_list(config.get("eos_token_id"))
        self.forced_first: int | None = config.get("forced_bos_token_id")
        self.forced_last = min(_as_list(config.get("forced_eos_token_id")), default=None)
        self.renormalises = bool(config.get("renormalize_logits"))
        self.sequence_bias = SequenceBias(config.get("sequence_bias", ()))
        self.encoder_repetition_penalty: float = config.get("encoder_repetition_penalty", 1.0)
        self.encoder_no_repeat_ngram_size: int = config.get("encoder_no_repeat_ngram_size", 0)
        # The length from which the end tokens' scores grow, and their factor for each token.
        self.length_decay: tuple[int, float] | None = config.get("exponential_decay_length_penalty")
        suppressed = config.get("suppress_tokens")
        self.allowed_mask = mask_without(suppressed, vocabulary) if suppressed else None
        self.suppressed_first = [
            token for token in config.get("begin_suppress_tokens", ()) if token < vocabulary
        ]
        self.sampling = SamplingParams(
            min_p=config.get("min_p", 0.0),
            epsilon=config.get("epsilon_cutoff", 0.0),
            eta=config.get("eta_cutoff", 0.0),
        )
        named_tokens = [
            start_token,
            *self.end_tokens,
            self.forced_first or 0,
            self.forced_last or 0,
            *self.sequence_bias.last_tokens,
            *bad_words(config.get("bad_words_ids", ()), self.end_tokens).last_tokens,
        ]
        if not all(0 <= token < vocabulary for token in named_tokens):
            raise StartError("its generation config names a token outside the embedding table")


def decoding_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `Decoding` that the config sets."""
    defaults = {field.name: config.get(field.name) for field in fields(Decoding)}
    if defaults["min_new_tokens"] is None and config.get("min_length"):
        defaults["min_new_tokens"] = config["min_length"] - 1  # which counts the start token
    return {name: value for name, value in defaults.items() if value is not None}


def saved_length(config: dict[str, Any]) -> int | None:
    """Return the number of new tokens that the config's `max_length` allows, if it has one.

    This is kept apart from the other defaults, because it is often just a library's default.
    """
    if not config.get("max_length"):
        return None
    new_tokens: int = config["max_length"] - 1  # which counts the start token
    return max(1, new_tokens)


def unsupported_warnings(config: dict[str, Any]) -> list[str]:
    """Return a warning for each thing that the config asks for and will not get."""
    warnings = [
        f"The model's generation config sets {name}, which is ignored."
        for name, off in _UNSUPPORTED.items()
        if config.get(name) not in (None, off)
    ]
    if config.get("do_sample") and (config.get("num_beams") or 1) > 1:
        warnings.append(
            "The model's generation config asks for beam sampling, which seqserve does not do. "
            "It samples with one beam, unless a request sets num_beams or do_sample."
        )
    return warnings


def _as_list(tokens: int | list[int] | None) -> list[int]:
    return [tokens] if isinstance(tokens, int) else list(tokens or ())
