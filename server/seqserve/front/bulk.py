"""A table's rows, as a few large requests in which a bad row fails alone."""

import asyncio
import re
from typing import TYPE_CHECKING, Any

from seqserve.front.concurrency import together
from seqserve.request.errors import NotReadyError, RequestError
from seqserve.request.schema import Request

if TYPE_CHECKING:
    from seqserve.front.service import Service

AT_ONCE = 3  # requests, so that the workers stay full while one is prepared and one ends

Result = dict[str, Any]  # a prediction or a refusal


async def answer_each(
    service: "Service", some: list[Any], parameters: dict[str, Any]
) -> list[Result]:
    """As one request. Raises only NotReadyError, after which no row would do better."""
    request = Request(some, parameters | {"on_error": "partial"})
    try:
        reply = (
            await service.retry_until_admitted(lambda: service.answer(request)) if some else None
        )
        return list(map(dict, reply["predictions"])) if reply else []
    except NotReadyError:
        raise
    except RequestError as error:  # such as for too many pieces, which halves may not have
        if len(some) == 1:
            return [dict(error.refusal())]
    halves = some[: len(some) // 2], some[len(some) // 2 :]
    return [one for half in halves for one in await answer_each(service, half, parameters)]


async def answer_in_bulk(
    service: "Service", instances: list[Any], parameters: dict[str, Any]
) -> list[Result]:
    places, size = (
        asyncio.Semaphore(AT_ONCE),
        min(service.max_instances(), max(1, service.capacity // 2)),
    )

    async def answer(at: int) -> list[Result]:
        async with places:
            return await answer_each(service, instances[at : at + size], parameters)

    found = (
        one for part in await together(map(answer, range(0, len(instances), size))) for one in part
    )
    return [renamed(one, "The row") if "error" in one else one for one in found]


def renamed(refusal: Result, name: str) -> Result:
    """An instance's number within its request would mean nothing to the table's owner."""
    return {
        "error": re.sub(r"Instance \d+", lambda _: name, refusal["error"]),
        "code": refusal["code"],
        "details": [
            {k: v for k, v in one.items() if k != "instance"} for one in refusal["details"]
        ],
    }
