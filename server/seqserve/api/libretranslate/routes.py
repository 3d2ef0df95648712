"""Its routes. The key is a field of the body, and every fault of a request is a 400."""

from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.http.forms import File, Form, read_form
from seqserve.api.http.responses import json_response
from seqserve.api.http.route import FILE, JSON, OF_A_BODY, Protocol, Routes
from seqserve.api.uploads import uploads_of
from seqserve.api.uploads.document_files import ID_CHARS
from seqserve.api.uploads.documents import download
from seqserve.front.files import SUFFIXES
from seqserve.front.planning.translator import AUTO
from seqserve.front.routing import guess
from seqserve.front.service import Service
from seqserve.request.context import current_key_name
from seqserve.request.errors import NotFoundError, RequestError
from seqserve.request.replies import Error, Prediction
from seqserve.request.schema import check_count
from seqserve.text.languages import LanguageTag, parse_tag


def _error(error: RequestError) -> Error:
    is_of_the_key = error.code == "unauthorized"
    return error.body() | ({"error": "Send this server's key as api_key."} if is_of_the_key else {})


def _statuses(has_key: bool) -> dict[int, int]:
    return {401: 403 if has_key else 400, 413: 400, 422: 400}


routes = Routes(Protocol(Error, _error, _statuses, "api_key"))

_OWN_CODES = {"zh": "zh-Hans", "zt": "zh-Hant", "pb": "pt-BR"}
_OBJECT, _OBJECTS = {JSON: dict[str, Any]}, {JSON: list[dict[str, Any]]}
_EXAMPLE = {"q": "The house is small.", "source": "en", "target": "de"}


def _code(asked: str) -> str:
    if not parse_tag(code := _OWN_CODES.get(asked.lower(), asked)):
        raise ValueError("is not a language's code, such as de")
    return code


class DetectBody(Form):
    q: Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)]
    api_key: str | None = None

    @property
    def texts(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q


class _Languages(Form):
    source: Annotated[str, AfterValidator(lambda own: AUTO if own.lower() == AUTO else _code(own))]
    target: Annotated[str, AfterValidator(_code)]
    api_key: str | None = None


class TranslateBody(DetectBody, _Languages):
    format: Literal["text", "html"] = "text"
    alternatives: int = Field(default=0, ge=0)


class FileBody(_Languages):
    file: File


@routes.add("POST /translate", "LibreTranslate's", _OBJECT, OF_A_BODY, TranslateBody, _EXAMPLE)
async def translate(service: Service, request: Request) -> Response:
    body, settings = await read_form(request, TranslateBody), service.settings
    asked: dict[str, Any] = {"text_format": "html" if body.format == "html" else "plain"}
    if body.alternatives:
        count = min(body.alternatives + 1, settings.max_beams, settings.max_return_sequences)
        asked |= {"num_beams": count, "num_return_sequences": count}
    found = await service.router.translate(body.texts, body.source, body.target, **asked)
    uploads_of(request).characters[current_key_name()] += sum(map(len, body.texts))
    reply: dict[str, list[Any]] = {"translatedText": [one["answer"] for one in found]}
    if body.source == AUTO:
        languages = (one["detected_language"] for one in found)
        reply["detectedLanguage"] = list(map(_detected, body.texts, languages))
    if body.alternatives:
        reply["alternatives"] = list(map(_alternatives, found))
    return json_response(
        {n: own[0] for n, own in reply.items()} if isinstance(body.q, str) else reply
    )


@routes.add("POST /detect", "A text's language", _OBJECTS, OF_A_BODY, DetectBody, {"q": "Hallo"})
async def detect(service: Service, request: Request) -> Response:
    texts = (await read_form(request, DetectBody)).texts
    check_count(len(texts), service.settings.max_queue)
    return json_response(list(map(_detected, texts)))


@routes.add("GET /languages", "Each language, and its targets", _OBJECTS, OF_A_BODY)
async def languages(service: Service, request: Request) -> Response:
    pairs = await service.router.pairs()
    codes = sorted({*pairs, *(one for own in pairs.values() for one in own)})
    targets = {code: list(map(_listed, pairs.get(code, ()))) for code in codes}
    return json_response([_language(code) | {"targets": own} for code, own in targets.items()])


@routes.add("GET /frontend/settings", "Limits and file formats", _OBJECT, OF_A_BODY)
async def frontend_settings(service: Service, request: Request) -> Response:
    (source, (target, *_)), *_ = (await service.router.pairs()).items()
    has_keys, keeps = service.settings.api_key is not None, uploads_of(request).folder.is_on
    return json_response(
        {
            "charLimit": service.settings.max_input_chars,
            "frontendTimeout": 500,
            "apiKeys": has_keys,
            "keyRequired": has_keys,
            "suggestions": False,
            "filesTranslation": keeps,
            "supportedFilesFormat": SUFFIXES if keeps else [],
            "language": {"source": _language(source), "target": _language(target)},
        }
    )


@routes.add("POST /translate_file", "Translate a file", _OBJECT, OF_A_BODY, FileBody)
async def translate_file(service: Service, request: Request) -> Response:
    body, documents = await read_form(request, FileBody), uploads_of(request).documents
    source = None if body.source == AUTO else body.source
    files, key = await documents.add(body.file, source, body.target, {})
    await documents.wait_for(files)
    scheme, host = (
        request.headers.get(f"x-forwarded-{name}", own).partition(",")[0].strip()
        for name, own in (("proto", request.url.scheme), ("host", request.url.netloc))
    )
    root = f"{scheme}://{host}{service.settings.root_path.rstrip('/')}"
    name = f"{files.path.name}{key}{PurePath(body.file.name).suffix.lower()}"
    return json_response({"translatedFileUrl": f"{root}/download_file/{name}"})


@routes.add("GET /download_file/{secret}", "A translated file. It needs no key", FILE)
async def download_file(service: Service, request: Request) -> Response:
    secret = request.path_params["secret"].partition(".")[0]
    files, job = await uploads_of(request).documents.find(secret[:ID_CHARS], secret[ID_CHARS:])
    if job.status != "done":
        raise NotFoundError("The file is not translated.")
    return await download(files, job)


def _listed(language: str) -> str:
    return _OWN_CODES.get(language, language)


def _language(code: str) -> dict[str, Any]:
    return {"code": _listed(code), "name": LanguageTag(code).name}


def _detected(text: str, taken: str | None = None) -> dict[str, Any]:
    """A language that was `taken` against the guess has no confidence."""
    found = guess(text)
    language = taken or found.language or "en"
    confidence = found.confidence if language == found.language else 0
    return {"confidence": float(confidence), "language": _listed(language)}


def _alternatives(prediction: Prediction) -> list[str]:
    answers = dict.fromkeys(one["answer"] for one in prediction.get("candidates", ()))
    return [answer for answer in answers if answer != prediction["answer"]]
