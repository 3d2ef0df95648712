"""OpenAI's routes. Each is also served under /openai, as in KServe's Hugging Face runtime.

V1 has the paths /v1/models and /v1/models/NAME, so `kserve/v1.py` answers OpenAI's client there.
"""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.http.responses import json_response
from seqserve.api.http.route import (
    EVENT_STREAM,
    EXAMPLE_TEXT,
    JSON_OBJECT,
    MODEL_ERRORS,
    ApiConventions,
    Routes,
    model_name,
)
from seqserve.api.openai.completion import Completion
from seqserve.api.openai.shapes import (
    ChatBody,
    CompletionBody,
    OpenAiError,
    error_body,
    model_card,
    model_cards,
)
from seqserve.front.models.entry import Entry
from seqserve.front.service import Service
from seqserve.request.schema import parse_json
from seqserve.request.shape import validate
from seqserve.text.chat import render_chat

routes = Routes(ApiConventions(error_shape=OpenAiError, error_body=error_body))

# Hugging Face's clients send these as `model` to a server that has only one.
_PLACEHOLDER_MODELS = (None, "dummy", "tgi")

# What /openapi.json says of the routes that generate.
_GENERATES: dict[str, Any] = {
    "reply": {**JSON_OBJECT, EVENT_STREAM: Any},
    "errors": (*MODEL_ERRORS, 404),
}
_COMPLETION: dict[str, Any] = {
    **_GENERATES,
    "body": CompletionBody,
    "example": {"prompt": EXAMPLE_TEXT},
}
_CHAT: dict[str, Any] = {
    **_GENERATES,
    "body": ChatBody,
    "example": {"messages": [{"role": "user", "content": EXAMPLE_TEXT}]},
}


@routes.add("POST /v1/completions", "OpenAI's completions", **_COMPLETION)
@routes.add("POST /openai/v1/completions", "OpenAI's completions", **_COMPLETION)
async def completions(service: Service, request: Request) -> Response:
    """Reply with `n` choices for each prompt."""
    body = validate(CompletionBody, parse_json(await request.body()))
    entry = _find_model(service, request, body.model)
    prompts = [body.prompt] if isinstance(body.prompt, str) else body.prompt
    return await Completion(service, entry, body, prompts, body.to_parameters()).respond()


@routes.add("POST /v1/chat/completions", "OpenAI's chat completions", **_CHAT)
@routes.add("POST /openai/v1/chat/completions", "OpenAI's chat completions", **_CHAT)
async def chat_completions(service: Service, request: Request) -> Response:
    """Join the messages into one prompt, by the model's chat template if it has one, and reply."""
    body = validate(ChatBody, parse_json(await request.body()))
    entry = _find_model(service, request, body.model)
    model = await service.loaded_model(entry.name)
    messages = [{"role": message.role, "content": message.text} for message in body.messages]
    control_tokens = model.planner.tokenizer.controls.values()
    prompt, has_control_tokens = render_chat(messages, model.facts.tokenizer, control_tokens)
    parameters = body.to_parameters()
    if has_control_tokens:  # the template wrote them, so they must not be read as plain text
        parameters["special_tokens"] = True
    return await Completion(service, entry, body, [prompt], parameters).respond()


@routes.add("GET /openai/v1/models", "The models and their adapters", reply=JSON_OBJECT)
async def list_models(service: Service, request: Request) -> Response:
    """List a card for every name that `model` may be."""
    return json_response(model_cards(served_names(service)))


@routes.add("GET /openai/v1/models/{name}", "One of those", reply=JSON_OBJECT, errors=(404,))
async def retrieve_model(service: Service, request: Request) -> Response:
    """Reply with the card of one model or adapter."""
    name = request.path_params["name"]
    if name not in served_names(service):
        service.models.find(name)  # raises the usual NotFoundError
    return json_response(model_card(name))


def served_names(service: Service) -> dict[str, str]:
    """Map the name of each model and each adapter to the name of the model that serves it."""
    entries = service.models.entries
    names = {name: name for name in entries}
    for entry in entries.values():
        for adapter in entry.settings.adapters:
            names.setdefault(adapter, entry.name)
    return names


def _find_model(service: Service, request: Request, requested: str | None) -> Entry:
    """Return the model that a body's `model` means. Raises NotFoundError.

    That may be a model's name, an adapter's, or the hub id or folder that a model was loaded from.
    Where several match, the default wins, which is the model in the path's prefix or the first.
    """
    models = service.models
    default = models.find(model_name(request))
    if requested in models.entries and requested not in default.settings.adapters:
        return models.find(requested)
    for entry in (default, *models.entries.values()):
        settings = entry.settings
        aliases = (*_PLACEHOLDER_MODELS, *settings.adapters, settings.model, settings.generator)
        if requested in aliases:
            return entry
    return models.find(requested)  # raises the usual NotFoundError
