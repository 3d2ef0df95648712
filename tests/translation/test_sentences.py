"""From a text to a model's input and back, with functions for models."""

import codecs
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqserve.text.instructions import find_instruction
from seqserve.text.languages import LanguageTag
from seqserve.translation import letters
from seqserve.translation.check import rules
from seqserve.translation.check.amounts import restore_amounts
from seqserve.translation.segment.lines import mask
from seqserve.translation.segment.masked_text import MaskedText
from seqserve.translation.segment.normalize import normalize
from seqserve.translation.segment.patterns import PatternMatcher
from seqserve.translation.segment.placeholders import PLACEHOLDER_FORMATS
from seqserve.translation.segment.protect import find_protected
from seqserve.translation.segment.splitter import Splitter

PROTECTED = """%s %(count)d %1$s %.2f %1 %@ {code} {0} {{user.name}} ${total} $name %{count} <br/>
</b> &amp; https://example.com/a_(b)?lang=en#top www.example.org/english ada.l@example.co.uk
/var/log/error.log ~/notes ./run C:\\Users\\ada docs/guide.md config.yaml max_new_tokens --dry-run
👩‍👩‍👧 👍🏽 🇩🇪 1️⃣ ❤️ Łukasz 10⁶ [X12X] @ada""".split()
PROTECTED += ["`make the thing`", "{n, plural, one {# file} other {{n} files}}", '<a href="a b">']
WORDS = [
    "The road",
    "was closed",
    "THE SHOP",
    "IS OPEN",
    "hel\u00admet",
    "a\u200bb",
    "e\u0301",
    "X1",
]
WORDS += ["25", "汉字", "- item", "İ", "\ue000"]
BETWEEN = [" ", " ", " ", ". ", ", ", "\n", "\r\n\r\n", " (", ") ", ' "', "\t", "  "]
TEXTS = st.lists(st.tuples(st.sampled_from(PROTECTED + WORDS * 4), st.sampled_from(BETWEEN)))


def is_lost(character):
    return character in "Ł⁶"


def sentences(text, room=999, line_breaks="auto", form=PLACEHOLDER_FORMATS[0]):
    masked = mask(text, find_protected(text, is_lost), line_breaks)
    splitter = Splitter(masked, "en", len, room, lambda span: span[1] - span[0] - room)
    return [normalize(MaskedText(text, masked), span, form) for span in splitter.sentences()]


def translated(text, model, **how):
    parts, at = [], 0
    for sentence in sentences(text, **how):
        parts += [text[at : sentence.start], sentence.restore(model(sentence.model_text))]
        at = sentence.end
    return "".join([*parts, text[at:]])


def scrambled(text):
    """It changes every word but a placeholder."""
    return re.sub(r"\b[A-Za-z]{2,}\b", lambda word: codecs.encode(word[0], "rot13"), text)


def read(text, **how):
    return [sentence.model_text for sentence in sentences(text, **how)]


@given(
    st.text() | TEXTS.map(lambda parts: "".join(map("".join, parts))),
    st.sampled_from(PLACEHOLDER_FORMATS),
)
@settings(max_examples=300)
def test_with_a_model_that_copies_any_text_comes_back_unchanged(text, form):
    assert translated(text, str, form=form) == text
    assert translated(text, str, room=30) == text


@given(TEXTS)
@settings(max_examples=300)
def test_what_is_protected_comes_back_once_and_is_never_read(parts):
    text = "".join(f"{part} {between}" for part, between in parts)
    answer, seen = translated(text, scrambled), " ".join(read(text))
    for one in {part for part, _ in parts}.intersection(PROTECTED):
        assert answer.count(one) == text.count(one)
        assert one not in seen


@pytest.mark.parametrize("one", PROTECTED)
def test_each_kind_is_one_span_in_a_sentence(one):
    text = f"Please see {one}, and then {one}."
    assert [text[span.start : span.end] for span in find_protected(text, is_lost)] == [one] * 2


@pytest.mark.parametrize(
    "text",
    ["It is 100% sure and/or 5%off.", "He paid $5 or US$m, i.e. 3/4.", "If a < b and c > d, go."],
)
def test_ordinary_text_goes_as_it_is(text):
    (sentence,) = sentences(text)
    assert (sentence.model_text, sentence.needs_restoring) == (text, False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It ended. (It rained. We left.) Bye.", ["It ended.", "It rained.", "We left.", "Bye."]),
        ("He left (at 5 p.m.) and slept.", ["He left (at 5 p.m.) and slept."]),
        (
            "Great work 👏 The client smiled 😊 We start.",
            ["Great work", "The client smiled", "We start."],
        ),
        ("Click the 🔍 Search button.", ["Click the X1 Search button."]),
        ("She asked me to turn\nthe lights off.", ["She asked me to turn the lights off."]),
        ("> It is a well-\n> known fact.", ["It is a well-known fact."]),
        ("milk\neggs\nbuy some bread\ncall mum", ["milk", "eggs", "buy some bread", "call mum"]),
        ("Anna Smith\n12 High Street\nLondon", ["Anna Smith", "12 High Street", "London"]),
        (
            "Steps:\n1. Open it and\n   wait a bit.\n- Go",
            ["Steps:", "Open it and wait a bit.", "Go"],
        ),
        ("The storm\nIt closed the road.", ["The storm", "It closed the road."]),
        ("<p>One</p><p>Click <b>Save</b> now.</p>", ["One", "Click X1 Save X2 now."]),
        ("Run:\n```\nmake it. Now\n```\nDone", ["Run:", "Done"]),
        ("See example.com/a.B. Then go.", ["See X1.", "Then go."]),
        ("THE SHOP IS SHUT, I THINK", ["The shop is shut, I think"]),
        ("USA", ["USA"]),
        ("Chil\u00addren\u200b wear it.", ["Children wear it."]),
        ("%d of 25 files, X1 %s", ["35 of 25 files, X1 X2"]),
    ],
)
def test_what_the_model_reads(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize("width", range(32, 100, 7))
def test_wrapping_changes_no_sentence(width):
    text = (
        "Mr. Lee told reporters in London that Prime Minister Theresa May would visit New York on "
        "Monday. The trip, at 3 million pounds, was planned by Foreign Office staff in 2018."
    )
    assert read(textwrap.fill(text, width)) == read(text)


def test_line_breaks_can_be_kept_or_joined():
    assert read("She asked me to\nturn it off.", line_breaks="keep") == [
        "She asked me to",
        "turn it off.",
    ]
    assert read("Anna\nSmith\n\nLondon", line_breaks="join") == ["Anna Smith", "London"]


def test_the_way_back():
    (sentence,) = sentences("Open <b>%s</b> or <i>THAT</i> file{s} now")
    assert sentence.model_text == "Open X1 or X2 THAT X3 file X4 now"
    assert sentence.restore("X2 a x 1 DAS X3 Datei X4") == "<b>%s</b> a <i>DAS</i> Datei{s}"
    for wrong in ("X1 X2 X3", "X1 X1 X2 X3 X4", "X1 X2 X3 X4 X5"):
        assert sentence.restore(wrong) is None
    assert [sentence.document.source[a:b] for a, b in sentence.fragments()] == [
        "Open",
        "or",
        "THAT",
        "file",
        "now",
    ]
    (loud,) = sentences("OPEN {name} NOW")
    assert loud.restore("Öffnen Sie X1 groß") == "ÖFFNEN SIE {name} GROSS"


def test_offsets_lead_from_the_text_as_sent():
    text = "Hi. Ask {name} a\u00adbout Ada."
    _, sentence = sentences(text)
    start = text.index("Ada")
    assert (
        sentence.model_text[sentence.to_model(start) : sentence.to_model(start + 3, True)] == "Ada"
    )


def test_a_callers_pattern_is_protected_and_cannot_run_for_ever():
    (matches,) = PatternMatcher().match([r"SKU-\d+"], ["Buy SKU-12 now"])["matches"]
    (span,) = find_protected("Buy SKU-12 now", is_lost, matches)
    assert span[:2] == (4, 10)
    assert (
        "takes over 1 s"
        in PatternMatcher().match([r"(a|aa)+\1b?$"], ["a" * 50_000 + "!"])["problem"]
    )


@pytest.mark.parametrize(
    ("text", "typed", "source", "target"),
    [
        ("translate English to German: Hi", "translate English to German: ", "en", "de"),
        ("Translate from French into Brazilian Portuguese:Hi", None, "fr", "pt"),
        ("Translate the following sentence to Romanian:\nHi", None, None, "ro"),
        (">>deu<< Hi", ">>deu<< ", None, "de"),
        ("summarize: Hi", "summarize: ", None, None),
        ("Note: Hi", "", None, None),
    ],
)
def test_instructions(text, typed, source, target):
    found = find_instruction(text)
    assert found.text == (text.removesuffix("Hi") if typed is None else typed)
    assert [tag and tag.language for tag in (found.source, found.target)] == [source, target]


@pytest.mark.parametrize(
    ("source", "answer", "codes"),
    [
        (
            "It cost 1,500.50 at 5pm for 3 cats.",
            "Es kostete 1.500,50 um 17 Uhr für drei Katzen.",
            [],
        ),
        ("The bill came to 250 euros in all.", "Die Rechnung betrug 25 Euro.", ["numbers_differ"]),
        ("Nina Simone lived in Paris.", "Nina Simone lebte in Paris.", []),
        ("The road to the coast was closed on Monday.", "Die Straße.", ["incomplete"]),
        ("Save changes", "Save changes", ["untranslated"]),
        ("Manchester City", "Manchester City", []),
        ("The 19th war, of 1950-53.", "Der XIX. Krieg, von 1950 bis 1953.", []),
        ("It is a long way.", "Es ist ein Weg, ein Weg, ein Weg, ein Weg.", ["repeats"]),
        (
            "The staff were rude.",
            "The hotel is very clean and the staff were helpful.",
            ["wrong_language"],
        ),
    ],
)
def test_checks(source, answer, codes):
    assert [code for code, _ in rules.find_problems(source, answer, "en", "de", False)] == codes


@pytest.mark.parametrize(
    ("language", "written", "restored"),
    [
        ("de", "?nderung der ?ffnungszeiten", "Änderung der Öffnungszeiten"),
        ("de", "Nach ? 7 und ? 8", "Nach § 7 und ? 8"),
        ("de", "Die ?lförderung und ?xyz", "Die Ölförderung und ?xyz"),
        ("fr", "?uvre de c?ur. ? 8 h, l'?uvre", "Œuvre de cœur. À 8 h, l'œuvre"),
        ("ro", "?i apoi", "Și apoi"),
    ],
)
def test_a_letter_is_restored_only_into_a_real_word(language, written, restored):
    answer, lacking = written.replace("?", letters.UNKNOWN), set("ÄÖÀŒœÂÎȘȚ")
    actual = letters.restore_letters("Section 7", answer, LanguageTag(language), lacking.isdisjoint)
    assert actual.replace(letters.UNKNOWN, "?") == restored


@pytest.mark.parametrize(
    ("source", "written", "restored"),
    [
        ("1,250.50", "1,250,50", "1,250.50"),
        ("1,250.50", "1.250,50", "1.250,50"),
        ("1,250.50", "1 250,50", "1 250,50"),
        ("1.250", "1 250", "1.250"),
        ("3.5 of 10,000", "3,5 von 10.000", "3,5 von 10.000"),
        ("1.2.3", "1,2,3", "1.2.3"),
    ],
)
def test_an_amount_keeps_its_value(source, written, restored):
    assert restore_amounts(source, written, "en", "de") == restored
