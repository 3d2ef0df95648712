"""What a model's generation config asks for."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.search.phrases import Phrases
from seqserve.stages.ops.choices import Sampling, mask_without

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

    def __init__(self, config: dict[str, Any], vocabulary: int, written: str | None = None) -> None:
        """`vocabulary` counts the decoder's logits. `written` is as in ModelFacts."""
        given = {name: value for name, value in config.items() if value is not None}
        start = given.get("decoder_start_token_id", given.get("bos_token_id"))
        if not isinstance(start, int):
            raise StartError("its generation config has no decoder_start_token_id")
        self.vocabulary = vocabulary
        self.written = written
        self.start = start
        self.ends = _as_list(given.get("eos_token_id"))
        self.forced_first: int | None = given.get("forced_bos_token_id")
        self.forced_last = min(_as_list(given.get("forced_eos_token_id")), default=None)
        self.renormalises = bool(given.get("renormalize_logits"))
        self.biases = Phrases(given.get("sequence_bias", ()))
        self.encoder_repetition_penalty: float = given.get("encoder_repetition_penalty", 1.0)
        self.encoder_ngram: int = given.get("encoder_no_repeat_ngram_size", 0)
        self.decay: tuple[int, float] | None = given.get("exponential_decay_length_penalty")
        suppressed = given.get("suppress_tokens")
        self.allowed = mask_without(suppressed, vocabulary) if suppressed else None
        self.suppressed_first = [
            t for t in given.get("begin_suppress_tokens", ()) if t < vocabulary
        ]
        self.sampling = Sampling(
            min_p=given.get("min_p", 0.0),
            epsilon=given.get("epsilon_cutoff", 0.0),
            eta=given.get("eta_cutoff", 0.0),
        )
        named = [start, *self.ends, self.forced_first or 0, self.forced_last or 0]
        named += [*self.biases.tokens, *bad_words(given.get("bad_words_ids", ()), self.ends).tokens]
        if not all(0 <= token < vocabulary for token in named):
            raise StartError("its generation config names a token outside the embedding table")


def bad_words(phrases: Iterable[Sequence[int]], ends: list[int]) -> Phrases:
    """As in transformers, an end token cannot be banned by itself."""
    return Phrases((ids, 0.0) for ids in phrases if len(ids) > 1 or ids[0] not in ends)


def defaults(config: dict[str, Any]) -> dict[str, Any]:
    given = {field.name: config.get(field.name) for field in fields(Decoding)}
    # The older length settings count the start token.
    if given["min_new_tokens"] is None and config.get("min_length"):
        given["min_new_tokens"] = config["min_length"] - 1
    return {name: value for name, value in given.items() if value is not None}


def saved_length(config: dict[str, Any]) -> int | None:
    """`max_length` is often just a library's default, so it is kept apart from the others."""
    return max(1, config["max_length"] - 1) if config.get("max_length") else None


def unsupported(config: dict[str, Any]) -> list[str]:
    """A warning for each thing that it asks for and will not get."""
    asked = [name for name, off in _UNSUPPORTED.items() if config.get(name) not in (None, off)]
    warnings = [f"The model's generation config sets {name}, which is ignored." for name in asked]
    if config.get("do_sample") and (config.get("num_beams") or 1) > 1:
        warnings.append(
            "The model's generation config asks for beam sampling, which seqserve does not do. "
            "It samples with one beam, unless a request sets num_beams or do_sample."
        )
    return warnings


def _as_list(tokens: int | list[int] | None) -> list[int]:
    return [tokens] if isinstance(tokens, int) else list(tokens or ())
