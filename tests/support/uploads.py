"""Documents through DeepL's API."""

from support.server import eventually

PAIR = {"source_lang": "en", "target_lang": "de"}


def upload(server, text, name="a.txt", **headers):
    reply = server.http.post(
        "/v2/document", data=PAIR, files={"file": (name, text)}, headers=headers
    )
    return reply.json()


def ask(server, handle, tail="", **headers):
    return server.http.post(
        f"/v2/document/{handle['document_id']}{tail}", json=handle, headers=headers
    )


def until(server, handle, condition):
    return eventually(lambda: condition(status := ask(server, handle).json()) and status)


def has_ended(status):
    return status["status"] in ("done", "error")
