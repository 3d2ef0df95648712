"""What the front tells a generator worker to do, and what it learns about the model."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Decoding:
    """A full, consistent set of generation parameters, with transformers' names and defaults."""

    max_new_tokens: int = 256
    min_new_tokens: int = 0
    num_beams: int = 1
    num_return_sequences: int = 1
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    length_penalty: float = 1.0
    seed: int | None = None


@dataclass(frozen=True)
class ModelFacts:
    tokenizer: dict[str, Any]  # what `text.tokenizer.load_tokenizer` takes
    vocabulary: int  # rows of the encoder's embedding table
    encoder_positions: int | None  # None: there is no table to index out of
    decoder_positions: int | None
    input_tokens: int  # the default limit
    defaults: dict[str, Any]  # fields of Decoding that the generation config sets
    architecture: dict[str, Any]  # model_type and task_specific_params
    engine: str
    gpus: int
