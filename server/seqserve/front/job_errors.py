"""What a job's failure means for its instance."""

from typing import Any

from seqserve.contract.generation import DeadEnd
from seqserve.request.errors import (
    InputCrashesModelError,
    InvalidRequestError,
    NotReadyError,
    RequestError,
)
from seqserve.workers.jobs import AbandonedError, GuiltyInputError, PoolClosedError


def error_of(index: int, result: Any) -> RequestError | None:
    """Raises what is no fault of the instance's."""
    if isinstance(result, PoolClosedError):
        raise NotReadyError("The model's workers have stopped. Try again.")
    if isinstance(result, AbandonedError):
        raise NotReadyError("The server's workers keep being killed or stopped. Try again.")
    if isinstance(result, GuiltyInputError):
        return InputCrashesModelError.about(
            index,
            f"fails in the {result.stage} stage even when it runs "
            f"alone ({result.reason}). Change it before you send it again.",
            [{"stage": result.stage, "reason": result.reason}],
        )
    if isinstance(result, Exception):
        raise result
    if isinstance(result, DeadEnd) and result.obstacle:
        return InvalidRequestError.about(
            index,
            f"has no answer: after {result.after_tokens} token(s), its constraint "
            f"{result.obstacle}.",
            [{"field": "parameters"}],
        )
    if isinstance(result, DeadEnd):
        return InvalidRequestError.about(
            index,
            f"has no answer: after {result.after_tokens} token(s), every token is "
            "banned. Loosen the parameters that ban them, such as no_repeat_ngram_size and "
            "min_new_tokens.",
            [{"field": "parameters"}],
        )
    return None
