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
from babel import Locale, UnknownLocaleError
from babel.messages.plurals import PLURALS, get_plural

from seqserve.text.languages import LanguageTag, is_same_language
from seqserve.translation.files.base import (
    DocumentError,
    FileLanguages,
    ParsedFile,
    TranslationUnit,
    decode_text,
)

# A template has the word CHARSET where a catalog names its encoding.
_CHARSET = re.compile(rb'^"Content-Type:[^\n]*charset=(?!CHARSET)([\w-]+)', re.MULTILINE)
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*(?P<count>[1-6])\s*;\s*plural\s*=\s*(?P<rule>[^;]+)")
_LONGER_THAN_ANY_PATH = 5000


class _PluralRules(NamedTuple):
    """What a Plural-Forms header says of a language."""

    header: str
    form_count: int
    singular_form: int | None  # the index of the form for 1, unless that is also the form for 5


class _MissingTranslation(NamedTuple):
    entry: polib.POEntry
    form: int | None  # the index of a plural form, or None if the entry has no plural
    source_text: str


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
    if plural_rules is None:
        plural_rules = _babel_plural_rules(languages.target)

    missing: list[_MissingTranslation] = []
    for entry in catalog:
        if entry.obsolete:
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
        for (entry, form, _), translation in zip(missing, translations, strict=True):
            if form is None:
                entry.msgstr = translation
            else:
                entry.msgstr_plural[form] = translation
            entry.flags = list(dict.fromkeys(["fuzzy", *entry.flags]))
        if not (is_target and catalog_language):
            headers["Language"] = languages.target.replace("-", "_")
        if plural_rules is None:
            headers.pop("Plural-Forms", None)  # it is another language's, and no entry needs one
        else:
            headers["Plural-Forms"] = plural_rules.header
        headers["Content-Type"] = "text/plain; charset=UTF-8"
        return str(catalog).encode()

    units = [
        TranslationUnit(text, entry.linenum or 1, is_message=True) for entry, _, text in missing
    ]
    return ParsedFile(units, render, language=catalog_language if is_source else None)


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
    for form in range(rules.form_count):
        if is_target and form in existing:
            entry.msgstr_plural[form] = existing[form]
        else:
            source_text = singular if form == rules.singular_form else plural
            missing.append(_MissingTranslation(entry, form, source_text))
    return missing


def _parse_plural_rules(header: str) -> _PluralRules | None:
    """Parse a Plural-Forms header. Returns None if it is empty, or is a template's blank one."""
    match = _PLURAL_FORMS.search(header)
    if not match:
        return None
    try:
        form_for = gettext.c2py(match["rule"])
        singular_form = form_for(1) if form_for(1) != form_for(5) else None
    except (ValueError, ArithmeticError):
        raise DocumentError("its Plural-Forms is not valid") from None
    return _PluralRules(header, int(match["count"]), singular_form)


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
