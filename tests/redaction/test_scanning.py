"""What is found in a text and what stays, with a tagger's mentions given by hand."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stdnum import luhn

from seqserve.redaction.finds import Find
from seqserve.redaction.placeholders import Redaction
from seqserve.redaction.policy import DEFAULT_TYPES
from seqserve.redaction.readable import ReadableText
from seqserve.redaction.scanner import Scanner

SCANNER = Scanner()


def redaction_of(text, *names):
    """Redact a text in which a tagger has found the first occurrence of each name."""
    readable = ReadableText(text)
    starts = map(readable.text.index, names)
    mentions = [(at, at + len(name), ["PER"], 0.9) for at, name in zip(starts, names, strict=True)]
    (finds,) = SCANNER.scan([readable.text], [mentions], list(DEFAULT_TYPES), [])["finds"]
    finds = [Find(*find)._replace(**readable.original_span(find)) for find in finds]
    return Redaction({"text": text}, {"text": finds})


def redacted(text, *names):
    return redaction_of(text, *names).fields["text"]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("EMAIL", "o'neil+news@mail.example.co.uk"),
        ("EMAIL", "jürgen@bücher.de"),
        ("EMAIL", "ann [at] example [dot] org"),
        ("EMAIL", "ann&#64;example.org"),
        ("PHONE", "+44 (0)20 7946 0958"),
        ("PHONE", "+14155552671"),
        ("PHONE", "(415) 555-2671 ext. 12"),
        ("PHONE", "415.555.2671"),
        ("PHONE", "555-0142"),
        ("PHONE", "06 12 34 56 78"),
        ("PHONE", "030/12345678"),
        ("PHONE", "０９０-１２３４-５６７８"),
        ("CARD", "4111 1111 1111 1111"),
        ("CARD", "3782-822463-10005"),
        ("CARD", "4111\u00a01111\u00a01111\u200b1111"),
        ("IBAN", "DE89 3704 0044 0532 0130 00"),
        ("IBAN", "gb82west12345698765432"),
        ("IP", "192.0.2.17"),
        ("IP", "2001:db8::8a2e:370:7334"),
        ("NATIONAL_ID", "536-90-4399"),
        ("NATIONAL_ID", "AB 12 34 56 C"),
        ("NATIONAL_ID", "12345678Z"),
        ("NATIONAL_ID", "RSSMRA85T10A562S"),
        ("NATIONAL_ID", "390.533.447-05"),
    ],
)
@pytest.mark.parametrize("sentence", ["{}", "It is {}.", "Use ({}) and then stop", "a,{},b"])
def test_a_value_goes_whole_and_comes_back(kind, value, sentence):
    text = sentence.format(value)
    redaction = redaction_of(text)
    assert redaction.fields["text"] == sentence.format(f"[{kind}_1]")
    assert redaction.restorer(keeps_order=False).restore(redaction.fields["text"]) == text


@pytest.mark.parametrize(
    "text",
    [
        "Call on 2026-03-14 or 14.03.2026 at 10:30:15.",
        "It cost $1,234,567.89, or 2 500 000 francs, in 1999-2004.",
        "Order 1234567890 has the ISBN 978-3-16-148410-0.",
        "4111 1111 1111 1112 fails its check, as DE00 3704 0044 does.",
        "Version 1.2.3.4 calls std::vector at 3.14159265358979.",
        "My passport expires in 2031, or on 01/02/2031.",
    ],
)
def test_other_numbers_stay(text):
    assert redacted(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Phone:\n467 3395", "Phone:\n[PHONE_1]"),
        ("My passport no. X1234567 is new", "My passport no. [NATIONAL_ID_1] is new"),
        ("Card 4111 1111 1111 1111 12/29", "Card [CARD_1] 12/29"),
        ("415-555-2671 415-555-2672", "[PHONE_1] [PHONE_2]"),
        ("Call 467 3395. Yes, I said so, 4673395", "Call [PHONE_1]. Yes, I said so, [PHONE_1]"),
        ("[EMAIL_1] is A@b.org or a@B.org", "[EMAIL_1] is [EMAIL_2] or [EMAIL_2]"),
    ],
)
def test_context_neighbours_and_numbering(text, expected):
    assert redacted(text) == expected


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        (
            "Nina Simone, NINA and simone's",
            ["Nina Simone"],
            "[PERSON_1], [PERSON_1] and [PERSON_1]'s",
        ),
        ("José Ruiz is jose_ruiz", ["José Ruiz"], "[PERSON_1] is [PERSON_1]"),
        ("Will Hart will go. Ask Will.", ["Will Hart"], "[PERSON_1] will go. Ask [PERSON_1]."),
        ("Al Day, Jo Day and Day", ["Al Day", "Jo Day"], "[PERSON_1], [PERSON_2] and [PERSON_3]"),
        ("Ask Jildau S Bouts today", ["Jildau"], "Ask [PERSON_1] today"),
        ("<li>Li <b>Wei</b></li>", ["Li <b>Wei"], "<li>[PERSON_1] <b>[PERSON_2]</b></li>"),
        ("Jos&eacute; left", ["José"], "[PERSON_1] left"),
        ("Ann is ann@example.org", ["Ann"], "[PERSON_1] is [EMAIL_1]"),
    ],
)
def test_a_name_goes_everywhere(text, names, expected):
    assert redacted(text, *names) == expected


def test_restoring_takes_what_a_model_makes_of_a_placeholder():
    redaction = redaction_of("Nina Simone sang. Nina left.", "Nina Simone")
    answer = "[person_1], PERSON_1 and [PERSON 1], but no [PERSON_2], person 1 or PERSON_11"
    assert redaction.restorer(keeps_order=False).restore(answer) == (
        "Nina Simone, Nina Simone and Nina Simone, but no [PERSON_2], person 1 or PERSON_11"
    )
    in_order = redaction.restorer(keeps_order=True)
    assert [in_order.restore("[PERSON_1]") for _ in range(2)] == ["Nina Simone", "Nina"]


def test_every_card_goes_however_it_is_grouped():
    rng = random.Random(0)
    for _ in range(300):
        digits = rng.choice("3456") + "".join(rng.choices("0123456789", k=14))
        digits += luhn.calc_check_digit(digits)
        card = rng.choice(["", " ", "-"]).join(re.findall("....", digits))
        assert redacted(f"Pay with {card}, please.") == "Pay with [CARD_1], please."


PIECES = [
    "Ann",
    " ",
    "\n",
    "a@b.org",
    "415-555-2671",
    "&amp;",
    "\u200b",
    "[",
    "]",
    "7",
    "-",
    "é",
    "<",
]


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_a_copy_of_the_redacted_text_restores_to_the_original(rest):
    redaction = redaction_of(f"Ann {rest}", "Ann")
    assert "a@b.org" not in redaction.fields["text"]
    assert redaction.restorer(keeps_order=True).restore(redaction.fields["text"]) == f"Ann {rest}"
