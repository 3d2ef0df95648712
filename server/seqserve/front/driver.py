"""Feeds instances to the Service for callers in the same process.

`predict`, `evaluate`, Ray, `BatchPredictor` and the runner all go through `answer_instances`.
Unlike a client of the server, they may send any number of instances, they wait for room in the
queue instead of being refused, and a bad instance never fails the others.
"""

import asyncio
from typing import TYPE_CHECKING, Any

from seqserve.concurrency import gather_or_cancel
from seqserve.request.errors import NotReadyError, RequestError
from seqserve.request.replies import Prediction
from seqserve.request.schema import Request

if TYPE_CHECKING:  # It is slow to import, and a command first checks its flags and files.
    from seqserve.front.service import Service

# With three, the workers stay full while one request is being prepared and another is ending.
CONCURRENT_REQUESTS = 3

Outcome = Prediction | RequestError


async def answer_instances(
    service: "Service", instances: list[Any], parameters: dict[str, Any]
) -> list[Outcome]:
    """Return each instance's prediction or error, in order.

    The instances go in a few large requests, since a request is planned only once. Raises
    NotReadyError if the service has stopped, because no later instance would do better.
    """
    if not instances:
        return []
    request_size = min(service.max_instances(), max(1, service.capacity // 2))
    if len(instances) <= request_size:
        return await _answer_request(service, instances, parameters)

    free_slots = asyncio.Semaphore(CONCURRENT_REQUESTS)

    async def answer_from(start: int) -> list[Outcome]:
        async with free_slots:
            request_instances = instances[start : start + request_size]
            return await _answer_request(service, request_instances, parameters)

    starts = range(0, len(instances), request_size)
    outcomes_by_request = await gather_or_cancel(map(answer_from, starts))
    return [outcome for outcomes in outcomes_by_request for outcome in outcomes]


async def _answer_request(
    service: "Service", instances: list[Any], parameters: dict[str, Any]
) -> list[Outcome]:
    """Send the instances as one request, and if that is refused as a whole, send its halves.

    A request may be refused for its size, such as for too many segments, where its halves are not.
    Otherwise the halving ends at the one instance that is at fault.
    """
    request = Request(instances, parameters)
    try:
        return await service.retry_until_admitted(lambda: service.answer_each(request))
    except NotReadyError:
        raise
    except RequestError as error:
        if len(instances) == 1:
            return [error.copy()]
    middle = len(instances) // 2
    first_half = await _answer_request(service, instances[:middle], parameters)
    second_half = await _answer_request(service, instances[middle:], parameters)
    return first_half + second_half
