"""From what a model wrote for a sentence to its translation, with its terms, tags and links."""

from typing import NamedTuple

import numpy as np

from seqserve.text.offsets import Span
from seqserve.translation import tags
from seqserve.translation.alignment import Alignment, Attention, Link, best_run
from seqserve.translation.glossary import occurrences
from seqserve.translation.overlay import Edit, applied, shifted
from seqserve.translation.sentence import Sentence

Sure = list[tuple[Span, Span | None]]
WEAKEST = -0.25  # gain at which a term replaces a word. Below it, the model left the term out.


class Placed(NamedTuple):
    text: str
    links: list[Link]  # from the text as it was sent, to this text


def place(
    sentence: Sentence, answer: str, attention: Attention, language: str | None
) -> Placed | None:
    """None if a stand-in was lost, or if the markup would not read as it did."""
    if (sure := _sure(sentence, answer)) is None:
        return None
    alignment = Alignment(sentence.text, answer, attention, sure)
    if edits := _missing_terms(sentence, answer, alignment, sure):
        answer = applied(answer, edits)
        moved = [span and _moved(edits, span) for span in attention.target]
        if (sure := _sure(sentence, answer)) is None:
            return None
        alignment = Alignment(sentence.text, answer, attention._replace(target=moved), sure)
    if answer == sentence.text and not sentence.terms:  # then each word is its own translation
        edits = [*sentence.undoing]
        links = [Link(*span, *span) for span in alignment.source if answer[span[0]].isalnum()]
        text = sentence.kept(sentence.start, sentence.end)
    else:
        units = [sentence.to_source(span) for span in alignment.source]
        marks = (
            tags.place(sentence.marks, alignment, units, sentence.source) if sentence.marks else []
        )
        edits = sentence.edits_back(answer, language, marks) or []
        text, links = applied(answer, edits), alignment.links()
    if sentence.marks and not sentence.overlay.is_alike(sentence.sent, text):
        return None
    found = (Link(*sentence.to_source(one[:2]), *_moved(edits, one[2:])) for one in links)
    return Placed(text, list(dict.fromkeys(found)))


def place_unaided(
    sentence: Sentence, answer: str, attention: Attention, language: str | None
) -> Placed | None:
    """None also unless the model wrote each term's translation by itself, and for that term."""
    sure = _sure(sentence, answer)
    if sure is None or not all(written for _, written in sure):
        return None
    apart = [(read, None) for read, _ in sure]
    alignment = Alignment(sentence.text, answer, attention, apart)
    for read, written in sure[len(sentence.held) :]:
        assert written is not None
        unit = alignment.source.index(read)
        is_within = [written[0] < end and start < written[1] for start, end in alignment.target]
        if alignment.gains(unit, unit + 1)[is_within].max(initial=-1) <= WEAKEST:
            return None
    return place(sentence, answer, attention, language)


def lacking_terms(sentence: Sentence, answer: str) -> list[Edit]:
    """Of a finished answer."""
    forms = ((term, sentence.overlay.escaped(term.text, term.start)) for term in sentence.terms)
    text = answer.casefold().replace("’", "'")
    return [term for term, form in forms if form.casefold().replace("’", "'") not in text]


def _moved(edits: list[Edit], span: tuple[int, ...]) -> Span:
    return shifted(edits, span[0]), shifted(edits, span[1], is_end=True)


def _sure(sentence: Sentence, answer: str) -> Sure | None:
    """The stand-ins and then the terms, each where the model read it and where it wrote it."""
    if (places := sentence.find_stand_ins(answer)) is None:
        return None
    taken = list(places)
    written: dict[Edit, Span | None] = {}
    for term in sorted(sentence.terms, key=lambda term: -len(term.text)):
        free = (
            (start, end)
            for start, end in occurrences(term.text, answer)
            if all(end <= first or last <= start for first, last in taken)
        )
        written[term] = span = next(free, None)
        taken += [span] if span else []
    read = [*map(sentence.read_as, sentence.held), *map(sentence.read_as, sentence.terms)]
    return list(zip(read, [*places, *map(written.get, sentence.terms)], strict=True))


def _missing_terms(sentence: Sentence, answer: str, alignment: Alignment, sure: Sure) -> list[Edit]:
    """A term takes the place of the words that the model wrote for it."""
    edits, is_free, target = [], alignment.is_target_word & ~alignment.is_sure, alignment.target
    for term, (read, written) in zip(sentence.terms, sure[len(sentence.held) :], strict=True):
        if written:
            continue
        unit = alignment.source.index(read)
        gains = np.where(alignment.is_target_word, alignment.gains(unit, unit + 1), -0.05)
        gain, first, end = best_run(np.where(is_free | _is_hyphen(answer, target), gains, -np.inf))
        if gain > WEAKEST and is_free[first]:
            is_free[first:end] = False
            start, stop = target[first][0], target[end - 1][1]
            is_capital = start == 0 and answer[0].isupper() and term.text.islower()
            edits.append(Edit(start, stop, term.text.capitalize() if is_capital else term.text))
        else:
            cut = alignment.cut(unit, 0, len(target))
            at = target[cut - 1][1] if cut else 0
            edits.append(Edit(at, at, f" {term.text}" if cut else f"{term.text} "))
    return _apart(sorted(edits))


def _is_hyphen(answer: str, units: list[Span]) -> np.ndarray:
    return np.array([answer[start:end] == "-" for start, end in units], bool)


def _apart(edits: list[Edit]) -> list[Edit]:
    """One that falls inside another goes after it."""
    found, at = [], 0
    for start, end, text in edits:
        found.append(Edit(max(start, at), at := max(end, at), text))
    return found
