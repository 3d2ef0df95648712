"""`helm test`: one prediction. It waits, since Helm cannot tell when the service is ready."""

import asyncio
import json
import os
import socket
import ssl
import sys
import time

import grpc
import kserve

ADDRESS, MODEL = os.environ["ADDRESS"], os.environ["MODEL"]
TEXT = "find me a movie with chris pratt"
LANGUAGES = {"source_language": "en", "target_language": "de"}
KEYS = os.environ.get("SEQSERVE_API_KEY", "").strip()
KEY = next(iter(json.loads(KEYS).values())) if KEYS.startswith("{") else KEYS
HEADERS = {"authorization": f"Bearer {KEY}"} if KEY else {}
CERTIFICATE = os.environ.get("CERTIFICATE")  # the server's own, if it has TLS
PASSING = ("not_ready", "overloaded", "deadline_exceeded")


def pinned_context():
    """Return a TLS context that trusts only the Secret's certificates, whatever names they have."""
    context = ssl.create_default_context(cadata=CERTIFICATE)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.check_hostname = False
    return context


def grpc_options():
    """Return the client's options. gRPC always checks a name, so give it the certificate's."""
    if not CERTIFICATE:
        return {}
    host, _, port = ADDRESS.rpartition(":")
    context = pinned_context()
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(socket.create_connection((host, port), timeout=10)) as connection:
        names = [name for _, name in connection.getpeercert().get("subjectAltName", ())]
    name = next(iter(names), host).replace("*", "any")
    return {
        "creds": grpc.ssl_channel_credentials(CERTIFICATE.encode()),
        "channel_args": [("grpc.ssl_target_name_override", name)],
    }


async def answer(instance):
    if os.environ["PROTOCOL"] == "grpc":
        inputs = [kserve.InferInput(name, [1], "BYTES", [text]) for name, text in instance.items()]
        async with kserve.InferenceGRPCClient(ADDRESS, **grpc_options()) as client:
            request = kserve.InferRequest(MODEL, inputs, parameters={"on_error": "fail"})
            return (
                (await client.infer(request, headers=[*HEADERS.items()])).outputs[0].as_numpy()[0]
            )
    scheme, verify = ("https", pinned_context()) if CERTIFICATE else ("http", True)
    client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v1", verify=verify))
    body = {"instances": [instance], "parameters": {"on_error": "fail"}}
    reply = await client.infer(f"{scheme}://{ADDRESS}", body, MODEL, headers=HEADERS)
    return reply["predictions"][0]["answer"]


def refusal(error):
    """The server's own, or None if something on the way to it failed."""
    try:
        body = json.loads(error.details() if hasattr(error, "details") else error.response.text)
    except (AttributeError, TypeError, ValueError):
        return None
    return body if isinstance(body, dict) and "code" in body else None


def languages_for(detail):
    """Those that this refusal asks for."""
    if pairs := detail.get("pairs"):
        return dict(zip(LANGUAGES, pairs[0].split("-", 1), strict=True))
    return {name: code for name, code in LANGUAGES.items() if name == detail.get("field")}


instance, deadline = {"text": TEXT}, time.monotonic() + float(os.environ["PATIENCE"])
while True:
    try:
        print("The model answered:", ascii(asyncio.run(answer(instance))))
        break
    except Exception as error:
        refused = refusal(error)
        # The chart cannot know the names in a folder of models, and the refusal lists them.
        if (
            refused
            and os.environ.get("MODELS")
            and (names := next(iter(refused["details"]), {}).get("models"))
        ):
            MODEL = names[0]
        elif refused and refused["code"] not in PASSING:
            mended = instance | languages_for(next(iter(refused["details"]), {}))
            if mended == instance:
                sys.exit(f"The server refused: {refused['error']}")
            instance = mended
        elif time.monotonic() > deadline:
            raise
        else:
            print("Not yet:", error, flush=True)
            time.sleep(5)
