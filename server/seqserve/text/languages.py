"""The one table of languages, which serves detection, routing and every API.

A caller may write `de`, `deu_Latn` or `German`, and each is parsed to a `LanguageTag`. Two tags are
of the same language if they have the same `code`. langcodes is imported only when it is needed.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from seqserve.request.errors import invalid

LANGUAGE_FIELDS = ("source_language", "target_language")
# Models and APIs call these languages by either code. CLDR does not join them.
_SAME_LANGUAGE = {"dik": "din", "fuv": "ff", "no": "nb", "pbt": "ps", "quy": "qu", "taq": "tmh"}
# Codes of Marian's and of LibreTranslate's own.
_ALIASES = {"pb": "pt-br", "pob": "pt-br", "zt": "zh-hant"}
_ROMANCE = "an ca co es fr fur gl it la lad lij lmo nap oc pt rm ro sc scn vec wa"
_NORDIC, _WEST_GERMANIC = "da fo is nb nn sv", "af de en fy lb nds nl sco yi"
_SLAVIC = ("be ru uk", "bg bs hr mk sl sr", "cs dsb hsb pl sk")  # east, south and west
# The languages of the groups that OPUS-MT's models are named for. Any other group may have any.
_GROUPS = {
    **dict.fromkeys(("romance", "roa", "itc"), _ROMANCE),
    **dict.fromkeys(("celtic", "cel"), "br cy ga gd gv kw"),
    **dict.fromkeys(("scandinavia", "gmq"), _NORDIC),
    **dict(zip(("zle", "zls", "zlw"), _SLAVIC, strict=True)),
    **dict.fromkeys(("fiu", "urj"), "et fi hu se"),
    "bat": "lt ltg lv",
    "dra": "kn ml ta te",
    "gem": f"{_NORDIC} {_WEST_GERMANIC}",
    "gmw": _WEST_GERMANIC,
    "inc": "as bn gu hi mr ne or pa si ur",
    "north_eu": f"{_NORDIC} af de fy nl",
    "norway": "nb nn",
    "sami": "se sma smj smn sms",
    "sem": "am ar he mt ti",
    "sla": " ".join(_SLAVIC),
    "trk": "az ba cv kk ky tk tr tt ug uz",
}
_TAG = re.compile(
    r"(?P<language>[a-z]{2,3})(?:[_-](?P<script>[a-z]{4}))?(?:[_-](?P<territory>[a-z]{2}|\d{3}))?"
)


class LanguageTag(NamedTuple):
    """A parsed BCP 47 tag, such as `zh-Hant-TW`."""

    language: str  # the macrolanguage, where there is one
    script: str | None = None
    territory: str | None = None
    member: str | None = None  # the member of the macrolanguage, as Twi is of Akan

    @property
    def usual_script(self) -> str | None:
        """The tag's script, or if it has none the likeliest for its language and territory."""
        return self.script or _likeliest_script(self.base, self.territory)

    @property
    def base(self) -> str:
        """The language's one code, whatever its script and territory."""
        return _SAME_LANGUAGE.get(self.language, self.language)

    @property
    def code(self) -> str:
        """The language, with any script but its usual one: `zh`, `zh-Hant`, `sr-Latn`."""
        if not self.script and not self.territory:
            return self.base
        # Where CLDR knows no script for a language, any that a model names is taken for its usual.
        is_usual = _likeliest_script(self.base, None) in (self.usual_script, None)
        return self.base if is_usual else f"{self.base}-{self.usual_script}"

    @property
    def bcp47(self) -> str:
        """The tag as a file names its language: `pt-BR`."""
        return "-".join(filter(None, (self.language, self.script, self.territory)))

    @property
    def name(self) -> str:
        """The name in English, with the script only where that tells two forms apart."""
        name: str = _langcodes_language(language=self.language).language_name()
        if self.script is None:
            return name
        if self.script in ("Hans", "Hant") or self.code != self.base:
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

    text = text.strip().lower()
    match = _TAG.fullmatch(_ALIASES.get(text, text))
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


@lru_cache(1024)
def tag_of(code: str) -> LanguageTag:
    """Return the tag whose `code` this is."""
    language, _, script = code.partition("-")
    return LanguageTag(language, script or None)


def is_same_language(code: str | None, other_code: str | None) -> bool:
    """Return whether two tags, such as `pt_BR` and `pt`, are of one language and script."""
    first, second = (parse_tag(re.split("[@.]", text or "")[0]) for text in (code, other_code))
    return bool(first and second and first.code == second.code)


def languages_in(name: str) -> list[str]:
    """Return the codes that one side of a Marian model's name stands for, or none if it is unknown.

    The name is a language, a group such as `ROMANCE` or `zle`, or a list such as `da+nb+sv`.
    """
    names = _GROUPS.get(name.lower(), "").split() or name.split("+")
    tags = (tag for tag in map(parse_tag, names) if tag and not is_group(tag))
    return list(dict.fromkeys(tag.code for tag in tags))


def is_group(tag: LanguageTag) -> bool:
    """Return whether the tag stands for several languages, as Marian's `mul` and `roa` do."""
    return tag.language == "mul" or "languages" in tag.name.lower()


@lru_cache(1024)
def _likeliest_script(language: str, territory: str | None) -> str | None:
    from langcodes.data_dicts import LIKELY_SUBTAGS

    if language not in LIKELY_SUBTAGS:
        return None
    script: str | None = (
        _langcodes_language(language=language, territory=territory).maximize().script
    )
    return script


def _langcodes_language(**subtags: str | None) -> Any:
    import langcodes

    return langcodes.Language.make(**subtags)
