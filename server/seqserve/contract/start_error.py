"""The error that stops the program with one line and no traceback."""

from seqserve.contract.errors import SeqserveError


class StartError(SeqserveError):
    """Something that the operator has to mend. The message says what, in one line."""


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())[:600]
    return text if isinstance(error, StartError) else f"{type(error).__name__}: {text}"
