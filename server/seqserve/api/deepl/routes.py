"""DeepL's routes for texts, languages, usage and documents. `glossaries.py` has the rest.

A request names two languages and no model, so these routes go through the Service's router.
"""

import math
from pathlib import PurePath
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.deepl.shapes import (
    DEEPL,
    DocumentBody,
    DocumentKey,
    LanguagesQuery,
    TextBody,
    TranslationForm,
    base_language,
    language_pair,
)
from seqserve.api.http.forms import Upload, read_form
from seqserve.api.http.responses import json_response
from seqserve.api.http.route import FILE, JSON_OBJECT, JSON_OBJECTS, MODEL_ERRORS, Routes
from seqserve.api.uploads import uploads_of
from seqserve.api.uploads.document_files import DocumentFiles, DocumentJob, no_such_document
from seqserve.api.uploads.documents import download_response
from seqserve.concurrency import on_disk_thread
from seqserve.front.service import Service
from seqserve.request.context import current_key_name
from seqserve.request.errors import InvalidRequestError, NotReadyError, invalid
from seqserve.request.parameters import Parameters
from seqserve.request.schema import parse_json
from seqserve.request.shape import non_null_fields, validate
from seqserve.text.languages import tag_of
from seqserve.translation.glossary.loading import checked_terms
from seqserve.translation.glossary.terms import Terms

routes = Routes(DEEPL)

NO_LIMIT = 10**12  # the limit on characters that DeepL reports for an account that has none
# DeepL's clients ask for these variants as targets, and some never ask for the bare language.
_TARGET_VARIANTS = {
    "en": {"en-GB": "British", "en-US": "American"},
    "pt": {"pt-BR": "Brazilian", "pt-PT": "European"},
    "zh": {"zh-Hans": "simplified"},
}

# What /openapi.json says of several routes.
_LISTS_LANGUAGES: dict[str, Any] = {"reply": JSON_OBJECTS, "errors": MODEL_ERRORS}
_REPORTS_USAGE: dict[str, Any] = {"reply": JSON_OBJECT, "errors": (400,)}
_TAKES_DOCUMENT_KEY: dict[str, Any] = {
    "body": DocumentKey,
    "example": {"document_key": "0" * 64},
    "errors": (*MODEL_ERRORS, 404),
}


# Texts


@routes.add(
    "POST /v2/translate",
    "DeepL's translation",
    reply=JSON_OBJECT,
    errors=(*MODEL_ERRORS, 404),
    body=TextBody,
    example={"text": ["The house is small."], "target_lang": "DE"},
)
async def translate(service: Service, request: Request) -> Response:
    """Translate each text. With no `source_lang`, each text's language is detected."""
    body = await read_form(request, TextBody)
    terms = await _stored_terms(request, body)
    predictions = await service.router.translate(
        body.text, body.source_lang, body.target_lang, terms, **body.to_parameters()
    )
    uploads_of(request).usage[current_key_name()] += sum(map(len, body.text))
    translations = []
    for text, prediction in zip(body.text, predictions, strict=True):
        source = base_language(prediction.get("detected_language") or body.source_lang or "")
        translation = {
            "text": prediction["answer"],
            "detected_source_language": source.upper(),
            "billed_characters": len(text),
        }
        if body.model_type:
            translation["model_type_used"] = "latency_optimized"
        translations.append(translation)
    return json_response({"translations": translations})


async def _stored_terms(request: Request, body: TranslationForm) -> Terms | None:
    """Return the terms of the glossary that the body names, if any. Raises RequestError."""
    if not body.glossary_id:
        return None
    if not body.source_lang:
        raise invalid("source_lang", "is missing, and a glossary needs it")
    pair = language_pair(body.source_lang, body.target_lang)
    terms = await on_disk_thread(uploads_of(request).glossaries.terms, body.glossary_id, pair)
    if not terms:
        raise invalid("glossary_id", f"has no dictionary for {pair}")
    return terms


# Languages and usage


@routes.add("GET /v2/languages", "DeepL's source or target languages", **_LISTS_LANGUAGES)
@routes.add("POST /v2/languages", "DeepL's source or target languages", **_LISTS_LANGUAGES)
async def languages_v2(service: Service, request: Request) -> Response:
    """List the source languages, or with `type=target` the target languages."""
    query = await read_form(request, LanguagesQuery)
    listed = []
    for language in await _all_languages(service):
        description = {"language": language["lang"].upper(), "name": language["name"]}
        if query.type == "source" and language["usable_as_source"]:
            listed.append(description)
        elif query.type == "target" and language["usable_as_target"]:
            listed.append(description | {"supports_formality": False})
    return json_response(listed)


@routes.add("GET /v3/languages", "DeepL's languages and their features", **_LISTS_LANGUAGES)
async def languages_v3(service: Service, request: Request) -> Response:
    """List the languages for a `resource`: texts, documents or glossaries. Any other has none."""
    query = await read_form(request, LanguagesQuery)
    languages = await _all_languages(service)
    resources = ["translate_text"]
    feature_names = ["auto_detection", "tag_handling"]
    if uploads_of(request).folder.is_enabled:
        resources += ["translate_document", "glossary"]
        feature_names.append("glossary")
    if query.resource not in resources:
        return json_response([])
    if query.resource == "glossary":  # a dictionary covers every variant, so they are not listed
        languages = [language for language in languages if "-" not in language["lang"]]
    features = {name: {"status": "stable"} for name in feature_names}
    return json_response(
        [{**language, "status": "stable", "features": features} for language in languages]
    )


async def _all_languages(service: Service) -> list[dict[str, Any]]:
    """Describe each language as version 3 does. A target is followed by its variants."""
    targets_by_source = await service.router.pairs()
    all_targets = {target for targets in targets_by_source.values() for target in targets}
    languages: list[dict[str, Any]] = []
    for code in sorted({*targets_by_source, *all_targets}):
        name = tag_of(code).name
        language = {
            "lang": code,
            "name": name,
            "usable_as_source": code in targets_by_source and "-" not in code,  # DeepL has no such
            "usable_as_target": code in all_targets,
        }
        languages.append(language)
        if code in all_targets:
            for variant_code, adjective in _TARGET_VARIANTS.get(code, {}).items():
                variant = {"lang": variant_code, "name": f"{name} ({adjective})"}
                languages.append({**language, **variant, "usable_as_source": False})
    return languages


@routes.add("GET /v2/usage", "The characters that this replica has translated", **_REPORTS_USAGE)
@routes.add("POST /v2/usage", "The characters that this replica has translated", **_REPORTS_USAGE)
async def usage(service: Service, request: Request) -> Response:
    """Report the characters that this replica has translated for the caller's key."""
    characters = uploads_of(request).usage[current_key_name()]
    return json_response({"character_count": characters, "character_limit": NO_LIMIT})


# Documents


@routes.add(
    "POST /v2/document",
    "Upload a file to translate",
    reply=JSON_OBJECT,
    errors=(*MODEL_ERRORS, 404),
    body=DocumentBody,
)
async def upload_document(service: Service, request: Request) -> Response:
    """Queue a file for translation, and reply at once with the id and the key to ask for it by."""
    body = await read_form(request, DocumentBody)
    upload = Upload(body.filename or body.file.name, body.file.data)
    terms = await _stored_terms(request, body)
    suffix = PurePath(upload.name).suffix.lower()
    if body.output_format and f".{body.output_format.lower()}" != suffix:
        raise invalid("output_format", "should be the file's own")
    if body.glossary:
        parameters = validate(Parameters, {"glossary": parse_json(body.glossary.encode())})
        inline_glossary = non_null_fields(parameters).get("glossary")
        if terms or not isinstance(inline_glossary, dict):
            raise invalid("glossary", "should be a JSON object, with no glossary_id beside it")
        terms = checked_terms(inline_glossary)
    files, key = await uploads_of(request).documents.add(
        upload, body.source_lang, body.target_lang, terms.entries if terms else {}
    )
    return json_response({"document_id": files.id.upper(), "document_key": key.upper()})


@routes.add(
    "POST /v2/document/{document_id}",
    "A document's progress",
    reply=JSON_OBJECT,
    **_TAKES_DOCUMENT_KEY,
)
async def document_status(service: Service, request: Request) -> Response:
    """Report a document's status, with its progress, its warnings or its error."""
    files, job = await _find_document(request)
    reply: dict[str, Any] = {"document_id": files.id.upper(), "status": job.status}
    if job.status == "translating" and job.done:
        reply["seconds_remaining"] = math.ceil(job.seconds * (job.characters / job.done - 1))
        reply["progress"] = round(job.done / job.characters, 3)
    elif job.status == "done":
        reply |= {"billed_characters": job.characters, "warnings": job.warnings}
    elif job.status == "error":
        reply |= {"error_message": job.error, "message": job.error}
    return json_response(reply)


@routes.add(
    "POST /v2/document/{document_id}/result", "Its translation", reply=FILE, **_TAKES_DOCUMENT_KEY
)
async def download_document(service: Service, request: Request) -> Response:
    """Reply with the translated file, or with a 503 while it is not ready."""
    files, job = await _find_document(request)
    if job.status == "error":
        raise InvalidRequestError(job.error)
    if job.status != "done":
        raise NotReadyError("The document is not translated yet.")
    return await download_response(files, job)


@routes.add(
    "POST /v2/document/{document_id}/cancel",
    "Stop translating it, and delete it",
    reply=JSON_OBJECT,
    **_TAKES_DOCUMENT_KEY,
)
async def cancel_document(service: Service, request: Request) -> Response:
    """Delete a document, whether or not it is translated. DeepL has no such route."""
    files, _ = await _find_document(request)
    await uploads_of(request).documents.delete(files)
    return json_response({"document_id": files.id.upper(), "status": "cancelled"})


async def _find_document(request: Request) -> tuple[DocumentFiles, DocumentJob]:
    """Return the path's document. Raises NotFoundError without both its key and its owner's."""
    key = (await read_form(request, DocumentKey)).document_key
    files, job = await uploads_of(request).documents.find(request.path_params["document_id"], key)
    if job.key_name != current_key_name():
        raise no_such_document()
    return files, job
