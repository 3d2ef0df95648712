"""Loading a transformers tokenizer, which needs no torch."""

from typing import Any

import transformers

from seqserve.contract.errors import StartError, one_line

NO_LIMIT = 1_000_000  # a tokenizer with no limit of its own reports 1e30


def input_limit(table_size: int | None, tokenizer: Any, trained: int | None = None) -> int:
    """`trained` is the length that the model's config says it was trained on."""
    stated = tokenizer.model_max_length
    return table_size or trained or (int(stated) if stated < NO_LIMIT else 512)


def load_tokenizer(folder: str, **options: Any) -> Any:
    quieten()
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


def quieten() -> None:
    logging: Any = transformers.utils.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
