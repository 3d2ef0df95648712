"""A model's languages, and the ways that people name them."""

import difflib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from seqserve.request.errors import invalid

SIDES = ("source_language", "target_language")
# A macrolanguage's usual member, where CLDR names none. A model may have either for the other.
_USUAL_MEMBERS = {"din": "dik", "ff": "fuv", "no": "nb", "ps": "pbt", "qu": "quy", "tmh": "taq"}
_STAND_INS = _USUAL_MEMBERS | {member: macro for macro, member in _USUAL_MEMBERS.items()}
_TAG = re.compile(r"([a-z]{2,3})(?:[_-]([a-z]{4}))?(?:[_-]([a-z]{2}|\d{3}))?")


class LanguageTag(NamedTuple):
    language: str
    script: str | None = None
    territory: str | None = None
    member: str | None = None  # of the macrolanguage, as Twi is of Akan

    @property
    def usual_script(self) -> str | None:
        language = _language(language=self.language, territory=self.territory)
        return self.script or language.maximize().script

    @property
    def name(self) -> str:
        """In English. A script is named only where it tells two forms of a language apart."""
        name: str = _language(language=self.language).language_name()
        if self.script in ("Hans", "Hant") or self.script not in (
            None,
            LanguageTag(self.language).usual_script,
        ):
            return f"{name} ({_language(script=self.script).script_name()})"
        return name


@dataclass(frozen=True)
class Framing:
    """What a pair of languages does to one input."""

    swaps: tuple[tuple[int, int], ...] = ()  # the usual language token of the input, and its own
    lead: str = ""  # before the text
    start: int | None = None  # as in GenerateJob
    first: int | None = None


class ModelLanguages:
    def __init__(self, exported: dict[str, Any], framing: list[int], prompt: str) -> None:
        """`framing` has the tokens that the tokenizer puts around an input."""
        self._tokens: dict[str, tuple[str, int]] = dict(sorted(exported.get("tokens", {}).items()))
        self._target = exported.get("target", "text")
        self._only: dict[str, str | None] = exported.get("only", {})
        self._usual = {id_ for _, id_ in self._tokens.values()}.intersection(framing)
        self._prompted = [side for side in SIDES if f"{{{side}}}" in prompt]
        self.is_framed = bool(self._usual)
        self.opens_answers = self._target == "first"
        self.has_leading_tokens = self._target == "text" and bool(self._tokens)
        self.has_effect = bool(self._tokens or self._prompted)
        said = dict(zip(SIDES, (self._usual, self._tokens), strict=True))
        self.sides = [side for side in SIDES if said[side] or side in self._prompted]
        self.codes = sorted(self._tokens or filter(None, self._only.values()))

    @property
    def tags(self) -> list[LanguageTag]:
        return list(self._tags.values())

    def only(self, side: str) -> LanguageTag | None:
        """The one `source` or `target` that the model's files name."""
        tag = parse_tag(self._only.get(side) or "")
        return None if tag and is_group(tag) else tag

    def prompts_for(self, side: str) -> bool:
        return side in self._prompted

    def frame(self, source: str | None, target: str | None) -> Framing:
        swaps: tuple[tuple[int, int], ...] = ()
        if source and self._usual:
            own = self._tokens[self._code("source_language", source)][1]
            swaps = tuple((usual, own) for usual in self._usual)
        elif source:
            self._check_unsaid("source", source)
        if target and self._tokens:
            token, id_ = self._tokens[self._code("target_language", target)]
            if self._target == "text":
                return Framing(swaps, lead=f"{token} ")
            return (
                Framing(swaps, start=id_) if self._target == "start" else Framing(swaps, first=id_)
            )
        if target:
            self._check_unsaid("target", target)
        return Framing(swaps)

    def names(self, source: str | None, target: str | None) -> dict[str, str]:
        """For the prompt's placeholders."""
        asked = dict(zip(SIDES, (source, target), strict=True))
        for side in self._prompted:
            if not asked[side]:
                raise invalid(side, "is missing, and the prompt has a place for it")
        return {side: known(side, asked[side] or "").name for side in self._prompted}

    def _check_unsaid(self, side: str, asked: str) -> None:
        """A language that no token carries: it must be the model's own, or one that it detects."""
        field = f"{side}_language"
        if not self._only and not (
            self.has_effect if side == "source" else field in self._prompted
        ):
            raise invalid(
                field,
                "cannot apply: this model has no language tokens. For a T5, put "
                f"{{{field}}} in the prompt setting",
            )
        tag, only = known(field, asked), parse_tag(self._only.get(side) or "")
        same = (tag.language, _STAND_INS.get(tag.language))
        if only and only.language not in same and not is_group(only):
            raise invalid(field, f"should be {only.name}, the only one that this model has")

    @cached_property
    def _tags(self) -> dict[str, LanguageTag]:
        tags = {code: parse_tag(code) for code in self._tokens}
        return {code: tag for code, tag in tags.items() if tag}

    @cached_property
    def _names(self) -> dict[str, str]:
        return {code: tag.name.casefold() for code, tag in self._tags.items()}

    def _code(self, field: str, asked: str) -> str:
        plain = asked.strip().casefold().replace("-", "_")
        for code, (token, _) in self._tokens.items():
            if plain in (code.casefold().replace("-", "_"), token.casefold()):
                return code
        tag = parse(asked)
        kin = self._kin(tag.language) or self._kin(_STAND_INS.get(tag.language)) if tag else []
        fits = self._narrowed(kin, tag) if tag else []
        if len(fits) == 1:
            return fits[0]
        if fits:
            raise invalid(field, f"is ambiguous for this model. Choose from {', '.join(fits)}")
        nearest = ", ".join(kin or self._nearest(tag.name.casefold() if tag else plain))
        raise invalid(field, f"is not a language of this model. The nearest are {nearest}")

    def _kin(self, language: str | None) -> list[str]:
        return [code for code, own in self._tags.items() if own.language == language]

    def _narrowed(self, codes: list[str], tag: LanguageTag) -> list[str]:
        """`pt` is not ambiguous beside `pt_BR`, nor `ar` beside Arabic in Latin letters."""
        tags = self._tags
        if tag.script or tag.territory:
            codes = [code for code in codes if tags[code].usual_script == tag.usual_script]
        codes = [code for code in codes if tags[code].territory == tag.territory] or codes
        codes = [code for code in codes if tags[code].member == tag.member] or codes
        codes = [code for code in codes if tags[code].script == tag.script] or codes
        if tag.language == "zh":  # both of its scripts are usual
            return codes
        return [code for code in codes if tags[code].usual_script == tag.usual_script] or codes

    def _nearest(self, name: str) -> list[str]:
        def likeness(code: str) -> float:
            forms = (code.casefold(), self._names.get(code, ""))
            return max(difflib.SequenceMatcher(None, name, form).ratio() for form in forms)

        return sorted(self._tokens, key=likeness, reverse=True)[:3]


def parse(asked: str) -> LanguageTag | None:
    """A tag, or an English name such as `Traditional Chinese` or `Serbian (Latin)`."""
    import langcodes

    if tag := parse_tag(asked):
        return tag
    name, _, script = asked.strip(" )").partition("(")
    try:
        tag = parse_tag(langcodes.find(name.strip(), "en").to_tag())
        if tag and script:
            return tag._replace(script=langcodes.find_name("script", script, "en").script)
    except LookupError:
        return None
    return tag


def parse_tag(text: str) -> LanguageTag | None:
    """langcodes keeps every tag that it parses, so it is given one short part at a time."""
    import langcodes
    from langcodes.data_dicts import ALL_SCRIPTS

    match = _TAG.fullmatch(text.strip().lower())
    if not match or not langcodes.tag_is_valid(match[1]) or match[1] == "und":
        return None
    own = langcodes.Language.get(match[1])
    language = own.prefer_macrolanguage()
    script, territory = match[2] and match[2].title(), match[3] and match[3].upper()
    if script and script not in ALL_SCRIPTS:
        return None
    member = own.language if own.language != language.language else None
    script, territory = script or language.script, territory or language.territory
    return LanguageTag(language.language or match[1], script, territory, member)


def known(field: str, asked: str) -> LanguageTag:
    if tag := parse(asked):
        return tag
    raise invalid(field, "is not a language's code or its English name, such as de or German")


def is_group(tag: LanguageTag) -> bool:
    """Such as Marian's `mul` and `roa`."""
    return tag.language == "mul" or "languages" in tag.name.lower()


def _language(**parts: str | None) -> Any:
    import langcodes

    return langcodes.Language.make(**parts)
