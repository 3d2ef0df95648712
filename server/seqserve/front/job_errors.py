"""Turns the failure of a worker's job into the error that its caller gets."""

from collections.abc import Awaitable
from typing import Any

from seqserve.contract.generation import DeadEnd
from seqserve.request.errors import InputCrashesModelError, InvalidRequestError
from seqserve.request.helper_calls import not_run
from seqserve.workers.jobs import GuiltyInputError, JobError


async def result_of(job: Awaitable[Any], instance: int) -> Any:
    """Wait for a job of one instance, and return its result. Raises RequestError.

    The error names the instance only if its input is to blame. Any other fails the whole request.
    """
    try:
        result = await job
    except GuiltyInputError as verdict:
        raise InputCrashesModelError.about(
            instance,
            f"fails in the {verdict.stage} stage even when it runs alone ({verdict.reason}). "
            "Change it before you send it again.",
            [{"stage": verdict.stage, "reason": verdict.reason}],
        ) from None
    except JobError as error:
        raise not_run(error) from None
    if not isinstance(result, DeadEnd):
        return result
    if result.obstacle:
        cause = f"its constraint {result.obstacle}."
    else:
        cause = (
            "every token is banned. Loosen the parameters that ban them, such as "
            "no_repeat_ngram_size and min_new_tokens."
        )
    predicate = f"has no answer: after {result.after_tokens} token(s), {cause}"
    raise InvalidRequestError.about(instance, predicate, [{"field": "parameters"}])
