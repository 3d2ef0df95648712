"""Settles how one instance is translated, from the request's options and the instance's own.

By default a translation is split into sentences and protected. It is not if its answer must be one
whole output of the model's, as under a constraint. An option that cannot apply is dropped if it is
only a default, and refused if the request itself has it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from seqserve.contract.parameters import TAG_LISTS, TranslationOptions
from seqserve.port.port import TextStyle
from seqserve.request.errors import invalid
from seqserve.translation.glossary.terms import Glossary, Terms
from seqserve.translation.languages.task import Task


@dataclass(frozen=True, kw_only=True)
class TranslationPlan:
    """How one instance is translated, or otherwise run in segments."""

    task: Task
    options: TranslationOptions  # in which `split` is never auto, and no switch is None
    is_split_by_default: bool
    adapter: str | None
    glossary: Glossary | Terms | None
    is_glossary_required: bool  # the request names it, so it must have the instance's languages
    patterns: Sequence[str]  # `protect_patterns`
    scores_a_target: bool

    @property
    def has_markup(self) -> bool:
        return self.options.text_format != "plain"

    @property
    def uses_placeholders(self) -> bool:
        """True if the text is normalised for the model, with placeholders for what is protected."""
        return bool(self.options.protect or self.glossary or self.has_markup)

    @property
    def is_verbatim(self) -> bool:
        """True if the instance goes to the model exactly as it is."""
        is_rewritten = self.uses_placeholders or bool(self.task.added_instruction)
        return self.options.split == "off" and not is_rewritten

    @property
    def style(self) -> TextStyle:
        """What the instance's port must do for this plan."""
        is_split = self.options.split != "off"
        return TextStyle(
            source_language=self.task.carried[0],
            target_language=self.task.carried[1],
            is_translation=self.task.translates,
            is_split=is_split,
            strips_answers=is_split or self.uses_placeholders,
            marks_unknown=bool(self.options.protect),
        )


def resolve_options(
    options: TranslationOptions,
    requested: Collection[str],
    *,
    translates: bool,
    can_be_assembled: bool,
    has_glossary: bool,
    has_target: bool,
    has_special_tokens: bool,
) -> TranslationOptions:
    """Return the options with each automatic one decided. Raises RequestError if some clash.

    `requested` has the names of the parameters that the request itself gives. `can_be_assembled`
    says that the instance is a translation whose answer may be put together from several outputs.
    """
    if has_target and (options.protect or options.split not in ("auto", "off")):
        clashing = "protect" if options.protect else "split"
        raise invalid("target", f"cannot go with {clashing}. Leave one of them out")
    _check_markup_and_glossary(options, requested, can_be_assembled, has_glossary)
    split, protect = options.split, options.protect
    if split == "merge" and translates:
        if "split" in requested:
            raise invalid("split", "cannot be merge for a translation, which would lose words")
        split = "auto"
    if split == "merge" and (protect or options.alignment):
        clashing = "protect" if protect else "alignment"
        raise invalid(clashing, "cannot go with split: merge. Leave one of them out")
    if split == "auto":
        split = "sentences" if can_be_assembled else "off"
    if protect is None:
        protect = can_be_assembled and not has_special_tokens
    can_check = can_be_assembled and (protect or split != "off")
    if "check" in requested and options.check and not can_check:
        raise invalid("check", "needs a translation of one text, which is split or protected")
    check = can_check and (protect if options.check is None else options.check)
    if "protect_patterns" in requested and options.protect_patterns and not protect:
        raise invalid("protect_patterns", "cannot apply, since nothing is protected. Set protect")
    if "line_breaks" in requested and options.line_breaks != "auto" and split != "sentences":
        raise invalid("line_breaks", "cannot apply unless split is sentences")
    text_format = options.text_format if can_be_assembled else "plain"
    return replace(options, split=split, protect=protect, check=check, text_format=text_format)


def _check_markup_and_glossary(
    options: TranslationOptions,
    requested: Collection[str],
    can_be_assembled: bool,
    has_glossary: bool,
) -> None:
    has_markup = options.text_format != "plain"
    for name, is_set in (("text_format", has_markup), ("glossary", has_glossary)):
        if is_set and name in requested and not can_be_assembled:
            raise invalid(
                name,
                "needs a translation of one text, with no constraint, prefix, truncate or "
                "target. Set target_language",
            )
    if has_markup and can_be_assembled and options.split == "chunks":
        raise invalid("text_format", "cannot go with split: chunks. Leave one of them out")
    is_message = options.text_format == "message"
    if is_message and options.alignment:
        raise invalid("alignment", "cannot apply to a message, whose branches may be rebuilt")
    has_syntax, has_count = options.message_syntax != "auto", options.plural_count is not None
    for name, is_set in (("message_syntax", has_syntax), ("plural_count", has_count)):
        if is_set and name in requested and not is_message:
            raise invalid(name, "cannot apply unless text_format is message")
    for name in TAG_LISTS:
        if name in requested and getattr(options, name) and is_message:
            raise invalid(name, "cannot apply to a message")
        if name in requested and getattr(options, name) and not has_markup:
            raise invalid(name, "cannot apply to plain text. Set text_format")
