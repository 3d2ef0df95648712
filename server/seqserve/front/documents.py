"""Lays an instance out as a document: its markup, its protected spans and its terms."""

from bisect import bisect_left, bisect_right
from dataclasses import replace

from seqserve.front.instance import Document, Instance
from seqserve.front.planning.plan import Plan
from seqserve.request.errors import InvalidRequestError, invalid
from seqserve.request.schema import of_instance
from seqserve.translation import markup
from seqserve.translation.layout import view_of
from seqserve.translation.markup import Markup, MarkupError, Tags
from seqserve.translation.overlay import Edit, Overlay, within
from seqserve.translation.protect import (
    JOINER,
    PATTERN_SECONDS,
    Kind,
    Protected,
    beside,
    find_protected,
)


def lay_out(one: Instance) -> None:
    """Gives it a document, unless it goes to the model as it is. Raises RequestError."""
    plan, handling = one.plan, one.plan.handling
    is_whole = handling.split == "off" and not (plan.has_stand_ins or plan.task.added)
    if handling.entities_only or is_whole:
        return
    name = next(n for n in ("text", "context", "question") if one.fields.get(n, "").strip())
    text, start = one.fields[name], len(plan.task.typed)
    if handling.text_format == "plain":
        found = Markup(" " * start + text[start:], [], Overlay(), reflows=False)
    else:
        found = _read_markup(one, text, start)
    one.document = _document(one, name, found)
    if found.attributes:
        one.attributes = replace(one, pieces=[], document=_document(one, name, found.attributes))


def _read_markup(one: Instance, text: str, start: int) -> Markup:
    handling = one.plan.handling
    names = handling.ignore_tags, handling.splitting_tags, handling.non_splitting_tags
    try:
        return markup.read(text, handling.text_format, Tags(*(own or () for own in names)), start)
    except MarkupError as error:
        raise InvalidRequestError.about(
            one.index,
            f"cannot be read as {handling.text_format}, at {error}.",
            [{"field": "text", "line": error.line}],
        ) from None


def _document(one: Instance, name: str, found: Markup) -> Document:
    plan, handling, start = one.plan, one.plan.handling, len(one.plan.task.typed)
    plain = found.plain if handling.line_breaks == "keep" else found.flowed()
    try:
        spans = _find_protected(plan, plain) if handling.protect else []
    except TimeoutError:
        problem = f"has one that takes over {PATTERN_SECONDS:g} s on this text. Simplify it"
        raise of_instance(one.index, invalid("parameters.protect_patterns", problem)) from None
    terms = _find_terms(one, plain, spans, found.structure)
    spans = _take_terms(one, plain, terms, spans, found.overlay) if terms else spans
    has_markup = handling.text_format != "plain"
    protected = beside(found.structure, spans, plain) if has_markup else spans
    line_breaks = handling.line_breaks if handling.split == "sentences" or has_markup else None
    view = view_of(plain, protected, line_breaks, start)
    return Document(name, one.fields[name], start, protected, view, found.overlay, plain, terms)


def _find_protected(plan: Plan, plain: str) -> list[Protected]:
    """In markup, `&lt;b&gt;` is a tag and `a&#64;b.org` an address, once their padding is gone."""
    if plan.handling.text_format == "plain" or JOINER not in plain:
        return find_protected(plain, plan.alphabet.is_lost, plan.patterns)
    places = [*(at for at, character in enumerate(plain) if character != JOINER), len(plain)]
    found = find_protected(plain.replace(JOINER, ""), plan.alphabet.is_lost, plan.patterns)
    return [span._replace(start=places[span.start], end=places[span.end]) for span in found]


def _find_terms(
    one: Instance, plain: str, spans: list[Protected], structure: list[Protected]
) -> list[Edit]:
    """A term is not looked for inside an address, a placeholder or code."""
    plan, task = one.plan, one.plan.task
    terms = plan.glossary.between(task.source, task.target) if plan.glossary else None
    if terms is None:
        if plan.glossary and "glossary" in plan.asked:
            problem = "has no column for the source language, or none for the target"
            raise of_instance(one.index, invalid("parameters.glossary", problem))
        return []
    words = [span for span in structure if span.kind is not Kind.MARK]
    return [
        term
        for term in terms.find(plain, task.source and task.source.language)
        if not _touching(words, term)
        and all(term.start <= own.start and own.end <= term.end for own in _touching(spans, term))
    ]


def _take_terms(
    one: Instance, plain: str, terms: list[Edit], spans: list[Protected], overlay: Overlay
) -> list[Protected]:
    """The model reads a term's translation in its place, and so can fit the sentence to it.

    It reads a stand-in for one that is left alone, that it cannot spell, or that is all there is.
    """
    plan, size = one.plan, len(plain.strip())
    inside = {span for term in terms for span in _touching(spans, term)}
    spans = [span for span in spans if span not in inside]
    for term in terms:
        own = plain[term.start : term.end]
        is_held = (
            getattr(plan.glossary, "are_held", False)
            or term.text == own
            or len(own) == size
            or any(map(plan.alphabet.is_lost, term.text))
            or not all(map(plan.alphabet.can_write, "".join(term.text.split())))
        )
        if is_held and "\n" not in own and not within(overlay.marks, term.start, term.end):
            spans.append(Protected(term.start, term.end))
            if term.text != own:
                overlay.patches.append(term._replace(text=overlay.escaped(term.text, term.start)))
        else:
            overlay.terms.append(
                term._replace(text=" ".join(term.text.replace(JOINER, "").split()))
            )
    return sorted(spans)


def _touching(spans: list[Protected], term: Edit) -> list[Protected]:
    first = bisect_right(spans, term.start, key=lambda span: span.end)
    return spans[first : bisect_left(spans, term.end, key=lambda span: span.start)]
