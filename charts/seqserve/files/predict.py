"""`helm test`: one prediction. It waits, since Helm cannot tell when the service is ready."""

import asyncio
import json
import os
import time

import kserve

ADDRESS, MODEL = os.environ["ADDRESS"], os.environ["MODEL"]
TEXT = "find me a movie with chris pratt"
KEYS = os.environ.get("SEQSERVE_API_KEY", "").strip()
KEY = next(iter(json.loads(KEYS).values())) if KEYS.startswith("{") else KEYS
HEADERS = {"authorization": f"Bearer {KEY}"} if KEY else {}


async def answer():
    if os.environ["PROTOCOL"] == "grpc":
        request = kserve.InferRequest(MODEL, [kserve.InferInput("text", [1], "BYTES", [TEXT])])
        async with kserve.InferenceGRPCClient(ADDRESS) as client:
            return (
                (await client.infer(request, headers=[*HEADERS.items()])).outputs[0].as_numpy()[0]
            )
    client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v1"))
    reply = await client.infer(f"http://{ADDRESS}", {"instances": [TEXT]}, MODEL, headers=HEADERS)
    return reply["predictions"][0]["answer"]


deadline = time.monotonic() + float(os.environ["PATIENCE"])
while True:
    try:
        print("The model answered:", ascii(asyncio.run(answer())))
        break
    except Exception as error:
        if time.monotonic() > deadline:
            raise
        print("Not yet:", error, flush=True)
        time.sleep(5)
