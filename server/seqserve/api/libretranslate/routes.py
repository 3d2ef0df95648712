"""LibreTranslate's routes.

Its clients send the API key as a field of the body, and expect a 400 for any fault in a request. A
request names two languages and no model, so these routes go through the Service's router.
"""

import asyncio
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.http.forms import FileField, FormShape, read_form
from seqserve.api.http.responses import json_response
from seqserve.api.http.route import (
    FILE,
    JSON_OBJECT,
    JSON_OBJECTS,
    MODEL_ERRORS,
    ApiConventions,
    Routes,
)
from seqserve.api.uploads import uploads_of
from seqserve.api.uploads.document_files import ID_CHARS
from seqserve.api.uploads.documents import download_response
from seqserve.front.service import Service
from seqserve.request.api_keys import ApiKeys
from seqserve.request.context import current_key_name
from seqserve.request.errors import NotFoundError, RequestError
from seqserve.request.replies import Error, Prediction
from seqserve.request.schema import check_count
from seqserve.text.languages import parse_tag, tag_of
from seqserve.translation.files.source_file import SUFFIXES
from seqserve.translation.languages.detection import AUTO, guess_language, without_markup
from seqserve.translation.languages.source import detect_source

_REPORTED_CODES = {"zh": "zh-Hans"}


def _error_body(error: RequestError) -> Error:
    body = error.body()
    if error.code == "unauthorized":
        body["error"] = "Send this server's key as api_key."
    return body


def _status_overrides(has_key: bool) -> dict[int, int]:
    """A wrong key gets a 403, and a missing one is a fault like any other."""
    return {401: 403 if has_key else 400, 413: 400, 422: 400}


routes = Routes(
    ApiConventions(error_body=_error_body, status_overrides=_status_overrides, key_field="api_key")
)


# Bodies


def _check_language(code: str) -> str:
    if not parse_tag(code):
        raise ValueError("is not a language's code, such as de")
    return code


def _check_language_or_auto(code: str) -> str:
    return AUTO if code.lower() == AUTO else _check_language(code)


class DetectBody(FormShape):
    """A request with one text or several, in `q`."""

    q: Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)]
    api_key: str | None = None

    @property
    def texts(self) -> list[str]:
        """The field `q`, always as a list."""
        return [self.q] if isinstance(self.q, str) else self.q


class _SourceAndTarget(FormShape):
    source: Annotated[str, AfterValidator(_check_language_or_auto)]
    target: Annotated[str, AfterValidator(_check_language)]
    api_key: str | None = None


class TranslateBody(DetectBody, _SourceAndTarget):
    """A request to translate one text or several. `source` may be "auto"."""

    format: Literal["text", "html"] = "text"
    alternatives: int = Field(default=0, ge=0)


class FileBody(_SourceAndTarget):
    """An upload of a file to translate. `source` may be "auto"."""

    file: FileField


# Texts and languages


@routes.add(
    "POST /translate",
    "LibreTranslate's",
    reply=JSON_OBJECT,
    errors=MODEL_ERRORS,
    body=TranslateBody,
    example={"q": "The house is small.", "source": "en", "target": "de"},
)
async def translate(service: Service, request: Request) -> Response:
    """Translate `q`. If it is a list, so is each value of the reply."""
    body = await read_form(request, TranslateBody)
    parameters: dict[str, Any] = {"text_format": "html" if body.format == "html" else "plain"}
    if body.alternatives:
        settings = service.settings
        beams = min(body.alternatives + 1, settings.max_beams, settings.max_return_sequences)
        parameters |= {"num_beams": beams, "num_return_sequences": beams}
    predictions = await service.router.translate(body.texts, body.source, body.target, **parameters)
    uploads_of(request).usage[current_key_name()] += sum(map(len, body.texts))

    reply: dict[str, list[Any]] = {}
    reply["translatedText"] = [prediction["answer"] for prediction in predictions]
    if body.source == AUTO:
        reply["detectedLanguage"] = [
            _detection(text, prediction["detected_language"])
            for text, prediction in zip(body.texts, predictions, strict=True)
        ]
    if body.alternatives:
        reply["alternatives"] = [_alternatives(prediction) for prediction in predictions]
    if isinstance(body.q, str):
        return json_response({key: values[0] for key, values in reply.items()})
    return json_response(reply)


def _alternatives(prediction: Prediction) -> list[str]:
    """Return the other beams' answers, without repeats."""
    answers = dict.fromkeys(candidate["answer"] for candidate in prediction.get("candidates", ()))
    return [answer for answer in answers if answer != prediction["answer"]]


@routes.add(
    "POST /detect",
    "A text's language",
    reply=JSON_OBJECTS,
    errors=MODEL_ERRORS,
    body=DetectBody,
    example={"q": "Hallo"},
)
async def detect(service: Service, request: Request) -> Response:
    """Detect each text's language. No model runs."""
    texts = (await read_form(request, DetectBody)).texts
    check_count(len(texts), service.settings.max_queue)
    return json_response(await asyncio.to_thread(lambda: [_detection(text) for text in texts]))


def _detection(text: str, translated_from: str | None = None) -> dict[str, Any]:
    """Return a text's language, with the detector's confidence in it.

    The router may have translated from another language than the detector's guess. That language
    is then reported, with a confidence of 0. So is English, if the detector has no guess.
    """
    guessed = guess_language(without_markup(text))
    language = translated_from or detect_source(text, []).code
    confidence = guessed.confidence if language == guessed.language else 0
    return {"confidence": float(confidence), "language": _reported_code(language)}


@routes.add(
    "GET /languages", "Each language, and its targets", reply=JSON_OBJECTS, errors=MODEL_ERRORS
)
async def languages(service: Service, request: Request) -> Response:
    """List every source and target language. One that is only a target has no `targets`."""
    targets_by_source = await _public_pairs(service, request)
    all_targets = {target for targets in targets_by_source.values() for target in targets}
    listed = []
    for code in sorted({*targets_by_source, *all_targets}):
        targets = [_reported_code(target) for target in targets_by_source.get(code, ())]
        listed.append({**_describe_language(code), "targets": targets})
    return json_response(listed)


@routes.add(
    "GET /frontend/settings", "Limits and file formats", reply=JSON_OBJECT, errors=MODEL_ERRORS
)
async def frontend_settings(service: Service, request: Request) -> Response:
    """Describe the server to a user interface, and offer its first pair as the default."""
    targets_by_source = await _public_pairs(service, request) or {"en": ["en"]}
    source = next(iter(targets_by_source))
    target = targets_by_source[source][0]
    needs_key = service.settings.api_key is not None
    takes_files = uploads_of(request).folder.is_enabled
    return json_response(
        {
            "charLimit": service.settings.max_input_chars,
            "frontendTimeout": 500,  # the milliseconds that an interface waits after a keystroke
            "apiKeys": needs_key,
            "keyRequired": needs_key,
            "suggestions": False,
            "filesTranslation": takes_files,
            "supportedFilesFormat": SUFFIXES if takes_files else [],
            "language": {
                "source": _describe_language(source),
                "target": _describe_language(target),
            },
        }
    )


async def _public_pairs(service: Service, request: Request) -> dict[str, list[str]]:
    """Return the pairs for a route that needs no key. Only a caller who has one loads a model."""
    keys = ApiKeys(service.settings.api_key)
    offered = (
        request.headers.get("authorization"),
        f"Bearer {request.query_params.get('api_key')}",
    )
    has_key = any(keys.authenticate(authorization) is not None for authorization in offered)
    return await service.router.pairs(may_load=has_key)


def _describe_language(code: str) -> dict[str, Any]:
    return {"code": _reported_code(code), "name": tag_of(code).name}


def _reported_code(language: str) -> str:
    """Return the code that a reply gives a language. It is "zh-Hans" for "zh", for example."""
    return _REPORTED_CODES.get(language, language)


# Files


@routes.add(
    "POST /translate_file",
    "Translate a file",
    reply=JSON_OBJECT,
    errors=MODEL_ERRORS,
    body=FileBody,
)
async def translate_file(service: Service, request: Request) -> Response:
    """Translate a file while the caller waits, and reply with a URL to download it from."""
    body = await read_form(request, FileBody)
    documents = uploads_of(request).documents
    source = None if body.source == AUTO else body.source
    files, key = await documents.add(body.file, source, body.target, terms={})
    await documents.wait_for(files)
    suffix = PurePath(body.file.name).suffix.lower()
    url = f"{_public_url(service, request)}/download_file/{files.id}{key}{suffix}"
    return json_response({"translatedFileUrl": url})


def _public_url(service: Service, request: Request) -> str:
    """Return the server's base URL as the caller sees it, from outside any proxies."""

    def forwarded(header: str, default: str) -> str:
        # Each proxy may append a value, so the first is the outermost one's.
        return request.headers.get(header, default).partition(",")[0].strip()

    scheme = forwarded("x-forwarded-proto", request.url.scheme)
    host = forwarded("x-forwarded-host", request.url.netloc)
    return f"{scheme}://{host}{service.settings.root_path.rstrip('/')}"


@routes.add("GET /download_file/{secret}", "A translated file. It needs no key", reply=FILE)
async def download_file(service: Service, request: Request) -> Response:
    """Reply with a translated file. The path has the document's id, its key, and a suffix."""
    secret = request.path_params["secret"].partition(".")[0]
    document_id, key = secret[:ID_CHARS], secret[ID_CHARS:]
    files, job = await uploads_of(request).documents.find(document_id, key)
    if job.status != "done":
        raise NotFoundError("The file is not translated.")
    return await download_response(files, job)
