"""Subclasses of Predictor, as a team would write them, and a neighbour that is no Predictor."""

import asyncio
import sys
import time
from pathlib import Path

import numpy as np
from fastapi import HTTPException

import seqserve
from seqserve.api.kserve.sdk import InferOutput, InferRequest, InferResponse, kserve


class Tickets(seqserve.Predictor):
    """Takes `{"tickets": [...]}` or a tensor named `ticket`, and adds to each reply.

    The header `x-do` makes `preprocess` fail or wait in one of many ways.
    """

    def preprocess(self, payload, headers=None):
        _obey(headers.get("x-do", ""))
        if isinstance(payload, InferRequest):
            tensor = payload.get_input_by_name("ticket")
            if tensor is None:
                return payload
            prefix = payload.get_input_by_name("repeats")
            repeats = int(prefix.as_numpy()[0]) if prefix else 1
            texts = [text if isinstance(text, str) else text.decode() for text in tensor.data]
            return {"instances": [" ".join([text] * repeats) for text in texts]}
        return {"instances": payload["tickets"]} if "tickets" in payload else payload

    async def postprocess(self, result, headers=None, response_headers=None):
        response_headers["X-Desk"] = headers.get("x-desk", "front")
        if headers.get("x-do") == "hang":
            await asyncio.Event().wait()
        if isinstance(result, InferResponse):
            result.outputs.append(InferOutput("priority", [1], "INT32", np.array([3], np.int32)))
            return result
        return result | {"served_by": self.name, "scores": np.array([0.5])}

    async def healthy(self):
        return not Path("unhealthy").exists()


def _obey(order):
    errors = {
        "invalid": kserve.errors.InvalidInput("A ticket needs a subject."),
        "forbid": seqserve.ForbiddenError("Not for you."),
        "refuse": seqserve.InvalidRequestError("No such desk.", [{"field": "desk"}]),
        "http": HTTPException(404, "No such ticket."),
        "retry": seqserve.RetryableError("my secret"),
        "connection": ConnectionRefusedError("my secret"),
        "timeout": TimeoutError("my secret"),
        "bug": KeyError("my secret"),
    }
    if order in errors:
        raise errors[order]
    if order == "exit":
        sys.exit(3)
    if order.startswith("wait "):
        gate = Path(order.removeprefix("wait "))
        gate.touch()
        while gate.exists():
            time.sleep(0.01)


class Renaming(seqserve.Predictor):
    """It has only `preprocess`, and the constructor of KServe's guide."""

    def __init__(self, name):
        super().__init__(name, return_response_headers=True)
        self.name = name

    async def preprocess(self, payload, headers=None):
        return {"instances": [payload["say"]], "parameters": payload.get("parameters")}


class WithOwnSettings(seqserve.Predictor):
    def __init__(self, settings):
        super().__init__(seqserve.Settings(max_beams=2))


class Echo(kserve.Model):
    def __init__(self):
        super().__init__("echo")
        self.ready = True

    async def predict(self, payload, headers=None):
        if isinstance(payload, InferRequest):
            output = InferOutput("echo", [1], "INT32", [7])
            return InferResponse("1", self.name, [output])
        return payload
