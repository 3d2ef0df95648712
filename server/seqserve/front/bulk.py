"""A table's rows, as a few large requests in which a bad row fails alone."""

import asyncio
import re
from typing import Any

from seqserve.front.concurrency import together
from seqserve.front.service import Service
from seqserve.request.errors import NotReadyError, RequestError
from seqserve.request.schema import Request

AT_ONCE = 3  # requests, so that the workers stay full while one is prepared and one ends


async def answer_in_bulk(
    service: Service, instances: list[Any], parameters: dict[str, Any]
) -> list[dict[str, Any]]:
    places = asyncio.Semaphore(AT_ONCE)

    async def answer(some: list[Any]) -> list[dict[str, Any]]:
        request = Request(some, parameters | {"on_error": "partial"})
        try:
            async with places:
                reply = await service.retry_until_admitted(lambda: service.answer(request))
            return [_line(one) for one in reply["predictions"]]
        except NotReadyError:
            raise
        except RequestError as error:  # such as for too many pieces, which halves may not have
            if len(some) == 1:
                return [_line(error.refusal())]
        return [*await answer(some[: len(some) // 2]), *await answer(some[len(some) // 2 :])]

    size = min(service.max_instances(), max(1, service.capacity // 2))
    parts = await together(
        answer(instances[at : at + size]) for at in range(0, len(instances), size)
    )
    return [line for part in parts for line in part]


def _line(prediction: Any) -> dict[str, Any]:
    """An instance's number within its request would mean nothing to the table's owner."""
    if "error" not in prediction:
        return dict(prediction)
    return {
        "error": re.sub(r"Instance \d+", "The row", prediction["error"]),
        "code": prediction["code"],
    }
