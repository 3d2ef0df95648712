"""Translates one sentence so that its placeholders, tags and terms all come back.

Usually that takes one pass of the model. If the answer lacks a term, the sentence runs again with
the terms written in. If it lacks a placeholder, it runs again with other formats of placeholder,
and at last in fragments between the protected spans, where nothing can be lost.
"""

import asyncio
import re
from collections.abc import Sequence
from typing import NamedTuple

from seqserve.concurrency import gather_or_cancel
from seqserve.port.port import Port
from seqserve.port.segment import Answer, join_answers
from seqserve.request.errors import InputTooLongError
from seqserve.text.languages import tag_of
from seqserve.translation.align.alignment import AnswerAttention
from seqserve.translation.align.attention import answer_token_spans, source_token_spans
from seqserve.translation.align.projection import AlignedText, project
from seqserve.translation.check.amounts import restore_amounts
from seqserve.translation.glossary.enforcement import has_terms_already
from seqserve.translation.languages.detection import guess_language
from seqserve.translation.letters import UNKNOWN, restore_letters
from seqserve.translation.segment.sentence import gaps_between
from seqserve.translation.split import SentenceSegment

MAX_FORMATS_TRIED = 3
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
# A sentence with more edits or tokens than these is aligned on a thread.
MAX_INLINE_EDITS, MAX_INLINE_TOKENS = 30, 200


class Draft(NamedTuple):
    """What the model wrote for one input, with any placeholders still in it."""

    segment: SentenceSegment
    answer: Answer


class SentenceTranslation(NamedTuple):
    """The outcome for one sentence."""

    answers: list[Answer]  # in the user's form, one for each candidate
    drafts: list[Draft]  # that the first is made of: one, or one for each fragment
    kept: Sequence[tuple[int, int]] = ()  # the fragments that had no valid translation


async def translate_sentence(port: Port, segment: SentenceSegment) -> SentenceTranslation:
    """Run a segment, and again as often as it takes. Raises RequestError."""
    drafts = await _generate(port, segment)
    if segment.with_terms:
        if answers := await _restore_if_terms_are_there(port, segment, drafts):
            return SentenceTranslation(answers, [Draft(segment, drafts[0])])
        segment = segment.segmenter.segment_for(segment.with_terms)
        drafts = await _generate(port, segment)
    return await _restore_or_retry(port, segment, drafts)


async def _generate(port: Port, segment: SentenceSegment) -> list[Answer]:
    """Return the model's drafts, with the letters that it could not write, and true amounts."""
    plan, source = segment.segmenter.plan, segment.sentence.model_text
    drafts = []
    for draft in await port.generate(segment):
        text, target = draft.text, plan.task.target
        if port.detokenizer.marks_unknown and UNKNOWN in text and UNKNOWN not in source:
            language = target or tag_of(guess_language(text).language or "en")
            text = restore_letters(source, text, language, port.alphabet.can_write)
        if target and not segment.is_streamable and plan.options.protect:
            text = restore_amounts(source, text, plan.task.source_code or "en", target.code)
        if plan.has_markup:  # few formats can hold these, and the source's own are protected
            text = _CONTROL.sub("", text)
        drafts.append(draft._replace(text=text))
    return drafts


async def _restore_if_terms_are_there(
    port: Port, segment: SentenceSegment, drafts: list[Answer]
) -> list[Answer]:
    """Return the unconstrained translations if all have the required terms, and otherwise none."""
    answers = []
    for draft in drafts:
        answer = await _restore(port, segment, draft, needs_terms=True)
        if answer is None:
            return []
        answers.append(answer)
    return answers


async def _restore_or_retry(
    port: Port, segment: SentenceSegment, drafts: list[Answer]
) -> SentenceTranslation:
    """Return an answer for each candidate, from the first attempt in which it can be restored."""
    segmenter, sentence = segment.segmenter, segment.sentence
    candidates = range(len(drafts))
    restored: dict[int, Answer] = {}
    used: list[Draft] = []
    for attempt in range(MAX_FORMATS_TRIED if sentence.placeholders else 1):
        if attempt > 0:
            sentence = segmenter.sentence_at((sentence.start, sentence.end), attempt)
            try:
                segment = segmenter.segment_for(sentence)
            except InputTooLongError:  # this format takes more tokens
                continue
            drafts = await _generate(port, segment)
        for candidate, draft in enumerate(drafts):
            if candidate not in restored and (answer := await _restore(port, segment, draft)):
                restored[candidate] = answer
                if candidate == 0:
                    used = [Draft(segment, draft)]
        if len(restored) == len(candidates):
            return SentenceTranslation([restored[candidate] for candidate in candidates], used)
    in_fragments = await _translate_in_fragments(port, segment, len(candidates))
    answers = [restored.get(candidate, in_fragments.answers[candidate]) for candidate in candidates]
    return SentenceTranslation(answers, used) if used else in_fragments._replace(answers=answers)


async def _translate_in_fragments(
    port: Port, segment: SentenceSegment, candidates: int
) -> SentenceTranslation:
    """Translate the words between the sentence's protected spans and tags, each run by itself."""
    segmenter, sentence = segment.segmenter, segment.sentence

    kept: list[tuple[int, int]] = []

    async def translate_fragment(span: tuple[int, int]) -> SentenceTranslation:
        fragment = segmenter.segment_for(segmenter.sentence_at(span))
        answers, drafts = [], await _generate(port, fragment)
        for draft in drafts:
            # The model takes a fragment for a sentence, and gives it a full stop.
            draft = draft._replace(text=draft.text.rstrip("."))
            as_it_was = draft._replace(text=sentence.document.copied(*span))
            if restored := await _restore(port, fragment, draft):
                answers.append(restored)
            else:
                answers.append(as_it_was)
                kept.append(span)
        return SentenceTranslation(answers, [Draft(fragment, drafts[0])])

    spans = list(sentence.fragments())
    by_fragment = await gather_or_cancel(map(translate_fragment, spans))
    gap_spans = gaps_between(spans, sentence.start, sentence.end)
    gaps = [sentence.between_fragments(start, end) for start, end in gap_spans]
    joined = [
        join_answers(gaps, [fragment.answers[candidate] for fragment in by_fragment])
        for candidate in range(candidates)
    ]
    drafts = [fragment.drafts[0] for fragment in by_fragment]
    return SentenceTranslation(joined, drafts, sorted(set(kept)))


async def _restore(
    port: Port, segment: SentenceSegment, draft: Answer, needs_terms: bool = False
) -> Answer | None:
    """Return a draft in the user's form, or None if it has lost something.

    With `needs_terms`, a missing term counts as lost, where it is otherwise put in.
    """
    sentence, language = segment.sentence, segment.segmenter.plan.task.target_code
    if not segment.needs_alignment:
        text = sentence.restore(draft.text, language)
        overlay = sentence.document.overlay
        if text is None or not overlay.has_same_markup(sentence.source_text, text):
            return None
        return Answer(text, draft.output)
    attention = await attention_of(port, segment, draft)

    def align() -> AlignedText | None:
        if needs_terms and not has_terms_already(sentence, draft.text, attention):
            return None
        return project(sentence, draft.text, attention, language)

    edits = len(sentence.edits) + len(sentence.terms)
    is_slow = edits > MAX_INLINE_EDITS or len(segment.input.ids) > MAX_INLINE_TOKENS
    aligned = await asyncio.to_thread(align) if is_slow else align()
    return Answer(aligned.text, draft.output, aligned.links) if aligned else None


async def attention_of(port: Port, segment: SentenceSegment, draft: Answer) -> AnswerAttention:
    """Return the attention between a segment and the model's draft for it."""
    output = draft.output
    if not output.attention:
        # A stop string ended it before its job did, so the model reads it once more.
        (output,) = await port.score(segment, [output.tokens[:-1]])  # scoring adds an end token
    segmenter, sentence = segment.segmenter, segment.sentence
    fields, mentions = segmenter.fields_for(sentence)
    source = source_token_spans(
        port, fields, mentions, segmenter.parsed.field_name, len(sentence.model_text)
    )
    return AnswerAttention(source, answer_token_spans(port, draft), output.attention[0])
