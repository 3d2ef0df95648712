"""Translates through English, with two models and under one deadline.

Each sentence of the first pass goes on by itself, so the reply's offsets are still the source's. A
text with markup goes on whole, since one of its sentences may have half of a pair of tags. The
first pass writes a glossary's terms in the final language, and the second leaves them alone.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace

from seqserve.contract.parameters import NOT_THROUGH_ENGLISH
from seqserve.port.handler import Handler
from seqserve.port.segment import Answer, Segment, WordLink
from seqserve.request.errors import combine_errors, invalid
from seqserve.request.replies import Predictions
from seqserve.request.schema import Request, instance_error
from seqserve.text.languages import parse_language
from seqserve.translation.glossary.terms import Terms
from seqserve.translation.host import ModelHost
from seqserve.translation.translate import Translation
from seqserve.translation.wrapper import TranslationWrapper

PIVOT = "en"


async def translate_through_english(
    host: ModelHost, request: Request, second_model: str
) -> Predictions:
    """Run the request on its own model into English, and then on `second_model`."""
    parameters = request.parameters
    for name in NOT_THROUGH_ENGLISH:
        if parameters.get(name):
            raise invalid(f"parameters.{name}", "cannot apply to a translation through English")
    async with host.admit(request) as ticket:
        to_english = parameters | {"target_language": PIVOT, "num_return_sequences": 1}
        async with host.pipeline(replace(request, parameters=to_english), ticket) as first:
            wrapper = first.wrapper
            assert isinstance(wrapper, TranslationWrapper)
            source, target = parameters["source_language"], parameters["target_language"]
            await wrapper.mask_terms(parse_language(source), parse_language(target))
            await first.run()
            first.record_intermediate_answers()

        translations = [handler for handler in first.handlers if isinstance(handler, Translation)]
        onward = _segments_to_pass_on(translations)
        ticket.add_segments(len(onward), 0)
        from_english = parameters | {"source_language": PIVOT, "on_error": "partial"}
        if wrapper.has_glossary:
            from_english["glossary"] = _terms_to_leave_alone(translations)
        texts = [segment.answers[0].text for _, segment in onward]
        second_request = replace(
            request,
            instances=texts,
            parameters=from_english,
            model=second_model,
            detection=None,
            is_redacted=first.redacts,
        )
        async with host.pipeline(second_request, ticket) as second:
            await second.run()

    errors = zip(onward, second.errors, strict=True)
    if failures := [instance_error(instance, error) for (instance, _), error in errors if error]:
        raise combine_errors(failures)
    for translation in translations:
        for segment in translation.segments:
            segment.answers *= parameters.get("num_return_sequences", 1)
    for (_, segment), handler in zip(onward, second.handlers, strict=True):
        _take_second_pass(segment, handler)
    return first.predictions()


def _segments_to_pass_on(translations: list[Translation]) -> list[tuple[int, Segment]]:
    """Return each segment whose English is not blank, after the index of its instance."""
    onward = []
    for instance, translation in enumerate(translations):
        if translation.plan.has_markup:
            translation.merge_segments()
        for segment in translation.segments:
            if segment.answers[0].text.strip():
                onward.append((instance, segment))
    return onward


def _terms_to_leave_alone(translations: list[Translation]) -> Terms:
    """Return a glossary in which each term that the first pass wrote translates to itself."""
    terms = []
    for translation in translations:
        terms += translation.parsed.terms
        if translation.parsed.attributes:
            terms += translation.parsed.attributes.terms
    return Terms({term.text: term.text for term in terms})


def _take_second_pass(segment: Segment, second: Handler) -> None:
    """Replace a segment's English by its translation, and add that one's warnings to its own."""
    for candidate, english in enumerate(segment.answers):
        text, output, links = second.joined_answer(candidate)
        if english.output.finish_reason == "length":
            output = replace(output, finish_reason="length")
        segment.answers[candidate] = Answer(text, output, _chain_links(english.links, links))
    first_codes = {warning["code"] for warning in segment.warnings}
    later = {
        warning["code"]: warning
        for second_segment in second.segments
        for warning in second_segment.warnings
        if warning["code"] not in first_codes
    }
    # They point at the English, and must point at the source's sentence.
    segment.warnings += [segment.warning(code, later[code]["message"]) for code in later]


def _chain_links(first: Sequence[WordLink], second: Sequence[WordLink]) -> list[WordLink]:
    """Return the links from source to final answer, given those to English and those from it."""
    from_english = sorted(second)
    chained = []
    for link in first:
        start = bisect_right(from_english, link.answer_start, key=lambda onward: onward.end)
        end = bisect_left(from_english, link.answer_end, key=lambda onward: onward.start)
        for onward in from_english[start:end]:
            chained.append(WordLink(link.start, link.end, onward.answer_start, onward.answer_end))
    return list(dict.fromkeys(chained))
