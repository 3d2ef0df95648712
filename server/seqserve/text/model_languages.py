"""Matches the language that a caller names to a model's own token for it.

A model's codes are parsed as a caller's are, so `ModelLanguages` can find the token that is meant.
It then gives a `Framing`, which says where the tokens go.
"""

import difflib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from seqserve.request.errors import invalid
from seqserve.text.languages import (
    LANGUAGE_FIELDS,
    LanguageTag,
    is_group,
    languages_in,
    parse_language,
    parse_tag,
    require_language,
)

_SUGGESTIONS = 3  # the number of codes to offer for a language that the model lacks


@dataclass(frozen=True)
class Framing:
    """The tokens that tell a model which pair of languages one input is for."""

    # Pairs of ids: the language token that the tokenizer adds, and the source's, to replace it.
    swaps: tuple[tuple[int, int], ...] = ()
    lead: str = ""  # goes before the input's text, as Marian's ">>de<< " does
    start_token: int | None = None  # replaces the model's decoder_start_token_id
    first_token: int | None = None  # replaces its forced_bos_token_id


class _LanguageToken(NamedTuple):
    text: str
    id: int


class ModelLanguages:
    """The languages that one model has, and the way that it is told of them.

    - mBART, NLLB and M2M100 have a token for the source beside the input, and a token for the
      target at the start of the output.
    - MADLAD, and a Marian with several targets, read the target's token at the start of the text.
    - Any other Marian has one fixed pair, and needs no token.
    - A T5 reads the languages' names, if its prompt has placeholders for them.
    """

    def __init__(self, exported: dict[str, Any], surrounding_ids: list[int], prompt: str) -> None:
        """`surrounding_ids` are the tokens that the tokenizer puts around every input."""
        tokens = sorted(exported.get("tokens", {}).items())
        self._tokens = {code: _LanguageToken(text, id_) for code, (text, id_) in tokens}
        # Where the target's token goes: in the "text", or as the decoder's "start" or "first".
        self._target_position = exported.get("target", "text")
        self._fixed_pair: dict[str, str | None] = exported.get("only", {})  # by "source", "target"
        language_ids = {token.id for token in self._tokens.values()}
        self._default_source_ids = language_ids.intersection(surrounding_ids)
        self._prompt_fields = [field for field in LANGUAGE_FIELDS if "{" + field + "}" in prompt]

        # Whether the tokenizer adds a token for the source to every input.
        self.has_source_token = bool(self._default_source_ids)
        # Whether every output begins with the target's token.
        self.opens_answers = self._target_position == "first"
        # Whether the target's token goes at the start of the text.
        self.has_leading_tokens = self._target_position == "text" and bool(self._tokens)
        # Whether naming a language can change what the model is given.
        self.has_effect = bool(self._tokens or self._prompt_fields)
        # Which of source_language and target_language the model is told of.
        self.sides: list[str] = []
        if self.has_source_token or self.prompts_for("source_language"):
            self.sides.append("source_language")
        if self._tokens or self.prompts_for("target_language"):
            self.sides.append("target_language")
        # The model's own codes for its languages.
        self.codes = sorted(self._tokens or filter(None, self._fixed_pair.values()))

    @property
    def tags(self) -> list[LanguageTag]:
        """The languages that the model has tokens for."""
        return list(self._tags_by_code.values())

    def fixed_language(self, side: str) -> LanguageTag | None:
        """Return the single "source" or "target" language that the model's files name, if any."""
        tag = parse_tag(self._fixed_pair.get(side) or "")
        return None if tag and is_group(tag) else tag

    def fixed_languages(self, side: str) -> list[str]:
        """Return the codes of all the "source" or "target" languages that its files name."""
        return languages_in(self._fixed_pair.get(side) or "")

    def prompts_for(self, field: str) -> bool:
        """Return whether the prompt has a placeholder for source_language or target_language."""
        return field in self._prompt_fields

    def frame(self, source: str | None, target: str | None) -> Framing:
        """Return the tokens for this pair. Raises InvalidRequestError if the model lacks either."""
        swaps: tuple[tuple[int, int], ...] = ()
        if source and self.has_source_token:
            source_id = self._find_token("source_language", source).id
            swaps = tuple((default_id, source_id) for default_id in self._default_source_ids)
        elif source:
            self._check_without_token("source", source)

        if not target:
            return Framing(swaps)
        if not self._tokens:
            self._check_without_token("target", target)
            return Framing(swaps)
        token = self._find_token("target_language", target)
        if self._target_position == "text":
            return Framing(swaps, lead=f"{token.text} ")
        if self._target_position == "start":
            return Framing(swaps, start_token=token.id)
        return Framing(swaps, first_token=token.id)

    def prompt_values(self, source: str | None, target: str | None) -> dict[str, str]:
        """Return the English name for each of the prompt's language placeholders.

        Raises InvalidRequestError if one of those languages is missing or unknown.
        """
        languages = {"source_language": source or "", "target_language": target or ""}
        for field in self._prompt_fields:
            if not languages[field]:
                raise invalid(field, "is missing, and the prompt has a place for it")
        return {
            field: require_language(field, languages[field]).name for field in self._prompt_fields
        }

    def _check_without_token(self, side: str, requested: str) -> None:
        """Check a language that no token carries.

        It must go in the prompt, or be the model's fixed one, or be a source that it detects.
        """
        field = f"{side}_language"
        is_usable = self.has_effect if side == "source" else self.prompts_for(field)
        if not is_usable and not self._fixed_pair:
            raise invalid(
                field,
                "cannot apply: this model has no language tokens. For a T5, put "
                f"{{{field}}} in the prompt setting",
            )
        language = require_language(field, requested)
        fixed = self.fixed_language(side)
        if fixed and fixed.base != language.base:
            raise invalid(field, f"should be {fixed.name}, the only one that this model has")

    def _find_token(self, field: str, requested: str) -> _LanguageToken:
        """Return the token for a language, given as the model's code or token, a tag or a name."""
        normalized = requested.strip().casefold().replace("-", "_")
        for code, token in self._tokens.items():
            if normalized in (code.casefold().replace("-", "_"), token.text.casefold()):
                return token

        tag = parse_language(requested)
        if tag is None:
            suggestions = self._similar_codes(normalized)
        else:
            codes = self._codes_of(tag)
            matches = self._best_matches(codes, tag)
            if len({self._tags_by_code[code] for code in matches}) == 1:  # as pt_BR and pt_br are
                return self._tokens[matches[0]]
            if matches:
                choices = ", ".join(matches)
                raise invalid(field, f"is ambiguous for this model. Choose from {choices}")
            suggestions = codes or self._similar_codes(tag.name.casefold())
        nearest = ", ".join(suggestions)
        raise invalid(field, f"is not a language of this model. The nearest are {nearest}")

    def _codes_of(self, wanted: LanguageTag) -> list[str]:
        tags = self._tags_by_code
        codes = [code for code in tags if tags[code].base == wanted.base]
        return [code for code in codes if tags[code].language == wanted.language] or codes

    def _best_matches(self, codes: list[str], wanted: LanguageTag) -> list[str]:
        """Narrow down the codes of one language to those that fit the tag best.

        So `pt` is not ambiguous beside `pt_BR`, nor `ar` beside Arabic in Latin letters.
        """
        tags = self._tags_by_code
        if wanted.script or wanted.territory:
            codes = [code for code in codes if tags[code].usual_script == wanted.usual_script]
        # The rest are preferences: each is ignored if no code meets it.
        codes = [code for code in codes if tags[code].territory == wanted.territory] or codes
        codes = [code for code in codes if tags[code].member == wanted.member] or codes
        codes = [code for code in codes if tags[code].script == wanted.script] or codes
        return [code for code in codes if tags[code].usual_script == wanted.usual_script] or codes

    def _similar_codes(self, text: str) -> list[str]:
        """Return the codes that are spelt most like this text, or whose names are."""

        def similarity(code: str) -> float:
            spellings = (code.casefold(), self._names_by_code.get(code, ""))
            matchers = (difflib.SequenceMatcher(None, text, spelling) for spelling in spellings)
            return max(matcher.ratio() for matcher in matchers)

        return sorted(self._tokens, key=similarity, reverse=True)[:_SUGGESTIONS]

    @cached_property
    def _tags_by_code(self) -> dict[str, LanguageTag]:
        tags = {code: parse_tag(code) for code in self._tokens}
        return {code: tag for code, tag in tags.items() if tag}

    @cached_property
    def _names_by_code(self) -> dict[str, str]:
        return {code: tag.name.casefold() for code, tag in self._tags_by_code.items()}
