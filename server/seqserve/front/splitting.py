"""From an instance's fields to its pieces, each of which has passed the length gate."""

from bisect import bisect_left
from dataclasses import replace

import regex

from seqserve.contract.mention import Mention
from seqserve.front.instance import Instance, Piece
from seqserve.request.errors import InputTooLongError, RequestError, invalid
from seqserve.request.replies import Unreadable
from seqserve.request.schema import of_instance
from seqserve.text import unreadable
from seqserve.text.gate import ModelInput
from seqserve.text.prompt import Fields
from seqserve.text.tokenizer import Span
from seqserve.translation.pieces import Splitter, trimmed
from seqserve.translation.protect import JOINER, Kind
from seqserve.translation.sentence import Sentence, prepare, widened

_HIDDEN = regex.compile(r"[\ue000-\ue003]+")
_UNREAD = str.maketrans("", "", Kind.MARK + JOINER)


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
        has_markup = handling.text_format != "plain"
        if handling.split == "off" and has_markup:
            spans = _splitter(one).lines()
        elif handling.split == "off":
            spans = [span for span in [trimmed(document.view, 0, len(document.view))] if span]
        else:
            spans = (
                list(_splitter(one).sentences())
                if handling.split == "sentences"
                else _splitter(one).chunks()
            )
        if has_markup:
            spans = [widened(span, document.view, document.overlay) for span in spans]
        one.pieces = [_piece(one, span) for span in spans]
    one.unreadable = _unreadable(one)
    if one.target is not None:
        _admit_target(one, one.target)
    if one.unreadable and handling.unreadable == "reject":
        raise unreadable.refusal(one.index, one.unreadable)
    return len(one.pieces) + (split(one.attributes) if one.attributes else 0)


def _piece(one: Instance, span: Span) -> Piece:
    """A model translates best from the text's own words, and often knows a term already."""
    sentence = sentence_at(one, span)
    steered = Piece(model_input(one, sentence), sentence)
    if not sentence.terms or one.target is not None:
        return steered
    try:
        read = model_input(one, unsteered := sentence_at(one, span, steers=False))
    except InputTooLongError:
        return steered
    if read.truncated or one.plan.gate.tokenizer.unknown in read.ids:
        return steered
    return Piece(read, sentence, unsteered=unsteered)


def sentence_at(one: Instance, span: Span, attempt: int = 0, steers: bool = True) -> Sentence:
    """A later `attempt` has another form of stand-in."""
    document = one.document
    assert document is not None
    form = one.plan.translator.forms[attempt] if one.plan.has_stand_ins else None
    return prepare(document.text, document.view, *span, form, not attempt, document.overlay, steers)


def model_input(one: Instance, sentence: Sentence) -> ModelInput:
    return one.plan.gate.admit(one.index, *fields_of(one, sentence))


def _splitter(one: Instance) -> Splitter:
    assert one.document is not None
    gate, source = one.plan.gate, one.plan.task.source

    smallest, _ = fields_of(one, Sentence("a", 0, 1, "a"))
    return Splitter(
        one.document.view,
        source.language if source else "en",
        lambda part: len(
            gate.tokenizer.encode_plain(_HIDDEN.sub("X1", part.translate(_UNREAD))).ids
        ),
        gate.limit - len(gate.admit(one.index, smallest, []).ids) + 1,
        lambda span: len(gate.encode(*fields_of(one, sentence_at(one, span))).ids) - gate.limit,
    )


def fields_of(one: Instance, sentence: Sentence) -> tuple[Fields, list[Mention]]:
    """The instance, as if it had only this sentence."""
    if not one.document:
        return one.fields, one.mentions if one.plan.gate.rules.writes_entities else []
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
            read = document.plain if document and name == document.name else text
            read = read if one.plan.handling.text_format != "plain" else text
            found += one.plan.alphabet.find(name, read, gate.special_tokens, has_unknown)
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
