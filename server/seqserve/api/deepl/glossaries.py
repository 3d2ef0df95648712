"""Glossaries. Version 2 sees those that have one dictionary, and version 3 all of them."""

import asyncio
import csv
import io
from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.deepl.routes import OBJECT
from seqserve.api.deepl.shapes import (
    DEEPL,
    Dictionary,
    GlossaryChange,
    GlossaryV2,
    GlossaryV3,
    Pair,
    pair_of,
)
from seqserve.api.http.forms import read_form
from seqserve.api.http.responses import json_response
from seqserve.api.http.route import OF_A_BODY, Routes
from seqserve.api.uploads import uploads_of
from seqserve.api.uploads.glossaries import About, Dictionaries, Entries
from seqserve.front.service import Service
from seqserve.request.errors import InvalidRequestError, NotFoundError, invalid
from seqserve.translation.glossary import problem_of

routes = Routes(DEEPL)

TSV = "text/tab-separated-values"
_STORING = (*OF_A_BODY, 456)
_DICTIONARY = {"source_lang": "en", "target_lang": "de", "entries": "bank\tUfer"}
_V2 = (OBJECT, _STORING, GlossaryV2, {"name": "Rivers"} | _DICTIONARY)
_V3 = (OBJECT, _STORING, GlossaryV3, {"name": "Rivers", "dictionaries": [_DICTIONARY]})
_ONE, _ONE_V3 = "/v2/glossaries/{glossary_id}", "/v3/glossaries/{glossary_id}"


@routes.add("GET /v2/glossary-language-pairs", "The pairs of a glossary", OBJECT, OF_A_BODY)
async def language_pairs(service: Service, request: Request) -> Response:
    pairs = await service.router.pairs() if uploads_of(request).folder.is_on else {}
    found = [_sides(f"{source}-{target}") for source, own in pairs.items() for target in own]
    return json_response({"supported_languages": found})


@routes.add("POST /v2/glossaries", "Upload a glossary", *_V2, status=201)
async def create_v2(service: Service, request: Request) -> Response:
    body = await read_form(request, GlossaryV2)
    return json_response(_as_v2(await _create(service, request, body.name, [body])), 201)


@routes.add("POST /v3/glossaries", "Upload a glossary of several pairs", *_V3, status=201)
async def create_v3(service: Service, request: Request) -> Response:
    body = await read_form(request, GlossaryV3)
    return json_response(_as_v3(await _create(service, request, body.name, body.dictionaries)), 201)


@routes.add("GET /v2/glossaries", "The caller's glossaries of one pair", OBJECT)
async def list_v2(service: Service, request: Request) -> Response:
    found = await asyncio.to_thread(uploads_of(request).glossaries.all)
    return json_response({"glossaries": [_as_v2(one) for one in found if len(one.counts) == 1]})


@routes.add("GET /v3/glossaries", "The caller's glossaries", OBJECT)
async def list_v3(service: Service, request: Request) -> Response:
    found = await asyncio.to_thread(uploads_of(request).glossaries.all)
    return json_response({"glossaries": list(map(_as_v3, found))})


@routes.add(f"GET {_ONE}", "A glossary", OBJECT, (422,))
@routes.add(f"GET {_ONE_V3}", "A glossary", OBJECT)
async def describe(service: Service, request: Request) -> Response:
    about = await asyncio.to_thread(uploads_of(request).glossaries.about, _id(request))
    return json_response(_as_v2(about) if request["pattern"] == _ONE else _as_v3(about))


@routes.add(f"GET {_ONE}/entries", "Its entries", {TSV: str}, (422,))
async def entries_v2(service: Service, request: Request) -> Response:
    about, found = await asyncio.to_thread(uploads_of(request).glossaries.read, _id(request))
    return Response(_as_tsv(found[_only_pair(about)]), media_type=TSV)


@routes.add(f"GET {_ONE_V3}/entries", "A dictionary's entries", OBJECT, (400, 422))
async def entries_v3(service: Service, request: Request) -> Response:
    pair = (await read_form(request, Pair)).pair
    _, found = await asyncio.to_thread(uploads_of(request).glossaries.read, _id(request))
    own = {"entries": _as_tsv(_take(found, pair)), "entries_format": "tsv"}
    return json_response({"dictionaries": [_sides(pair) | own]})


@routes.add(f"DELETE {_ONE}", "Delete it", {}, OF_A_BODY, status=204)
@routes.add(f"DELETE {_ONE_V3}", "Delete it", {}, OF_A_BODY, status=204)
async def delete(service: Service, request: Request) -> Response:
    await asyncio.to_thread(uploads_of(request).glossaries.delete, _id(request))
    return Response(status_code=204)


@routes.add(f"PATCH {_ONE_V3}", "Rename it, or add entries", OBJECT, _STORING, GlossaryChange, {})
async def patch(service: Service, request: Request) -> Response:
    body = await read_form(request, GlossaryChange)
    added = await _parsed(service, body.dictionaries)

    def edit(about: About, dictionaries: Dictionaries) -> None:
        about.name = body.name or about.name
        for pair, entries in added.items():
            dictionaries.setdefault(pair, {}).update(entries)

    return json_response(_as_v3(await _change(request, edit)))


@routes.add(
    f"PUT {_ONE_V3}/dictionaries", "Set a pair's entries", OBJECT, _STORING, Dictionary, _DICTIONARY
)
async def put(service: Service, request: Request) -> Response:
    body = await read_form(request, Dictionary)
    new = await _parsed(service, [body])
    about = await _change(request, lambda _, dictionaries: dictionaries.update(new))
    return json_response(_sides(body.pair) | {"entry_count": about.counts[body.pair]})


@routes.add(f"DELETE {_ONE_V3}/dictionaries", "Delete a pair", {}, OF_A_BODY, status=204)
async def delete_dictionary(service: Service, request: Request) -> Response:
    pair = (await read_form(request, Pair)).pair
    await _change(request, lambda _, dictionaries: _take(dictionaries, pair))
    return Response(status_code=204)


def _id(request: Request) -> str:
    return str(request.path_params["glossary_id"])


async def _create(service: Service, request: Request, name: str, sent: list[Dictionary]) -> About:
    dictionaries = await _parsed(service, sent)
    return await asyncio.to_thread(uploads_of(request).glossaries.create, name, dictionaries)


async def _change(request: Request, edit: Callable[[About, Dictionaries], object]) -> About:
    return await asyncio.to_thread(uploads_of(request).glossaries.change, _id(request), edit)


async def _parsed(service: Service, sent: list[Dictionary]) -> Dictionaries:
    found: Dictionaries = {}
    for one in sent:
        await service.router.check(one.source_lang, one.target_lang)
        await asyncio.to_thread(_add_entries, found.setdefault(one.pair, {}), one)
    return found


def _add_entries(entries: Entries, sent: Dictionary) -> None:
    lines = io.StringIO(sent.entries.removeprefix("\ufeff"), newline="")
    is_csv = sent.entries_format == "csv"
    rows = csv.reader(lines, strict=True) if is_csv else (line.split("\t") for line in lines)
    number = 0
    try:
        for number, row in enumerate(rows, 1):  # noqa: B007, as an error names it
            cells = [cell.strip() for cell in row]
            # A CSV's row may name its two languages.
            if not any(cells) or (is_csv and len(cells) == 4 and pair_of(*cells[2:]) != sent.pair):
                continue
            if len(cells) not in (2, 2 + 2 * is_csv):
                raise ValueError(f"should have two terms, and a {'comma' if is_csv else 'tab'}")
            if problem := problem_of({cells[0]: cells[1]}):
                raise ValueError(problem)
            if entries.setdefault(cells[0], cells[1]) != cells[1]:
                raise ValueError("gives an earlier term another translation")
    except csv.Error:
        raise invalid("entries", f"have a stray quotation mark, at row {number + 1}") from None
    except ValueError as error:
        message = f"Row {number} of entries {error}."
        raise InvalidRequestError(message, [{"field": "entries"}]) from None
    if not entries:
        raise invalid("entries", "is empty")


def _take(dictionaries: Dictionaries, pair: str) -> Entries:
    if pair not in dictionaries:
        raise NotFoundError(f"The glossary has no dictionary for {pair}.")
    return dictionaries.pop(pair)


def _sides(pair: str) -> dict[str, Any]:
    return dict(zip(("source_lang", "target_lang"), pair.split("-"), strict=True))


def _only_pair(about: About) -> str:
    if len(about.counts) != 1:
        raise InvalidRequestError("This glossary does not have just one pair. Use /v3/glossaries.")
    return next(iter(about.counts))


def _as_v2(about: About) -> dict[str, Any]:
    pair = _only_pair(about)
    return _named(about) | _sides(pair) | {"ready": True, "entry_count": about.counts[pair]}


def _as_v3(about: About) -> dict[str, Any]:
    own = [_sides(pair) | {"entry_count": count} for pair, count in about.counts.items()]
    return _named(about) | {"dictionaries": own}


def _named(about: About) -> dict[str, Any]:
    return {"glossary_id": about.id, "name": about.name, "creation_time": about.created}


def _as_tsv(entries: Entries) -> str:
    return "\n".join(f"{source}\t{target}" for source, target in entries.items())
