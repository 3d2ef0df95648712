"""Turns a person's translation into what the model should write for each sentence, for training.

The translation is parsed as its source was. Its placeholders then take the names that the source's
have, so the model learns to write `X1` where the person wrote `{name}`.
"""

from seqserve.request.errors import invalid
from seqserve.translation.segment.edits import Edit, apply_edits
from seqserve.translation.segment.placeholders import Placeholder
from seqserve.translation.segment.sentence import Sentence


def as_model_answers(sources: list[Sentence], translations: list[Sentence]) -> list[str]:
    """Return each sentence's answer. Raises RequestError if the two do not pair up."""
    if len(sources) != len(translations) or not sources:
        raise invalid("its translation", "does not have one sentence for each of the source's")
    return list(map(_as_model_answer, sources, translations))


def _as_model_answer(source: Sentence, translation: Sentence) -> str:
    unused = list(source.placeholders)
    edits = []
    for placeholder in translation.placeholders:
        written = _written(translation, placeholder)
        counterpart = next((other for other in unused if _written(source, other) == written), None)
        if counterpart:
            unused.remove(counterpart)
        start, end = translation.model_span(placeholder)
        edits.append(Edit(start, end, counterpart.text if counterpart else written))
    if unused:
        raise invalid("its translation", "lacks a placeholder of the source's")
    return apply_edits(translation.model_text, edits)


def _written(sentence: Sentence, placeholder: Placeholder) -> str:
    return sentence.document.source[placeholder.start : placeholder.end]
