"""Translates a sentence, and tries a doubtful translation again: with beams, and then in pieces.

The first attempt that passes the check is kept, or else the one that it likes best. Each attempt
depends only on the sentence, so the result is the same alone, in a batch and after a crash.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import regex

from seqserve.concurrency import gather_or_cancel
from seqserve.port.port import Port
from seqserve.port.segment import Answer, join_answers
from seqserve.request.errors import InputTooLongError
from seqserve.request.replies import Warning_
from seqserve.text.offsets import Span
from seqserve.translation.check.coverage import FEW_WORDS
from seqserve.translation.check.verdict import Verdict, judge, term_warnings
from seqserve.translation.languages.words import FUNCTION_WORD, frequency
from seqserve.translation.restore import translate_sentence
from seqserve.translation.segment.normalize import include_edge_tags
from seqserve.translation.segment.sentence import gaps_between
from seqserve.translation.segment.splitter import trim
from seqserve.translation.split import SentenceSegment

MAX_DEPTH = 2  # how often a piece may be cut again
MIN_PIECE_WORDS = 3  # where no sentence ends
MIN_WORDS_TO_CUT_ANYWHERE = 14
# The places to cut at, from the best: a sentence's end, a clause's, and any space.
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']*(?=\s+\W*[\p{Lu}\p{Lo}])")
_CLAUSE_END = regex.compile(r"[,;:][\p{Pf}\"']*(?=\s)|\s[-–—](?=\s)|[，；：]")
_SPACE = regex.compile(r"(?<=\S)(?=\s)")
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|\w+")
_SOURCE_KEPT = "The model gave no translation of this, so it is left as it was."
_ALWAYS_CAPITAL = ("I", "I'm", "Ihnen", "Ihr", "Ihre", "Sie")
_FINAL_MARK = regex.compile(r"(?r)\s*[.,;:]?\Z")


class Attempt(NamedTuple):
    """One translation of a sentence."""

    answers: list[Answer]
    verdict: Verdict
    term_warnings: list[Warning_]


async def translate_checked(port: Port, segment: SentenceSegment, depth: int = 0) -> Attempt:
    """Return the best attempt at a segment. Raises RequestError."""
    attempts = [await _attempt(port, segment)]
    segmenter, sentence = segment.segmenter, segment.sentence
    if not attempts[0].verdict.warnings or not segmenter.typical_coverage or not port.beams:
        return attempts[0]  # samples and lists of candidates are only checked
    beams = min(2 * port.beams, segmenter.max_beams)  # more would mend little that pieces do not
    if beams > port.beams:
        with_beams = replace(segmenter, beams=beams).first_try((sentence.start, sentence.end))
        attempts.append(await _attempt(port, with_beams))
    # Pieces read less well than a whole, so a doubt about a number is not worth them.
    has_lost_words = all(
        any(warning["code"] != "numbers_differ" for warning in attempt.verdict.warnings)
        for attempt in attempts
    )
    if has_lost_words and depth < MAX_DEPTH and (spans := _pieces(segment)):
        attempts += await _in_pieces(port, segment, spans, depth)
    best = max(attempts, key=lambda attempt: (not attempt.verdict.warnings, attempt.verdict.score))
    if best.verdict.good_words <= 0 and best.verdict.words >= FEW_WORDS:
        return _source_kept(segment, best)
    return best


def _source_kept(segment: SentenceSegment, invented: Attempt) -> Attempt:
    """The caller's own words are of more use than an answer that has nothing to do with them."""
    sentence, words = segment.sentence, invented.verdict.words
    text = sentence.document.copied(sentence.start, sentence.end)
    output = replace(invented.answers[0].output, finish_reason="stop")
    warning = segment.warning("untranslated", _SOURCE_KEPT)
    return Attempt([Answer(text, output)], Verdict([warning], words, words / 10), [])


async def _attempt(port: Port, segment: SentenceSegment) -> Attempt:
    translation = await translate_sentence(port, segment)
    verdict = await judge(segment, translation)
    return Attempt(translation.answers, verdict, term_warnings(translation))


async def _in_pieces(
    port: Port, segment: SentenceSegment, spans: list[Span], depth: int
) -> list[Attempt]:
    """Return the attempt that is made of these pieces, or none if it would break the markup."""
    sentence = segment.sentence
    try:
        pieces = [segment.segmenter.first_try(span) for span in spans]
    except InputTooLongError:
        return []
    attempts = await gather_or_cancel(translate_checked(port, piece, depth + 1) for piece in pieces)
    answers = [attempt.answers[0] for attempt in attempts]
    for index, piece in enumerate(pieces):
        if piece.sentence.end < sentence.end:
            answers[index] = _with_ending_of(piece.sentence.source_text, answers[index])
        before = sentence.document.masked[sentence.start : piece.sentence.start + 2]
        if index and not _SENTENCE_END.search(before[-8:]):
            answers[index] = _without_capital(
                answers[index], segment.segmenter.plan.task.target_code
            )
    gap_spans = gaps_between(spans, sentence.start, sentence.end)
    joined = join_answers([sentence.between_fragments(*gap) for gap in gap_spans], answers)
    if not sentence.document.overlay.has_same_markup(sentence.source_text, joined.text):
        return []
    verdicts = [attempt.verdict for attempt in attempts]
    verdict = Verdict(
        warnings=[warning for verdict in verdicts for warning in verdict.warnings],
        words=sum(verdict.words for verdict in verdicts),
        good_words=sum(verdict.good_words for verdict in verdicts),
    )
    terms = [warning for attempt in attempts for warning in attempt.term_warnings]
    return [Attempt([joined], verdict, terms)]


def _with_ending_of(source: str, answer: Answer) -> Answer:
    """The model takes a piece for a sentence, and may end it with a full stop for its comma."""
    ending, written = _FINAL_MARK.search(source), _FINAL_MARK.search(answer.text)
    if ending[0].strip() == written[0].strip():
        return answer
    return answer._replace(text=answer.text[: written.start()] + ending[0])


def _without_capital(answer: Answer, language: str | None) -> Answer:
    """It may also begin a piece with a capital, which a common word has for no other reason."""
    word = answer.text.partition(" ")[0]
    is_common = language and frequency(word, language) >= FUNCTION_WORD
    if is_common and word.istitle() and word not in _ALWAYS_CAPITAL:
        return answer._replace(text=word.lower() + answer.text[len(word) :])
    return answer


def _pieces(segment: SentenceSegment) -> list[Span]:
    """Return the sentence in halves, or else the words between its placeholders, or nothing."""
    sentence, language = segment.sentence, segment.segmenter.plan.task.source_code or "en"
    document, start, end = sentence.document, sentence.start, sentence.end
    masked = document.masked

    def badness(cut: int) -> float:
        """A cut is best near the middle, and where a phrase begins, as before "with the"."""
        before, after = masked[start:cut].split()[-1:], masked[cut:end].split()[:1]
        is_small = [frequency(word, language) >= FUNCTION_WORD for word in (*before, *after)]
        return abs(2 * cut - start - end) / (end - start) + (is_small != [False, True]) / 2

    def count_words(first: int, last: int) -> int:
        return len(_WORD.findall(masked, first, last))

    levels = [(_SENTENCE_END, 1), (_CLAUSE_END, MIN_PIECE_WORDS)]
    if count_words(start, end) >= MIN_WORDS_TO_CUT_ANYWHERE:
        levels.append((_SPACE, MIN_PIECE_WORDS))
    for pattern, min_words in levels:
        cuts = (match.end() for match in pattern.finditer(masked, start, end))
        for cut in sorted(cuts, key=badness):
            halves = [trim(masked, *span) for span in pairwise((start, cut, end))]
            is_in_term = any(term.start < cut < term.end for term in sentence.terms)
            if all(half and count_words(*half) >= min_words for half in halves) and not is_in_term:
                widened = (include_edge_tags(document, half) for half in halves if half)
                return [(max(start, first), min(end, last)) for first, last in widened]
    return list(sentence.fragments()) if sentence.placeholders else []
