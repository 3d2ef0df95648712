"""Loads a transformers tokenizer. It is apart from `pretrained.py` because it needs no torch."""

import warnings
from typing import Any

import transformers

from seqserve.contract.errors import StartError, one_line

_NO_LIMIT = 1_000_000  # a tokenizer with no limit of its own reports 1e30
_DEFAULT_INPUT_TOKENS = 512


def input_limit(positions: int | None, tokenizer: Any, trained_length: int | None = None) -> int:
    """Return the default limit on an input's tokens.

    It is the first that is known of the model's `positions`, the length that its config says it
    was trained on, and the tokenizer's own limit.
    """
    if model_limit := positions or trained_length:
        return model_limit
    if tokenizer.model_max_length < _NO_LIMIT:
        return int(tokenizer.model_max_length)
    return _DEFAULT_INPUT_TOKENS


def load_tokenizer(folder: str, **options: Any) -> Any:
    """Load the folder's tokenizer. Raises StartError if it has none that can be used."""
    silence_transformers()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, **options
        )
    except Exception as error:
        raise StartError(f"{folder} has no usable tokenizer. {one_line(error)}") from error
    # With no files, transformers makes a tokenizer that has only the special tokens.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise StartError(f"{folder} has no tokenizer files")
    return tokenizer


def silence_transformers() -> None:
    """Turn off transformers' warnings and progress bars."""
    logging: Any = transformers.utils.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    warnings.filterwarnings("ignore", ".*sacremoses")  # Marian's tokenizer never uses it
