"""Takes a message apart into the patterns to translate, and puts their translations together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from seqserve.translation.markup.builder import MarkupError
from seqserve.translation.message.accelerators import find_accelerator, with_accelerator
from seqserve.translation.message.icu import Branch, Choice, parse_choice
from seqserve.translation.message.plurals import (
    CATEGORIES,
    count_token,
    showing_count,
    target_forms,
)
from seqserve.translation.message.tokens import Kind, MessageToken, find_tokens
from seqserve.translation.segment.edits import Edit, apply_edits

MAX_DEPTH = 6  # of choices inside one another
MAX_GROWTH = 50  # of all the patterns' text over the message's, since nested plurals multiply


@dataclass(eq=False)
class Pattern:
    """A message's own text, or the text of one branch."""

    text: str
    start: int  # in the message
    tokens: list[MessageToken]
    plural_count: int | None  # the number to translate it with, if it is one form of a plural
    count_token: MessageToken | None
    accelerator: int | None  # the offset of its mark
    # Each choice as it is written, and the parts that its translation is made of.
    choices: list[tuple[str, "list[str | Pattern]"]] = field(default_factory=list)

    def walk(self) -> "Iterator[Pattern]":
        """Yield this pattern, and then all that are inside it."""
        yield self
        for _, parts in self.choices:
            for part in parts:
                if isinstance(part, Pattern):
                    yield from part.walk()

    def assemble(self, translation_of: "Callable[[Pattern], str]") -> str:
        """Return the whole translation, given those of the single patterns."""
        text = translation_of(self)
        is_a_word_first = text.partition(" ")[0].isalpha()  # and not an address or a file's name
        if self.text.lstrip("&_")[:1].isupper() and text[:1].islower() and is_a_word_first:
            text = text[0].upper() + text[1:]  # a model may write a short label in lower case
        if self.accelerator is not None and text != self.text:
            mark, key = self.text[self.accelerator], self.text[self.accelerator + 1]
            is_marked = mark + key in text and mark * 2 not in text  # a sentence was left alone
            text = text if is_marked else with_accelerator(text, mark, key)
        translated = {
            written: "".join(
                part if isinstance(part, str) else part.assemble(translation_of) for part in parts
            )
            for written, parts in self.choices
        }
        choices = (token for token in find_tokens(text) if token.text in translated)
        return apply_edits(
            text, (Edit(old.start, old.end, translated[old.text]) for old in choices)
        )


class _Context(NamedTuple):
    """What a pattern takes from the choices around it."""

    plural_count: int | None = None
    argument: str = ""  # of the nearest plural
    depth: int = 0


@dataclass
class MessageParser:
    """Parses one message for one pair of languages."""

    source: str | None = None  # a BCP 47 tag
    target: str | None = None  # None keeps the source's plural forms
    is_printf: bool = False
    _chars_left: int = field(default=0, init=False)

    def parse(self, message: str, count: int | None = None) -> Pattern:
        """Return the message's own pattern, which holds the others. Raises MarkupError."""
        self._chars_left = MAX_GROWTH * len(message)
        return self._pattern(message, 0, _Context(count))

    def _pattern(self, text: str, start: int, context: _Context) -> Pattern:
        self._chars_left -= len(text)
        if context.depth > MAX_DEPTH or self._chars_left < 0:
            raise MarkupError("it has too many choices inside one another", 1)
        tokens = [
            token
            for token in find_tokens(text, self.is_printf)
            if token.kind is not Kind.NUMBER_SIGN or context.argument
        ]
        pattern = Pattern(
            text,
            start,
            tokens,
            context.plural_count,
            None if context.plural_count is None else count_token(tokens, context.argument),
            find_accelerator(text, tokens, (self.source or "en").split("-")[0]),
        )
        for token in tokens:
            if token.kind is Kind.CHOICE:
                choice = parse_choice(text, token.start)
                pattern.choices.append((token.text, self._parts(pattern, choice, context)))
        return pattern

    def _parts(self, parent: Pattern, choice: Choice, context: _Context) -> list[str | Pattern]:
        parts: list[str | Pattern] = [choice.head]
        context = context._replace(depth=context.depth + 1)
        for branch, text, count in self._branches(parent.text, choice):
            if choice.kind in ("plural", "selectordinal"):
                context = context._replace(plural_count=count, argument=choice.argument)
            pattern = self._pattern(text, parent.start + branch.start, context)
            parts += [branch.space + branch.key + branch.opening, pattern, branch.closing]
        return [*parts, choice.tail]

    def _branches(self, text: str, choice: Choice) -> Iterator[tuple[Branch, str, int | None]]:
        """Yield the translation's branches, each with the text and the count to make it from."""
        texts = {branch.key: text[branch.start : branch.end] for branch in choice.branches}
        by_key = {branch.key: branch for branch in choice.branches}
        forms = {}
        has_forms = self.target and choice.kind in ("plural", "selectordinal")
        if self.target and has_forms:
            is_ordinal = choice.kind == "selectordinal"
            needed = target_forms(texts, self.source, self.target, is_ordinal)
            forms = {form.category: form for form in needed}
        for branch in choice.branches:
            if not has_forms or branch.key not in CATEGORIES:
                exact = branch.key[1:] if branch.key[0] == "=" else ""
                yield (
                    branch,
                    text[branch.start : branch.end],
                    int(exact) if exact.isdecimal() else None,
                )
                continue
            new = [name for name in forms if name not in texts] if branch.key == "other" else []
            for form in (forms[name] for name in (*new, branch.key) if name in forms):
                source_text = texts[form.source_category]
                if form.serves_several and form.source_category == "one":
                    source_text = showing_count(source_text, texts["other"])
                origin = by_key[form.source_category]
                space = branch.space or " " * (form.category != branch.key)
                made = branch._replace(space=space, key=form.category, start=origin.start)
                yield made, source_text, form.plural_count
