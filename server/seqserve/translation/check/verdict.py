"""Judges one attempt at a sentence: what is wrong with it, and how it ranks against another."""

from typing import NamedTuple

from seqserve.request.replies import Warning_
from seqserve.translation.check.coverage import measure_coverage
from seqserve.translation.check.rules import find_problems
from seqserve.translation.glossary.enforcement import missing_terms
from seqserve.translation.markup.builder import MARKUP_KEPT
from seqserve.translation.restore import Draft, SentenceTranslation, attention_of
from seqserve.translation.split import SentenceSegment

_LOST = "This part of the text has no counterpart in the translation."
_INVENTED = "Part of the translation has no counterpart in the text."
_TERM_MISSING = "The translation lacks the glossary's term for this."
# The share of a sentence that each problem is taken to spoil, beside the words that are lost. An
# answer that is still the source ranks above one that has nothing to do with it.
_COSTS = {"untranslated": 0.5, "wrong_language": 0.3, "repeats": 0.3, "numbers_differ": 0.1}
_INVENTION_COST = 0.2


class Verdict(NamedTuple):
    """The outcome of the check. An attempt with no warnings is sound."""

    warnings: list[Warning_]
    words: float  # of the source, or 0 if its coverage was not measured
    good_words: float

    @property
    def score(self) -> float:
        """About the share of the source that was translated."""
        return self.good_words / self.words if self.words else 0.0


async def judge(segment: SentenceSegment, translation: SentenceTranslation) -> Verdict:
    """Return the verdict on a translation's first candidate."""
    segmenter, answer = segment.segmenter, translation.answers[0]
    task, typical = segmenter.plan.task, segmenter.typical_coverage
    # Of a context and a question that go to the model together, neither is the answer's source.
    has_source = not segmenter.plan.is_verbatim or segmenter.parsed.field_name == "text"
    if not task.translates or not has_source:
        return Verdict([], 0, 0)
    if len(translation.drafts) == 1:  # the model's own words are compared
        (draft,) = translation.drafts
        source, written = draft.segment.sentence.model_text, draft.answer.text
    else:
        source, written = segment.sentence.source_text, answer.text
    problems = list(
        find_problems(source, written, task.source_code, task.target_code, bool(typical))
    )
    if answer.output.finish_reason == "length":  # what a cut answer lacks, `cut` already says
        problems = [problem for problem in problems if problem[0] == "repeats" and typical]
        return Verdict([segment.warning(*problem) for problem in problems], 1, 0)
    parts = [await _judge_draft(draft, typical) for draft in translation.drafts if typical]
    words, good_words = 0.0, 0.0
    warnings = [
        Warning_(code="markup_kept", message=MARKUP_KEPT, start=start, end=end)
        for start, end in translation.kept
    ]
    for part in parts:
        words, good_words = words + part.words, good_words + part.good_words
        warnings += part.warnings
    good_words -= words * sum(_COSTS.get(code, 0) for code, _ in problems)
    return Verdict(
        warnings + [segment.warning(*problem) for problem in problems], words, good_words
    )


def term_warnings(translation: SentenceTranslation) -> list[Warning_]:
    """Return a warning for each term of the glossary that the first candidate lacks."""
    return [
        Warning_(code="term_missing", message=_TERM_MISSING, start=term.start, end=term.end)
        for draft in translation.drafts
        for term in missing_terms(draft.segment.sentence, translation.answers[0].text)
    ]


async def _judge_draft(draft: Draft, typical: float) -> Verdict:
    segment, sentence = draft.segment, draft.segment.sentence
    attention = await attention_of(segment.segmenter.port, segment, draft.answer)
    placeholders = [sentence.model_span(placeholder) for placeholder in sentence.placeholders]
    coverage = measure_coverage(sentence.model_text, draft.answer.text, attention, placeholders)
    words, good_words = float(coverage.sizes.sum()), coverage.covered_words(typical)
    warnings = [
        Warning_(code="incomplete", message=_LOST, start=start, end=end)
        for start, end in map(sentence.to_source, sorted(coverage.lost_spans(typical)))
    ]
    if coverage.has_invention(typical):
        good_words -= _INVENTION_COST * words
        warnings = warnings or [segment.warning("incomplete", _INVENTED)]
    return Verdict(warnings, words, good_words)
