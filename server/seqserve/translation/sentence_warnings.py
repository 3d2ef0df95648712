"""The warnings that a sentence's translation gets."""

from seqserve.request.replies import Warning_
from seqserve.translation.checks import find_problems
from seqserve.translation.glossary.enforcement import missing_terms
from seqserve.translation.restore import SentenceTranslation
from seqserve.translation.split import SentenceSegment

_TERM_MISSING = "The translation lacks the glossary's term for this."


def warnings_for(segment: SentenceSegment, translation: SentenceTranslation) -> list[Warning_]:
    """Return the warnings for the first candidate: the model's errors, and then missing terms."""
    (answer, *_), sentence, draft = translation
    plan, parsed = segment.segmenter.plan, segment.segmenter.parsed
    # Of a context and a question that go to the model together, neither is the answer's source.
    has_source = not plan.is_verbatim or parsed.field_name == "text"
    warnings = []
    if plan.task.translates and has_source and answer.output.finish_reason == "stop":
        if answer.output is draft.output:  # the model's own words are compared, if they were used
            source, written = sentence.model_text, draft.text
        else:
            source, written = sentence.source_text, answer.text
        problems = find_problems(source, written, plan.task.source_code, plan.task.target_code)
        warnings = [segment.warning(code, message) for code, message in problems]
    for term in missing_terms(sentence, answer.text):
        warnings.append(
            Warning_(code="term_missing", message=_TERM_MISSING, start=term.start, end=term.end)
        )
    return warnings
