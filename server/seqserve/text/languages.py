"""Reads the names that people give to languages, and matches them to a model's language tokens.

A caller may write `de`, `deu_Latn` or `German`, and each is parsed to a `LanguageTag`. A model's
own codes are parsed likewise, so `ModelLanguages` can find the token that a caller means. It then
gives a `Framing`, which says where the tokens go. langcodes is imported only when it is needed.
"""

import difflib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from seqserve.request.errors import invalid

LANGUAGE_FIELDS = ("source_language", "target_language")
# The usual member of each macrolanguage for which CLDR names none.
_USUAL_MEMBERS = {"din": "dik", "ff": "fuv", "no": "nb", "ps": "pbt", "qu": "quy", "tmh": "taq"}
# A model that has either code of such a pair can serve a request for the other.
_EQUIVALENTS = _USUAL_MEMBERS | {member: macro for macro, member in _USUAL_MEMBERS.items()}
_TAG = re.compile(
    r"(?P<language>[a-z]{2,3})(?:[_-](?P<script>[a-z]{4}))?(?:[_-](?P<territory>[a-z]{2}|\d{3}))?"
)
_SUGGESTIONS = 3  # the number of codes to offer for a language that the model lacks


class LanguageTag(NamedTuple):
    """A parsed BCP 47 tag, such as `zh-Hant-TW`."""

    language: str  # the macrolanguage, where there is one
    script: str | None = None
    territory: str | None = None
    member: str | None = None  # the member of the macrolanguage, as Twi is of Akan

    @property
    def usual_script(self) -> str | None:
        """The tag's script, or if it has none the likeliest for its language and territory."""
        language = _langcodes_language(language=self.language, territory=self.territory)
        return self.script or language.maximize().script

    @property
    def name(self) -> str:
        """The name in English, with the script only where that tells two forms apart."""
        name: str = _langcodes_language(language=self.language).language_name()
        if self.script is None:
            return name
        if (
            self.script in ("Hans", "Hant")
            or self.script != LanguageTag(self.language).usual_script
        ):
            return f"{name} ({_langcodes_language(script=self.script).script_name()})"
        return name


def parse_language(text: str) -> LanguageTag | None:
    """Parse a tag, or an English name such as `Serbian (Latin)`. Returns None if it is neither."""
    import langcodes

    if tag := parse_tag(text):
        return tag
    name, _, script = text.strip(" )").partition("(")
    try:
        tag = parse_tag(langcodes.find(name.strip(), "en").to_tag())
        if tag and script:
            return tag._replace(script=langcodes.find_name("script", script, "en").script)
    except LookupError:
        return None
    return tag


def parse_tag(text: str) -> LanguageTag | None:
    """Parse a tag such as `de`, `pt-BR` or `zho_Hant`. Returns None if it is not one."""
    import langcodes
    from langcodes.data_dicts import ALL_SCRIPTS

    match = _TAG.fullmatch(text.strip().lower())
    if not match:
        return None
    # langcodes keeps every tag that it parses for ever, so it is given only the short first part.
    code = match["language"]
    if not langcodes.tag_is_valid(code) or code == "und":  # "undetermined"
        return None
    script = match["script"].title() if match["script"] else None
    territory = match["territory"].upper() if match["territory"] else None
    if script and script not in ALL_SCRIPTS:
        return None

    exact = langcodes.Language.get(code)
    macro = exact.prefer_macrolanguage()
    return LanguageTag(
        language=macro.language or code,
        script=script or macro.script,
        territory=territory or macro.territory,
        member=exact.language if exact.language != macro.language else None,
    )


def require_language(field: str, text: str) -> LanguageTag:
    """Parse a tag or an English name. Raises InvalidRequestError, for `field`, if it is neither."""
    if tag := parse_language(text):
        return tag
    raise invalid(field, "is not a language's code or its English name, such as de or German")


def is_group(tag: LanguageTag) -> bool:
    """Return whether the tag stands for several languages, as Marian's `mul` and `roa` do."""
    return tag.language == "mul" or "languages" in tag.name.lower()


def _langcodes_language(**subtags: str | None) -> Any:
    import langcodes

    return langcodes.Language.make(**subtags)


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
        language = require_language(field, requested).language
        fixed = self.fixed_language(side)
        if fixed and fixed.language not in (language, _EQUIVALENTS.get(language)):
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
            codes = self._codes_of(tag.language) or self._codes_of(_EQUIVALENTS.get(tag.language))
            matches = self._best_matches(codes, tag)
            if len(matches) == 1:
                return self._tokens[matches[0]]
            if matches:
                choices = ", ".join(matches)
                raise invalid(field, f"is ambiguous for this model. Choose from {choices}")
            suggestions = codes or self._similar_codes(tag.name.casefold())
        nearest = ", ".join(suggestions)
        raise invalid(field, f"is not a language of this model. The nearest are {nearest}")

    def _codes_of(self, language: str | None) -> list[str]:
        return [code for code, tag in self._tags_by_code.items() if tag.language == language]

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
        if wanted.language == "zh":  # both of its scripts are usual
            return codes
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
