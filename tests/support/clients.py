"""Calls through KServe's own clients."""

import asyncio

from seqserve.api.kserve.sdk import InferInput, InferRequest, kserve


def request(texts, **parameters):
    tensor = InferInput("text", [len(texts)], "BYTES", texts)
    return InferRequest("model", [tensor], parameters=parameters or None)


def strings(response, name):
    items = response.get_output_by_name(name).as_numpy()
    return [item.decode() if isinstance(item, bytes) else item for item in items]


def rest(server, protocol, data):
    async def call():
        client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol=protocol))
        assert await client.is_model_ready(server.url, "model")
        return await client.infer(server.url, data, "model")

    return asyncio.run(call())


def over_grpc(server, data):
    async def call():
        async with kserve.InferenceGRPCClient(server.grpc) as client:
            assert await client.is_server_ready()
            return await client.infer(data)

    return asyncio.run(call())
