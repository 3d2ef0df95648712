"""gettext's catalogs (.po) and templates (.pot).

What is translated depends on the catalog's Language header:

- The target language, or none: only the entries that have no translation yet.
- The source language: every entry, from its msgstr where it has one.
- Any other language: every entry, from its msgid.

A new translation is marked fuzzy, which is gettext's word for one that needs review.
"""

import gettext
import re
from typing import NamedTuple

import polib
import regex
from babel import Locale, UnknownLocaleError
from babel.messages.plurals import PLURALS, get_plural

from seqserve.text.languages import LanguageTag, is_same_language
from seqserve.translation.files.base import (
    FORM_SEPARATOR,
    DocumentError,
    FileLanguages,
    FromMemory,
    ParsedFile,
    TranslationUnit,
    decode_text,
)
from seqserve.translation.files.outline import Outline, OutlineEntry, escape_key
from seqserve.translation.message.plurals import SAMPLE_NUMBERS, showing_count

# A template has the word CHARSET where a catalog names its encoding.
_CHARSET = re.compile(rb'^"Content-Type:[^\n]*charset=(?!CHARSET)([\w-]+)', re.MULTILINE)
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*(?P<count>[1-6])\s*;\s*plural\s*=\s*(?P<rule>[^;]+)")
_LONGER_THAN_ANY_PATH = 5000
_NUMBERED_FORMATS = ("awk", "c", "java-printf", "objc", "perl", "php", "tcl")
_PRINTF_FORMATS = (*_NUMBERED_FORMATS, "gcc-internal", "go", "javascript", "lua", "python", "ruby")
_NOT_MESSAGES = ("translator-credits", "translator_credits")  # they ask for the translators' names
_FROM_MEMORY = "From the translation memory"
_STRINGS = r'"(?:[^"\\\n]++|\\.)*+"(?:\s*\n[ \t]*+"(?:[^"\\\n]++|\\.)*+")*+'
# An entry, whose translator's comments come before its `own` lines; or a comment; or a fault.
_ENTRY = regex.compile(
    r"(?:#(?:[ \t][^\n]*+|\r?)\n)*+(?P<own>)(?:#[^~\n][^\n]*+\n)*+"
    rf"(?:msgctxt\s*+(?P<context>{_STRINGS})\s++)?msgid\s*+(?P<id>{_STRINGS})"
    rf"(?:\s++msgid_plural\s*+{_STRINGS})?(?:\s++msgstr(?:\[\d\])?\s*+(?P<form>{_STRINGS}))++"
    r"|#[^\n]*+|(?P<broken>[^\s\ufeff])"
)


class _PluralRules(NamedTuple):
    """What a Plural-Forms header says of a language."""

    header: str
    numbers: list[list[int]]  # for each form, some that take it


class _MissingTranslation(NamedTuple):
    entry: polib.POEntry
    form: int | None  # the index of a plural form, or None if the entry has no plural
    source_text: str
    plural_count: int | None = None


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return a text for each translation that the catalog lacks.

    Raises DocumentError if it is not a catalog, or if it has plurals and neither it nor babel has
    the plural rules of the target language.
    """
    catalog = _parse(data, encoding)
    headers = catalog.metadata
    catalog_language = headers.get("Language")
    is_target = not catalog_language or is_same_language(catalog_language, languages.target)
    is_source = not is_target and is_same_language(catalog_language, languages.source or "en")

    plural_rules = _parse_plural_rules(headers.get("Plural-Forms", "")) if is_target else None
    plural_rules = _parse_plural_rules(languages.plural_forms) or plural_rules
    plural_rules = plural_rules or _babel_plural_rules(languages.target)

    missing: list[_MissingTranslation] = []
    for entry in catalog:
        if entry.obsolete or entry.msgid in _NOT_MESSAGES:
            continue
        if entry.msgid_plural:
            if plural_rules is None:
                raise _no_plural_rules_error(languages.target, entry)
            missing += _reset_plurals(entry, plural_rules, is_target=is_target, is_source=is_source)
        elif is_source and entry.msgstr:
            missing.append(_MissingTranslation(entry, None, entry.msgstr))
        elif not (is_target and entry.msgstr):
            missing.append(_MissingTranslation(entry, None, entry.msgid))

    def render(translations: list[str]) -> bytes:
        for (entry, form, *_), translation in zip(missing, translations, strict=True):
            if form is None:
                entry.msgstr = translation
            else:
                entry.msgstr_plural[form] = translation
            entry.flags = list(dict.fromkeys(["fuzzy", *entry.flags]))
            if isinstance(translation, FromMemory) and _FROM_MEMORY not in entry.tcomment:
                entry.tcomment = f"{entry.tcomment}\n{_FROM_MEMORY}".strip()
        if not (is_target and catalog_language):
            headers["Language"] = languages.target.replace("-", "_")
        if plural_rules is None:
            headers.pop("Plural-Forms", None)  # it is another language's, and no entry needs one
        else:
            headers["Plural-Forms"] = plural_rules.header
        headers["Content-Type"] = "text/plain; charset=UTF-8"
        return str(catalog).encode()

    units = [_unit(entry, text, count) for entry, _, text, count in missing]
    return ParsedFile(units, render, language=catalog_language if is_source else None)


def outline(text: str) -> Outline:
    """Return a catalog's outline, whose messages are its translations. Raises DocumentError."""
    entries = []
    for match in _ENTRY.finditer(text):
        if match["broken"]:
            line = text.count("\n", 0, match.start("broken")) + 1
            raise DocumentError("it is not a gettext catalog", line)
        if match["id"]:
            key = _key(
                _joined(match["context"]) if match["context"] else None, _joined(match["id"])
            )
            forms = [_joined(form) for form in match.captures("form")]
            entry = OutlineEntry(
                key, match.start(), match.end(), value=(match.start("own"), match.end())
            )
            entry.message = FORM_SEPARATOR.join(forms) if all(forms) else ""
            entries.append(entry)
    header = next((entry.message for entry in entries if not entry.key), None)
    plural_forms = re.search("(?m)^Plural-Forms: *(.*)", header or "")
    root = OutlineEntry("", 0, len(text), entries)
    return Outline(text, root, _as_obsolete, plural_forms[1] if plural_forms else "")


def finished_translations(
    data: bytes, encoding: str
) -> tuple[str, list[tuple[TranslationUnit, str]]]:
    """Return a catalog's language, and each unit that has a translation which is not fuzzy."""
    catalog = _parse(data, encoding)
    rules = _parse_plural_rules(catalog.metadata.get("Plural-Forms", ""))
    pairs = []
    for entry in catalog.translated_entries():
        forms = dict(entry.msgstr_plural)
        if not entry.msgid_plural:
            pairs.append((_unit(entry, entry.msgid, None), entry.msgstr))
        elif rules:
            for _, form, text, count in _reset_plurals(
                entry, rules, is_target=False, is_source=False
            ):
                pairs.append((_unit(entry, text, count), forms.get(form or 0, "")))
    return catalog.metadata.get("Language", ""), pairs


def _unit(entry: polib.POEntry, text: str, count: int | None) -> TranslationUnit:
    formats = {flag.removesuffix("-format") for flag in entry.flags}
    is_printf = not formats.isdisjoint(_PRINTF_FORMATS)
    return TranslationUnit(
        text,
        entry.linenum or 1,
        "message",
        syntax="java" if "java" in formats else "printf" if is_printf else "auto",
        plural_count=count,
        may_number=not formats.isdisjoint(_NUMBERED_FORMATS),
        key=escape_key(_key(entry.msgctxt, entry.msgid)),
    )


def _key(context: str | None, msgid: str) -> str:
    return msgid if context is None else f"{context}|{msgid}"


def _joined(literals: str) -> str:
    text = "".join(line.strip()[1:-1] for line in literals.split("\n"))
    return str(polib.unescape(text)) if "\\" in text else text


def _as_obsolete(entry: str) -> str:
    """gettext keeps an entry whose source is gone, as a comment."""
    return re.sub(r'(?m)^(?=msg|")', "#~ ", re.sub(r"(?m)^#[:.|].*\n", "", entry))


def _parse(data: bytes, encoding: str) -> polib.POFile:
    if charset := _CHARSET.search(data):
        encoding = charset[1].decode()
    text = decode_text(data, encoding).removeprefix("\ufeff")
    # If the text is also the path of a file, polib reads that file. The padding rules this out.
    padded = text + "\n" + " " * _LONGER_THAN_ANY_PATH
    try:
        return polib.pofile(padded, wrapwidth=79)
    except OSError as error:
        line = re.search(r"line (\d+)", str(error))
        raise DocumentError("it is not a gettext catalog", int(line[1]) if line else None) from None


def _reset_plurals(
    entry: polib.POEntry, rules: _PluralRules, *, is_target: bool, is_source: bool
) -> list[_MissingTranslation]:
    """Leave in the entry only its forms in the target language, and return those that it lacks."""
    existing = {form: text for form, text in entry.msgstr_plural.items() if text}
    singular, plural = entry.msgid, entry.msgid_plural
    if is_source:
        singular, plural = existing.get(0, singular), existing.get(1, plural)

    entry.msgstr_plural = {}
    missing = []
    for form, numbers in enumerate(rules.numbers):
        if is_target and form in existing:
            entry.msgstr_plural[form] = existing[form]
        else:
            count = numbers[0] if numbers else None
            source_text = singular if count == 1 else plural
            if count == 1 and len(numbers) > 1:
                source_text = showing_count(singular, plural)
            missing.append(_MissingTranslation(entry, form, source_text, count))
    return missing


def _parse_plural_rules(header: str) -> _PluralRules | None:
    """Parse a Plural-Forms header. Returns None if it is empty, or is a template's blank one."""
    match = _PLURAL_FORMS.search(header)
    if not match:
        return None
    try:
        form_for = gettext.c2py(match["rule"])
        numbers = [
            [number for number in SAMPLE_NUMBERS if form_for(number) == form]
            for form in range(int(match["count"]))
        ]
    except (ValueError, ArithmeticError):
        raise DocumentError("its Plural-Forms is not valid") from None
    return _PluralRules(header, numbers)


def _babel_plural_rules(tag: str) -> _PluralRules | None:
    """Return babel's rules for a language, or None if it has none."""
    try:
        locale = Locale.parse("pt_PT" if tag == "pt-PT" else tag.split("-")[0])
    except (UnknownLocaleError, ValueError):
        return None
    if locale.language not in PLURALS:  # `get_plural` would give the rules of English
        return None
    return _parse_plural_rules(get_plural(locale).plural_forms)


def _no_plural_rules_error(tag: str, entry: polib.POEntry) -> DocumentError:
    name = LanguageTag(tag.split("-")[0]).name
    return DocumentError(
        f"it has a plural, and the plural rules of {name} ({tag}) are not known. Make a catalog "
        "for that language with msginit, fill in its Plural-Forms header, and translate that",
        entry.linenum,
    )
