"""From an instance's fields to its pieces, each of which has passed the length gate."""

from bisect import bisect_left
from dataclasses import replace

import regex

from seqserve.contract.mention import Mention
from seqserve.front.instance import Document, Instance, Piece
from seqserve.request.errors import RequestError, invalid
from seqserve.request.replies import Unreadable
from seqserve.request.schema import of_instance
from seqserve.text import unreadable
from seqserve.text.gate import ModelInput
from seqserve.text.prompt import Fields
from seqserve.text.tokenizer import Span
from seqserve.translation.layout import view_of
from seqserve.translation.pieces import Splitter, trimmed
from seqserve.translation.protect import PATTERN_SECONDS, find_protected
from seqserve.translation.sentence import Sentence, prepare

_HIDDEN = regex.compile(r"[\ue000-\ue003]+")


def lay_out(one: Instance) -> None:
    """Gives it a document, unless it goes to the model as it is. Raises RequestError."""
    plan, handling = one.plan, one.plan.handling
    if handling.entities_only or not (
        handling.split != "off" or handling.protect or plan.task.added
    ):
        return
    name = next(n for n in ("text", "context", "question") if one.fields.get(n, "").strip())
    text, start = one.fields[name], len(plan.task.typed)
    body = " " * start + text[start:]
    try:
        protected = (
            find_protected(body, plan.alphabet.is_lost, plan.patterns) if handling.protect else []
        )
    except TimeoutError:
        problem = f"has one that takes over {PATTERN_SECONDS:g} s on this text. Simplify it"
        raise of_instance(one.index, invalid("parameters.protect_patterns", problem)) from None
    line_breaks = handling.line_breaks if handling.split == "sentences" else None
    one.document = Document(
        name, text, start, protected, view_of(text, protected, line_breaks, start)
    )


def count_sentences(one: Instance) -> int:
    """The fewest pieces that it can have."""
    return (
        len(_splitter(one).whole_sentences())
        if one.document and one.plan.handling.split == "sentences"
        else 1
    )


def split(one: Instance, may_stop_counting: bool = False) -> int:
    """Gives it its pieces, and returns how many. Raises RequestError."""
    gate, handling = one.plan.gate, one.plan.handling
    if handling.entities_only:
        if one.target is not None:
            raise of_instance(one.index, invalid("target", "cannot go with entities_only"))
        return 0
    if not (document := one.document):
        gate = replace(gate, may_stop_counting=True) if may_stop_counting else gate
        one.pieces = [Piece(gate.admit(one.index, one.fields, one.mentions))]
    else:
        spans: list[Span]
        if handling.split == "off":
            spans = [span for span in [trimmed(document.view, 0, len(document.view))] if span]
        else:
            spans = (
                list(_splitter(one).sentences())
                if handling.split == "sentences"
                else _splitter(one).chunks()
            )
        sentences = (sentence_at(one, span) for span in spans)
        one.pieces = [Piece(model_input(one, sentence), sentence) for sentence in sentences]
    one.unreadable = _unreadable(one)
    if one.target is not None:
        _admit_target(one, one.target)
    if one.unreadable and handling.unreadable == "reject":
        raise unreadable.refusal(one.index, one.unreadable)
    return len(one.pieces)


def sentence_at(one: Instance, span: Span, attempt: int = 0) -> Sentence:
    """A later `attempt` has another form of stand-in."""
    assert one.document is not None
    form = one.plan.translator.forms[attempt] if one.plan.handling.protect else None
    return prepare(one.document.text, one.document.view, *span, form, counts=not attempt)


def model_input(one: Instance, sentence: Sentence) -> ModelInput:
    return one.plan.gate.admit(one.index, *_part(one, sentence))


def _splitter(one: Instance) -> Splitter:
    assert one.document is not None
    gate, source = one.plan.gate, one.plan.task.source

    smallest, _ = _part(one, Sentence("a", 0, 1, "a"))
    return Splitter(
        one.document.view,
        source.language if source else "en",
        lambda part: len(gate.tokenizer.encode_plain(_HIDDEN.sub("X1", part)).ids),
        gate.limit - len(gate.admit(one.index, smallest, []).ids) + 1,
        lambda span: len(gate.encode(*_part(one, sentence_at(one, span))).ids) - gate.limit,
    )


def _part(one: Instance, sentence: Sentence) -> tuple[Fields, list[Mention]]:
    """The instance, as if it had only this sentence."""
    assert one.document is not None
    name, lead, rules = (
        one.document.name,
        one.plan.task.typed + one.plan.task.added,
        one.plan.gate.rules,
    )
    fields = one.fields | {name: lead + sentence.text}
    if not rules.writes_entities or rules.utterance(one.fields) != name:
        return fields, one.mentions if rules.writes_entities else []
    first, last = (
        bisect_left(one.mentions, at, key=lambda m: m.start)
        for at in (sentence.start, sentence.end)
    )
    within = (m for m in one.mentions[first:last] if m.end <= sentence.end)
    return fields, [
        replace(
            m,
            start=len(lead) + sentence.to_model(m.start),
            end=len(lead) + sentence.to_model(m.end, True),
        )
        for m in within
    ]


def _unreadable(one: Instance) -> list[Unreadable]:
    """What is protected is not lost. But a text with more of it than not was not translated."""
    gate, document = one.plan.gate, one.document
    has_unknown = any(gate.tokenizer.unknown in piece.input.ids for piece in one.pieces)
    is_protected = bool(document and one.plan.handling.protect)
    found = []
    for name, text in one.fields.items():
        if not (document and is_protected and name == document.name):
            found += one.plan.alphabet.find(name, text, gate.special_tokens, has_unknown)
            continue
        spans = [span[:2] for span in document.protected if span.is_unreadable]
        for line in regex.finditer(r"[^\n]+", document.view) if spans else ():
            own = spans[bisect_left(spans, (line.start(),)) : bisect_left(spans, (line.end(),))]
            lost = sum(character.isalpha() for start, end in own for character in text[start:end])
            if lost > 2 * sum(map(str.isalpha, line[0])):
                found += unreadable.stretches(name, text, own)
    return found


def _admit_target(one: Instance, text: str) -> None:
    tokenizer, special_tokens = one.plan.gate.tokenizer, one.plan.gate.special_tokens
    try:
        one.given = one.plan.answer_planner.target(text, special_tokens)
    except RequestError as error:
        raise of_instance(one.index, error) from None
    has_unknown = tokenizer.unknown in tokenizer.encode_answer(text, special_tokens)
    one.unreadable += one.plan.alphabet.find("target", text, special_tokens, has_unknown)
