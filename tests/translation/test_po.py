"""A gettext catalog gets the plural rules of its target language, and never another's."""

import gettext

import polib
import pytest

from seqserve.translation.files import po
from seqserve.translation.files.base import DocumentError, FileLanguages

SINGULAR = 'msgid "Open"\nmsgstr ""\n'
PLURAL = 'msgid "%d dog"\nmsgid_plural "%d dogs"\nmsgstr[0] ""\nmsgstr[1] ""\n'
TWO_FORMS = "nplurals=2; plural=(n > 1);"


def headers(language, plural_forms):
    return f'msgid ""\nmsgstr ""\n"Language: {language}\\n"\n"Plural-Forms: {plural_forms}\\n"\n\n'


def translate(catalog, target):
    """Return the catalog as it is written when each text is its own translation."""
    parsed = po.read(catalog.encode(), FileLanguages("en", target), "utf-8")
    return polib.pofile(parsed.render([unit.text for unit in parsed.units]).decode())


@pytest.mark.parametrize(
    ("target", "forms"),
    [("ja", ["%d dogs"]), ("de-AT", ["%d dog", "%d dogs"]), ("pl", ["%d dog", *["%d dogs"] * 2])],
)
def test_a_plural_gets_each_form_of_the_target_language(target, forms):
    catalog = translate(PLURAL, target)
    assert catalog[0].msgstr_plural == dict(enumerate(forms))
    assert catalog.metadata["Plural-Forms"].startswith(f"nplurals={len(forms)};")


# babel has no locale for the first, and a locale with no plural rules for the second.
@pytest.mark.parametrize(("target", "name"), [("ay", "Aymara"), ("tg", "Tajik")])
def test_a_plural_is_refused_where_the_rules_are_not_known(target, name):
    with pytest.raises(DocumentError, match=rf"{name} \({target}\) are not known.*Plural-Forms"):
        translate(headers("fr", TWO_FORMS) + PLURAL, target)


def test_a_catalog_can_bring_its_own_rules():
    catalog = translate(headers("tg", TWO_FORMS) + PLURAL, "tg")
    assert catalog[0].msgstr_plural == {0: "%d dog", 1: "%d dogs"}
    assert catalog.metadata["Plural-Forms"] == TWO_FORMS


def test_a_catalog_with_no_plural_needs_no_rules():
    catalog = translate(headers("fr", TWO_FORMS) + SINGULAR, "tg")
    assert catalog[0].msgstr == "Open"
    assert "Plural-Forms" not in catalog.metadata


@pytest.mark.parametrize(("target", "form_of_zero"), [("pt-BR", 0), ("pt-PT", 2)])
def test_zero_is_singular_in_brazil_and_plural_in_portugal(target, form_of_zero):
    rule = translate(PLURAL, target).metadata["Plural-Forms"].partition("plural=")[2]
    assert gettext.c2py(rule.rstrip(";"))(0) == form_of_zero
