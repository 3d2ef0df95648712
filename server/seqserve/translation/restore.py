"""Translates one sentence so that its placeholders, tags and terms all come back.

Usually that takes one pass of the model. If the answer lacks a term, the sentence runs again with
the terms written in. If it lacks a placeholder, it runs again with other formats of placeholder,
and at last in fragments between the protected spans, where nothing can be lost.
"""

import asyncio
from typing import NamedTuple

from seqserve.concurrency import gather_or_cancel
from seqserve.port.port import Port
from seqserve.port.segment import Answer, join_answers
from seqserve.request.errors import InputTooLongError
from seqserve.translation.align.alignment import AnswerAttention
from seqserve.translation.align.attention import answer_token_spans, source_token_spans
from seqserve.translation.align.projection import AlignedText, project
from seqserve.translation.glossary.enforcement import has_terms_already
from seqserve.translation.letters import restore_letters
from seqserve.translation.segment.sentence import Sentence, gaps_between
from seqserve.translation.split import SentenceSegment

MAX_FORMATS_TRIED = 3
# A sentence with more edits or tokens than these is aligned on a thread.
MAX_INLINE_EDITS, MAX_INLINE_TOKENS = 30, 200


class SentenceTranslation(NamedTuple):
    """The outcome for one sentence."""

    answers: list[Answer]  # in the user's form, one for each candidate
    sentence: Sentence  # as the model was given it
    draft: Answer  # what the model first wrote for that, with placeholders still in it


async def translate_sentence(port: Port, segment: SentenceSegment) -> SentenceTranslation:
    """Run a segment, and again as often as it takes. Raises RequestError."""
    drafts = await _generate(port, segment)
    if segment.with_terms:
        if answers := await _restore_if_terms_are_there(port, segment, drafts):
            return SentenceTranslation(answers, segment.sentence, drafts[0])
        segment = segment.segmenter.segment_for(segment.with_terms)
        drafts = await _generate(port, segment)
    answers = await _restore_or_retry(port, segment, drafts)
    return SentenceTranslation(answers, segment.sentence, drafts[0])


async def _generate(port: Port, segment: SentenceSegment) -> list[Answer]:
    """Return the model's drafts, with any letters that it could not write."""
    language = segment.segmenter.plan.task.target
    drafts = await port.generate(segment)
    return [await restore_letters(port, segment, draft, language) for draft in drafts]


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
) -> list[Answer]:
    """Return an answer for each candidate, from the first attempt in which it can be restored."""
    segmenter, sentence = segment.segmenter, segment.sentence
    candidates = range(len(drafts))
    restored: dict[int, Answer] = {}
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
        if len(restored) == len(candidates):
            return [restored[candidate] for candidate in candidates]
    in_fragments = await _translate_in_fragments(port, segment, len(candidates))
    return [restored.get(candidate, in_fragments[candidate]) for candidate in candidates]


async def _translate_in_fragments(
    port: Port, segment: SentenceSegment, candidates: int
) -> list[Answer]:
    """Translate the words between the sentence's protected spans and tags, each run by itself."""
    segmenter, sentence = segment.segmenter, segment.sentence

    async def translate_fragment(span: tuple[int, int]) -> list[Answer]:
        fragment = segmenter.segment_for(segmenter.sentence_at(span))
        answers = []
        for draft in await _generate(port, fragment):
            # The model takes a fragment for a sentence, and gives it a full stop.
            draft = draft._replace(text=draft.text.rstrip("."))
            answers.append(await _restore(port, fragment, draft) or draft._replace(text=""))
        return answers

    spans = list(sentence.fragments())
    by_fragment = await gather_or_cancel(map(translate_fragment, spans))
    gap_spans = gaps_between(spans, sentence.start, sentence.end)
    gaps = [sentence.between_fragments(start, end) for start, end in gap_spans]
    return [
        join_answers(gaps, [answers[candidate] for answers in by_fragment])
        for candidate in range(candidates)
    ]


async def _restore(
    port: Port, segment: SentenceSegment, draft: Answer, needs_terms: bool = False
) -> Answer | None:
    """Return a draft in the user's form, or None if it has lost something.

    With `needs_terms`, a missing term counts as lost, where it is otherwise put in.
    """
    sentence, language = segment.sentence, segment.segmenter.plan.task.target_code
    if segment.heads is None:  # nothing needs aligning
        text = sentence.restore(draft.text, language)
        return None if text is None else Answer(text, draft.output)
    attention = await _attention_of(port, segment, draft)

    def align() -> AlignedText | None:
        if needs_terms and not has_terms_already(sentence, draft.text, attention):
            return None
        return project(sentence, draft.text, attention, language)

    edits = len(sentence.edits) + len(sentence.terms)
    is_slow = edits > MAX_INLINE_EDITS or len(segment.input.ids) > MAX_INLINE_TOKENS
    aligned = await asyncio.to_thread(align) if is_slow else align()
    return Answer(aligned.text, draft.output, aligned.links) if aligned else None


async def _attention_of(port: Port, segment: SentenceSegment, draft: Answer) -> AnswerAttention:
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
