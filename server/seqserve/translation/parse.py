"""Parses an instance's text for translation: its markup, its protected spans and its terms."""

from collections.abc import Callable
from dataclasses import dataclass, field

import regex

from seqserve.port.port import Port
from seqserve.request.errors import InvalidRequestError
from seqserve.request.schema import FIELD_NAMES
from seqserve.text.offsets import Span
from seqserve.text.prompt import Fields
from seqserve.text.unreadable import Alphabet
from seqserve.translation.glossary.loading import missing_column_error
from seqserve.translation.glossary.terms import Terms
from seqserve.translation.markup import MarkupError, ParsedMarkup
from seqserve.translation.options import TranslationPlan
from seqserve.translation.segment.edits import Edit, spans_within
from seqserve.translation.segment.lines import mask
from seqserve.translation.segment.masked_text import (
    INLINE_MASKS,
    JOINER,
    Mask,
    MaskedText,
    Overlay,
    ProtectedSpan,
)
from seqserve.translation.segment.protect import (
    find_protected,
    merge_with_markup,
    overlapping,
)

_INLINE_MASK = regex.compile(f"[{INLINE_MASKS}]")

Matches = dict[str, list[Span]]  # of the caller's patterns, by each of a text's `readable`


@dataclass(kw_only=True)
class ParsedText:
    """The field of an instance that is translated."""

    field_name: str
    start: int  # of what is translated, which is after any instruction
    text: MaskedText
    plain: str  # the field without its markup, and of the same length
    protected: list[ProtectedSpan] = field(default_factory=list)
    terms: list[Edit] = field(default_factory=list)  # of the glossary, with their translations
    attributes: "ParsedText | None" = None  # the same field, with only their values to translate

    @property
    def readable(self) -> list[str]:
        """The text and any attributes' values as a person reads them, for patterns to match."""
        return [
            self.plain.replace(JOINER, ""),
            *(self.attributes.readable if self.attributes else ()),
        ]

    @property
    def needs_profile(self) -> bool:
        """True if the model will read a placeholder, or if a tag or a term must be aligned."""
        return bool(self.attributes or self.terms or _INLINE_MASK.search(self.text.masked))


def parse_instance_text(
    port: Port,
    plan: TranslationPlan,
    fields: Fields,
    read_markup: Callable[[str, int], tuple[str, ParsedMarkup]],
    matches: Matches | None = None,
) -> ParsedText:
    """Parse the field that is to be translated, and protect any `matches`. Raises RequestError."""
    start = len(plan.task.typed_instruction)
    if plan.is_verbatim:
        name = port.gate.rules.utterance(fields) or "text"
        text = MaskedText.unmasked(fields[name])
        return ParsedText(field_name=name, start=start, text=text, plain=text.source)
    name = next(name for name in FIELD_NAMES if fields.get(name, "").strip())
    source = fields[name]
    if plan.has_markup:
        try:
            source, markup = read_markup(source, start)
        except MarkupError as error:
            raise InvalidRequestError.about(
                port.instance,
                f"cannot be read as {plan.options.text_format}, at {error}.",
                [{"field": "text", "line": error.line}],
            ) from None
    else:
        plain = " " * start + source[start:]
        markup = ParsedMarkup(plain, [], Overlay(), ignores_line_breaks=False)
    parsed = _mask_markup(port.alphabet, plan, name, source, markup, matches or {})
    if markup.attributes:
        parsed.attributes = _mask_markup(
            port.alphabet, plan, name, source, markup.attributes, matches or {}
        )
    return parsed


def _mask_markup(
    alphabet: Alphabet,
    plan: TranslationPlan,
    name: str,
    source: str,
    markup: ParsedMarkup,
    matches: Matches,
) -> ParsedText:
    """Find what is protected and what is a term among the words of `markup`, and mask it all."""
    options, start = plan.options, len(plan.task.typed_instruction)
    plain = markup.plain if options.line_breaks == "keep" else markup.without_line_breaks()
    protected = _find_protected(alphabet, plain, matches) if options.protect else []
    terms = _find_terms(plan, plain, protected, markup.markup_spans)
    if terms:
        protected = _apply_terms(alphabet, plan, plain, terms, protected, markup.overlay)
    if plan.has_markup:
        protected = merge_with_markup(markup.markup_spans, protected, plain)
    has_sentences = options.split == "sentences" or plan.has_markup
    masked = mask(plain, protected, options.line_breaks if has_sentences else None, start)
    return ParsedText(
        field_name=name,
        start=start,
        text=MaskedText(source, masked, markup.overlay),
        plain=plain,
        protected=protected,
        terms=terms,
    )


def _find_protected(alphabet: Alphabet, plain: str, matches: Matches) -> list[ProtectedSpan]:
    # `&lt;b&gt;` is a tag and `a&#64;b.org` an address, once the references' padding is gone.
    readable = plain.replace(JOINER, "")
    spans = find_protected(readable, alphabet.is_lost, matches.get(readable, ()))
    if len(readable) == len(plain):
        return spans
    offsets = [offset for offset, character in enumerate(plain) if character != JOINER]
    offsets.append(len(plain))
    return [span._replace(start=offsets[span.start], end=offsets[span.end]) for span in spans]


def _find_terms(
    plan: TranslationPlan,
    plain: str,
    protected: list[ProtectedSpan],
    markup_spans: list[ProtectedSpan],
) -> list[Edit]:
    """Return the glossary's terms in the text, but none that is part of an address or of code."""
    if plan.glossary is None:
        return []
    terms = plan.glossary.between(plan.task.source, plan.task.target)
    if terms is None:
        if plan.is_glossary_required:
            raise missing_column_error()
        return []
    barriers = [span for span in markup_spans if span.mask is not Mask.INLINE_TAG]

    def is_usable(term: Edit) -> bool:
        # A term may contain a protected span, but not the other way round.
        touched = overlapping(protected, term.start, term.end)
        contains_all = all(term.start <= span.start and span.end <= term.end for span in touched)
        return contains_all and not overlapping(barriers, term.start, term.end)

    return list(filter(is_usable, terms.find(plain, plan.task.source_code)))


def _apply_terms(
    alphabet: Alphabet,
    plan: TranslationPlan,
    plain: str,
    terms: list[Edit],
    protected: list[ProtectedSpan],
    overlay: Overlay,
) -> list[ProtectedSpan]:
    """Put each term into the overlay, and return the protected spans as they then are.

    Usually the model reads a term's translation in its place, and fits the sentence around it. It
    reads a placeholder for a term that is left alone, that it cannot spell, or that is all the
    text.
    """
    inside_terms = {span for term in terms for span in overlapping(protected, term.start, term.end)}
    protected = [span for span in protected if span not in inside_terms]
    are_all_masked = isinstance(plan.glossary, Terms) and plan.glossary.are_masked
    text_length = len(plain.strip())
    for term in terms:
        written = plain[term.start : term.end]
        wants_placeholder = (
            are_all_masked
            or term.text == written
            or len(written) == text_length
            or any(map(alphabet.is_lost, term.text))
            or not all(map(alphabet.can_write, "".join(term.text.split())))
        )
        is_one_span = "\n" not in written and not spans_within(overlay.tags, term.start, term.end)
        if wants_placeholder and is_one_span:
            protected.append(ProtectedSpan(term.start, term.end))
            if term.text != written:
                overlay.patches.append(term._replace(text=overlay.escaped(term.text, term.start)))
        else:
            on_one_line = " ".join(term.text.replace(JOINER, "").split())
            overlay.terms.append(term._replace(text=on_one_line))
    return sorted(protected)
