"""Calls a helper on behalf of the current request."""

from typing import Any

from seqserve.request.context import current_caller, current_request_id
from seqserve.request.errors import NotReadyError
from seqserve.workers.helpers import Helper
from seqserve.workers.jobs import GuiltyInputError, JobError, OverLimitError


class HelperLimitError(Exception):
    """A call passed its helper's limit on time or memory, or crashes it whenever it runs."""


async def call_helper(helper: Helper, method: str, **arguments: Any) -> Any:
    """Return the call's value. Raises HelperLimitError, or NotReadyError if no worker ran it."""
    try:
        return await helper.call(method, (current_caller(), 0), current_request_id(), **arguments)
    except (OverLimitError, GuiltyInputError):
        raise HelperLimitError from None
    except JobError as error:
        raise not_run(error) from None


def not_run(error: JobError) -> NotReadyError:
    """Return the error for a job that no worker could run, through no fault of its input's."""
    return NotReadyError(f"The request was not run, since {error}. Try again.")
