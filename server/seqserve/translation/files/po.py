"""Gettext's catalogs. A new translation is marked fuzzy, which is gettext's word for review."""

import gettext
import re

import polib
from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from seqserve.translation.files.base import (
    Document,
    DocumentError,
    Languages,
    Unit,
    decoded,
    is_language,
)

_CHARSET = re.compile(rb'^"Content-Type:[^\n]*charset=(?!CHARSET)([\w-]+)', re.M)
_FORMS = re.compile(r"nplurals\s*=\s*([1-6])\s*;\s*plural\s*=\s*([^;]+)")


def read(data: bytes, languages: Languages, encoding: str) -> Document:
    """A catalog in another language is a source, and none of its translations is kept."""
    catalog = _parse(data, encoding)
    header, language = catalog.metadata, catalog.metadata.get("Language")
    keeps = not language or is_language(language, languages.target)
    is_source = not keeps and is_language(language, languages.source or "en")
    forms = header.get("Plural-Forms", "") if keeps else ""
    forms = forms if _FORMS.search(forms) else _plural_forms(languages.target)
    count, singular = _counts(forms)
    wanted: list[tuple[polib.POEntry, int | None, str]] = []
    for entry in (entry for entry in catalog if not entry.obsolete):
        own = {number: text for number, text in entry.msgstr_plural.items() if text}
        if not entry.msgid_plural and not (keeps and entry.msgstr):
            wanted.append((entry, None, (is_source and entry.msgstr) or entry.msgid))
        elif entry.msgid_plural:
            texts = [entry.msgid, entry.msgid_plural]
            texts = [own.get(at, text) for at, text in enumerate(texts)] if is_source else texts
            entry.msgstr_plural = {at: own[at] for at in range(count) if keeps and at in own}
            lacking = (at for at in range(count) if at not in entry.msgstr_plural)
            wanted += [(entry, at, texts[at != singular]) for at in lacking]

    def render(answers: list[str]) -> bytes:
        for (entry, form, _), answer in zip(wanted, answers, strict=True):
            if form is None:
                entry.msgstr = answer
            else:
                entry.msgstr_plural[form] = answer
            entry.flags = list(dict.fromkeys(["fuzzy", *entry.flags]))
        header["Language"] = (keeps and language) or languages.target.replace("-", "_")
        header["Plural-Forms"], header["Content-Type"] = forms, "text/plain; charset=UTF-8"
        return str(catalog).encode()

    units = [Unit(text, entry.linenum or 1, is_message=True) for entry, _, text in wanted]
    return Document(units, render, language if is_source else None)


def _parse(data: bytes, encoding: str) -> polib.POFile:
    named = _CHARSET.search(data)
    text = decoded(data, named[1].decode() if named else encoding).removeprefix("\ufeff")
    try:
        # polib reads the file that a text names, if there is one. No path is this long.
        return polib.pofile(f"{text}\n{' ' * 5000}", wrapwidth=79)
    except OSError as error:
        line = re.search(r"line (\d+)", str(error))
        raise DocumentError("it is not a gettext catalog", int(line[1]) if line else None) from None


def _plural_forms(language: str) -> str:
    try:
        return get_plural(language.split("-")[0] if language != "pt-BR" else "pt_BR").plural_forms
    except (UnknownLocaleError, ValueError):
        return get_plural("en").plural_forms


def _counts(forms: str) -> tuple[int, int | None]:
    """How many forms there are, and which is only for the singular."""
    found = _FORMS.search(forms)
    assert found is not None
    try:
        form_of = gettext.c2py(found[2])
        return int(found[1]), form_of(1) if form_of(1) != form_of(5) else None
    except (ValueError, ArithmeticError):
        raise DocumentError("its Plural-Forms is not valid") from None
