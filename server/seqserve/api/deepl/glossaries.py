"""DeepL's routes for glossaries.

A glossary has a dictionary for each pair of languages. Version 3 of the API sees every glossary,
and version 2 sees only those that have exactly one dictionary. The store blocks, so every call to
it runs on a thread.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.deepl.entries import format_tsv, parse_into
from seqserve.api.deepl.shapes import (
    DEEPL,
    Dictionary,
    GlossaryChange,
    GlossaryV2,
    GlossaryV3,
    PairForm,
)
from seqserve.api.http.forms import read_form
from seqserve.api.http.responses import json_response
from seqserve.api.http.route import JSON_OBJECT, MODEL_ERRORS, Routes
from seqserve.api.uploads import uploads_of
from seqserve.api.uploads.glossaries import Dictionaries, GlossaryInfo
from seqserve.concurrency import on_disk_thread
from seqserve.front.service import Service
from seqserve.request.errors import InvalidRequestError, NotFoundError

routes = Routes(DEEPL)

TSV = "text/tab-separated-values"
V2_PATH = "/v2/glossaries/{glossary_id}"
V3_PATH = "/v3/glossaries/{glossary_id}"
_WRITE_ERRORS = (*MODEL_ERRORS, 456)  # 456 is DeepL's status for a quota that is used up
_EXAMPLE_DICTIONARY = {"source_lang": "en", "target_lang": "de", "entries": "bank\tUfer"}


@routes.add(
    "GET /v2/glossary-language-pairs",
    "The pairs of a glossary",
    reply=JSON_OBJECT,
    errors=MODEL_ERRORS,
)
async def language_pairs(service: Service, request: Request) -> Response:
    """List the pairs that the server translates, or none if it cannot store glossaries."""
    pairs = []
    if uploads_of(request).folder.is_enabled:
        for source, targets in (await service.router.pairs()).items():
            pairs += [_pair_keys(f"{source}-{target}") for target in targets]
    return json_response({"supported_languages": pairs})


@routes.add(
    "POST /v2/glossaries",
    "Upload a glossary",
    reply=JSON_OBJECT,
    status=201,
    errors=_WRITE_ERRORS,
    body=GlossaryV2,
    example={"name": "Rivers", **_EXAMPLE_DICTIONARY},
)
async def create_v2(service: Service, request: Request) -> Response:
    """Store a glossary that has one dictionary, and describe it."""
    body = await read_form(request, GlossaryV2)
    dictionaries = await _parse_dictionaries(service, [body])
    info = await on_disk_thread(uploads_of(request).glossaries.create, body.name, dictionaries)
    return json_response(_describe_v2(info), 201)


@routes.add(
    "POST /v3/glossaries",
    "Upload a glossary of several pairs",
    reply=JSON_OBJECT,
    status=201,
    errors=_WRITE_ERRORS,
    body=GlossaryV3,
    example={"name": "Rivers", "dictionaries": [_EXAMPLE_DICTIONARY]},
)
async def create_v3(service: Service, request: Request) -> Response:
    """Store a glossary that has one dictionary or several, and describe it."""
    body = await read_form(request, GlossaryV3)
    dictionaries = await _parse_dictionaries(service, body.dictionaries)
    info = await on_disk_thread(uploads_of(request).glossaries.create, body.name, dictionaries)
    return json_response(_describe_v3(info), 201)


@routes.add("GET /v2/glossaries", "The caller's glossaries of one pair", reply=JSON_OBJECT)
async def list_v2(service: Service, request: Request) -> Response:
    """List the caller's glossaries that have one dictionary, oldest first."""
    glossaries = await on_disk_thread(uploads_of(request).glossaries.list_all)
    described = [_describe_v2(info) for info in glossaries if len(info.counts) == 1]
    return json_response({"glossaries": described})


@routes.add("GET /v3/glossaries", "The caller's glossaries", reply=JSON_OBJECT)
async def list_v3(service: Service, request: Request) -> Response:
    """List all the caller's glossaries, oldest first."""
    glossaries = await on_disk_thread(uploads_of(request).glossaries.list_all)
    return json_response({"glossaries": [_describe_v3(info) for info in glossaries]})


@routes.add(f"GET {V3_PATH}", "A glossary", reply=JSON_OBJECT)
async def get_v3(service: Service, request: Request) -> Response:
    """Describe a glossary and each of its dictionaries."""
    info = await on_disk_thread(uploads_of(request).glossaries.info, _glossary_id(request))
    return json_response(_describe_v3(info))


@routes.add(f"GET {V2_PATH}", "A glossary", reply=JSON_OBJECT, errors=(422,))
async def get_v2(service: Service, request: Request) -> Response:
    """Describe a glossary that has one dictionary."""
    info = await on_disk_thread(uploads_of(request).glossaries.info, _glossary_id(request))
    return json_response(_describe_v2(info))


@routes.add(f"GET {V2_PATH}/entries", "Its entries", reply={TSV: str}, errors=(422,))
async def entries_v2(service: Service, request: Request) -> Response:
    """Reply with the entries of a glossary's only dictionary, as TSV."""
    info, dictionaries = await _read_glossary(request)
    return Response(format_tsv(dictionaries[_only_pair(info)]), media_type=TSV)


@routes.add(
    f"GET {V3_PATH}/entries", "A dictionary's entries", reply=JSON_OBJECT, errors=(400, 422)
)
async def entries_v3(service: Service, request: Request) -> Response:
    """Reply with the entries for the pair that the query names, as TSV inside JSON."""
    pair = (await read_form(request, PairForm)).pair
    _, dictionaries = await _read_glossary(request)
    _check_has_pair(dictionaries, pair)
    entries = format_tsv(dictionaries[pair])
    dictionary = {**_pair_keys(pair), "entries": entries, "entries_format": "tsv"}
    return json_response({"dictionaries": [dictionary]})


@routes.add(f"DELETE {V2_PATH}", "Delete it", reply={}, status=204, errors=MODEL_ERRORS)
@routes.add(f"DELETE {V3_PATH}", "Delete it", reply={}, status=204, errors=MODEL_ERRORS)
async def delete_glossary(service: Service, request: Request) -> Response:
    """Delete a glossary, however many dictionaries it has."""
    await on_disk_thread(uploads_of(request).glossaries.delete, _glossary_id(request))
    return Response(status_code=204)


@routes.add(
    f"PATCH {V3_PATH}",
    "Rename it, or add entries",
    reply=JSON_OBJECT,
    errors=_WRITE_ERRORS,
    body=GlossaryChange,
    example={},
)
async def update_glossary(service: Service, request: Request) -> Response:
    """Rename a glossary, or merge entries into it. A new entry replaces one for the same term."""
    body = await read_form(request, GlossaryChange)
    added = await _parse_dictionaries(service, body.dictionaries)

    def edit(info: GlossaryInfo, dictionaries: Dictionaries) -> None:
        info.name = body.name or info.name
        for pair, entries in added.items():
            dictionaries.setdefault(pair, {}).update(entries)

    return json_response(_describe_v3(await _change_glossary(request, edit)))


@routes.add(
    f"PUT {V3_PATH}/dictionaries",
    "Set a pair's entries",
    reply=JSON_OBJECT,
    errors=_WRITE_ERRORS,
    body=Dictionary,
    example=_EXAMPLE_DICTIONARY,
)
async def replace_dictionary(service: Service, request: Request) -> Response:
    """Add a dictionary to a glossary, in place of any that it has for the same pair."""
    body = await read_form(request, Dictionary)
    replacement = await _parse_dictionaries(service, [body])
    info = await _change_glossary(request, lambda _, dictionaries: dictionaries.update(replacement))
    return json_response(_describe_dictionary(info, body.pair))


@routes.add(
    f"DELETE {V3_PATH}/dictionaries", "Delete a pair", reply={}, status=204, errors=MODEL_ERRORS
)
async def delete_dictionary(service: Service, request: Request) -> Response:
    """Delete a glossary's dictionary for the pair that the query names."""
    pair = (await read_form(request, PairForm)).pair

    def edit(info: GlossaryInfo, dictionaries: Dictionaries) -> None:
        _check_has_pair(dictionaries, pair)
        del dictionaries[pair]

    await _change_glossary(request, edit)
    return Response(status_code=204)


def _glossary_id(request: Request) -> str:
    return str(request.path_params["glossary_id"])


async def _read_glossary(request: Request) -> tuple[GlossaryInfo, Dictionaries]:
    return await on_disk_thread(uploads_of(request).glossaries.read, _glossary_id(request))


async def _change_glossary(
    request: Request, edit: Callable[[GlossaryInfo, Dictionaries], object]
) -> GlossaryInfo:
    store = uploads_of(request).glossaries
    return await on_disk_thread(store.change, _glossary_id(request), edit)


async def _parse_dictionaries(service: Service, uploaded: list[Dictionary]) -> Dictionaries:
    """Return the entries by pair. Raises RequestError for a bad row or an unsupported pair."""
    dictionaries: Dictionaries = {}
    for dictionary in uploaded:
        await service.router.check(dictionary.source_lang, dictionary.target_lang)
        entries = dictionaries.setdefault(dictionary.pair, {})
        await asyncio.to_thread(parse_into, entries, dictionary)
    return dictionaries


def _check_has_pair(dictionaries: Dictionaries, pair: str) -> None:
    if pair not in dictionaries:
        raise NotFoundError(f"The glossary has no dictionary for {pair}.")


def _only_pair(info: GlossaryInfo) -> str:
    if len(info.counts) != 1:
        raise InvalidRequestError("This glossary does not have just one pair. Use /v3/glossaries.")
    return next(iter(info.counts))


def _describe_v2(info: GlossaryInfo) -> dict[str, Any]:
    pair = _only_pair(info)
    return {
        **_identity_keys(info),
        **_pair_keys(pair),
        "ready": True,
        "entry_count": info.counts[pair],
    }


def _describe_v3(info: GlossaryInfo) -> dict[str, Any]:
    dictionaries = [_describe_dictionary(info, pair) for pair in info.counts]
    return {**_identity_keys(info), "dictionaries": dictionaries}


def _describe_dictionary(info: GlossaryInfo, pair: str) -> dict[str, Any]:
    return {**_pair_keys(pair), "entry_count": info.counts[pair]}


def _identity_keys(info: GlossaryInfo) -> dict[str, str]:
    return {"glossary_id": info.id, "name": info.name, "creation_time": info.created}


def _pair_keys(pair: str) -> dict[str, str]:
    source, target = pair.split("-")
    return {"source_lang": source, "target_lang": target}
