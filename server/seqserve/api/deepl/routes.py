"""Text, languages, usage and documents."""

import asyncio
import math
from pathlib import PurePath
from typing import Any, Literal

from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.deepl.shapes import (
    DEEPL,
    DocumentBody,
    DocumentKey,
    TextBody,
    Translation,
    pair_of,
)
from seqserve.api.http.forms import Form, read_form
from seqserve.api.http.responses import json_response
from seqserve.api.http.route import FILE, JSON, OF_A_BODY, Routes
from seqserve.api.uploads import uploads_of
from seqserve.api.uploads.document_files import DocumentFiles, Job
from seqserve.api.uploads.documents import download
from seqserve.front.planning.glossaries import sent_terms
from seqserve.front.service import Service
from seqserve.request.context import current_key_name
from seqserve.request.errors import InvalidRequestError, NotFoundError, NotReadyError, invalid
from seqserve.request.parameters import Parameters
from seqserve.request.schema import parse_json
from seqserve.request.shape import given, validate
from seqserve.text.languages import LanguageTag
from seqserve.translation.glossary import Terms

routes = Routes(DEEPL)

NO_LIMIT = 10**12  # what DeepL gives an account that has none
OBJECT, OBJECTS = {JSON: dict[str, Any]}, {JSON: list[dict[str, Any]]}
# Its clients ask for these as targets, and some never for the language alone.
_VARIANTS = {
    "en": {"en-GB": "British", "en-US": "American"},
    "pt": {"pt-BR": "Brazilian", "pt-PT": "European"},
    "zh": {"zh-Hans": "simplified"},
}
_EXAMPLE = {"text": ["The house is small."], "target_lang": "DE"}


class _Kind(Form):
    type: Literal["source", "target"] = "source"
    resource: str = "translate_text"


@routes.add(
    "POST /v2/translate", "DeepL's translation", OBJECT, (*OF_A_BODY, 404), TextBody, _EXAMPLE
)
async def translate(service: Service, request: Request) -> Response:
    body = await read_form(request, TextBody)
    how = (body.source_lang, body.target_lang, await _terms(request, body))
    found = await service.router.translate(body.text, *how, **body.parameters())
    uploads_of(request).characters[current_key_name()] += sum(map(len, body.text))
    translations = [
        {
            "text": one["answer"],
            "detected_source_language": (
                one.get("detected_language") or pair_of(body.source_lang or "", "")
            ).upper(),
            "billed_characters": len(text),
        }
        | ({"model_type_used": "latency_optimized"} if body.model_type else {})
        for text, one in zip(body.text, found, strict=True)
    ]
    return json_response({"translations": translations})


@routes.add("GET /v2/languages", "DeepL's source or target languages", OBJECTS, OF_A_BODY)
@routes.add("POST /v2/languages", "DeepL's source or target languages", OBJECTS, OF_A_BODY)
async def languages(service: Service, request: Request) -> Response:
    is_target = (await read_form(request, _Kind)).type == "target"
    more = {"supports_formality": False} if is_target else {}
    return json_response(
        [
            {"language": one["lang"].upper(), "name": one["name"]} | more
            for one in await _languages(service)
            if one["usable_as_target" if is_target else "usable_as_source"]
        ]
    )


@routes.add("GET /v3/languages", "DeepL's languages and their features", OBJECTS, OF_A_BODY)
async def languages_v3(service: Service, request: Request) -> Response:
    resource, found = (await read_form(request, _Kind)).resource, await _languages(service)
    keeps, stable = uploads_of(request).folder.is_on, {"status": "stable"}
    if resource not in ("translate_text", *("translate_document", "glossary") * keeps):
        return json_response([])
    features = dict.fromkeys(("auto_detection", "tag_handling", *["glossary"] * keeps), stable)
    own = (one for one in found if resource != "glossary" or "-" not in one["lang"])
    return json_response([one | stable | {"features": features} for one in own])


@routes.add("GET /v2/usage", "The characters that this replica has translated", OBJECT, (400,))
@routes.add("POST /v2/usage", "The characters that this replica has translated", OBJECT, (400,))
async def usage(service: Service, request: Request) -> Response:
    count = uploads_of(request).characters[current_key_name()]
    return json_response({"character_count": count, "character_limit": NO_LIMIT})


@routes.add(
    "POST /v2/document", "Upload a file to translate", OBJECT, (*OF_A_BODY, 404), DocumentBody
)
async def upload(service: Service, request: Request) -> Response:
    body = await read_form(request, DocumentBody)
    file, terms = (
        body.file._replace(name=body.filename or body.file.name),
        await _terms(request, body),
    )
    if (
        body.output_format
        and f".{body.output_format.lower()}" != PurePath(file.name).suffix.lower()
    ):
        raise invalid("output_format", "should be the file's own")
    if body.glossary:
        own = given(validate(Parameters, {"glossary": parse_json(body.glossary.encode())}))
        if terms or not isinstance(own.get("glossary"), dict):
            raise invalid("glossary", "should be a JSON object, with no glossary_id beside it")
        terms = sent_terms(own["glossary"])
    how = (body.source_lang, body.target_lang, terms.entries if terms else {})
    files, key = await uploads_of(request).documents.add(file, *how)
    return json_response({"document_id": files.path.name.upper(), "document_key": key.upper()})


_OF_A_DOCUMENT = ((*OF_A_BODY, 404), DocumentKey, {"document_key": "0" * 64})


@routes.add("POST /v2/document/{document_id}", "A document's progress", OBJECT, *_OF_A_DOCUMENT)
async def status(service: Service, request: Request) -> Response:
    files, job = await _document(request)
    found: dict[str, Any] = {"document_id": files.path.name.upper(), "status": job.status}
    if job.status == "translating" and job.done:
        found["seconds_remaining"] = math.ceil(job.seconds * (job.characters / job.done - 1))
        found["progress"] = round(job.done / job.characters, 3)
    elif job.status == "done":
        found |= {"billed_characters": job.characters, "warnings": job.warnings}
    elif job.status == "error":
        found |= {"error_message": job.error, "message": job.error}
    return json_response(found)


@routes.add("POST /v2/document/{document_id}/result", "Its translation", FILE, *_OF_A_DOCUMENT)
async def result(service: Service, request: Request) -> Response:
    files, job = await _document(request)
    if job.status == "error":
        raise InvalidRequestError(job.error)
    if job.status != "done":
        raise NotReadyError("The document is not translated yet.")
    return await download(files, job)


async def _document(request: Request) -> tuple[DocumentFiles, Job]:
    key = (await read_form(request, DocumentKey)).document_key
    files, job = await uploads_of(request).documents.find(request.path_params["document_id"], key)
    if job.key_name != current_key_name():
        raise NotFoundError("There is no such document, or it has been deleted.")
    return files, job


async def _terms(request: Request, body: Translation) -> Terms | None:
    if not body.glossary_id:
        return None
    if not body.source_lang:
        raise invalid("source_lang", "is missing, and a glossary needs it")
    pair, store = pair_of(body.source_lang, body.target_lang), uploads_of(request).glossaries
    if terms := await asyncio.to_thread(store.terms, body.glossary_id, pair):
        return terms
    raise invalid("glossary_id", f"has no dictionary for {pair}")


async def _languages(service: Service) -> list[dict[str, Any]]:
    pairs = await service.router.pairs()
    targets, found = {one for own in pairs.values() for one in own}, []
    for code in sorted({*pairs, *targets}):
        name, is_target = LanguageTag(code).name, code in targets
        own = [(code, name, code in pairs)]
        own += [
            (n, f"{name} ({v})", False) for n, v in _VARIANTS.get(code, {}).items() if is_target
        ]
        found += [
            {
                "lang": lang,
                "name": name,
                "usable_as_source": is_source,
                "usable_as_target": is_target,
            }
            for lang, name, is_source in own
        ]
    return found
