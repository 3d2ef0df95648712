"""Finds e-mail and IP addresses, IBANs, cards, national numbers and phone numbers.

A pattern finds each candidate, and a library checks it. Where a kind of number has no check digit,
as a local phone number or a driving licence has none, the words before it are evidence too. Every
repeat in these patterns is bounded or possessive, so a search takes linear time.
"""

import importlib
import ipaddress
from collections.abc import Iterator
from itertools import islice

import phonenumbers
import regex
from stdnum import iban, luhn

from seqserve.redaction.finds import Find, join_overlapping

_EMAIL = regex.compile(
    r"(?<![\w%+-])\w[\w.%+'-]{0,63}(?:@|%40| ?[\[(]at[\])] ?)"
    r"(?:[\w-]{1,63}+(?:\.| ?[\[(]dot[\])] ?)){1,8}\p{L}{2,24}+",
    regex.I,
)
_IP = regex.compile(
    r"(?<![\w.])(?<!(?i:version) )\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)"
    r"|(?<![\w:])(?:[0-9A-Fa-f]{0,4}:){2,7}(?:\d{1,3}(?:\.\d{1,3}){3}|[0-9A-Fa-f]{0,4})(?!\w)"
)
_IBAN = regex.compile(r"\b[A-Za-z]{2}\d\d(?:[ -]?[A-Za-z0-9]){11,30}")
_MIN_IBAN_CHARS = 15

# The groups of digits in a row, with what people put between those of one number.
_DIGIT_RUN = regex.compile(
    r"(?<![\d+])(?:\(?\+ ?|\()?\d++(?:(?:\)? ?-? ?\(|\) ?-? ?| - |[ ./-])\d++)*+"
    r"(?P<extension> ?(?i:x|ext\.?) ?\d{1,6})?"
)
_DIGITS = regex.compile(r"\d+")
_CARD_DIGITS, _PHONE_DIGITS = range(12, 20), range(7, 16)
_MAX_CARD_GROUPS = 5
_CARD_SHAPE = regex.compile(r"[1-68]\d{3,18}(?:[ .-]\d{4,15}){0,3}(?:[ .-]\d{1,3})?")

# The stdnum module that checks each national number, and the forms that need no word before them:
# those with letters, with punctuation of their own, or with a date of birth inside.
_NATIONAL_FORMS = {
    "us.ssn": r"\d{3}[ -]\d\d[ -]\d{4}",
    "us.itin": r"9\d\d-\d\d-\d{4}",
    "ca.sin": r"\d{3}-\d{3}-\d{3}",
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
    "mx.curp": r"[A-Z]{4}\d{6}[A-Z0-9]{8}",
    "es.dni": r"\d{8}-?[A-Z]",
    "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
    "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
    "fr.nir": r"[12] ?\d\d ?\d\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d",
    "de.idnr": r"\d\d \d{3} \d{3} \d{3}",
    "be.nn": r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d",
    "ch.ssn": r"756\.?\d{4}\.?\d{4}\.?\d\d",
    "pl.pesel": r"\d{11}",
    "no.fodselsnummer": r"\d{6} ?\d{5}",
    "se.personnummer": r"(?:\d\d)?\d{6}[-+]\d{4}",
    "dk.cpr": r"\d{6}-\d{4}",
    "fi.hetu": r"\d{6}[-+A]\d{3}[\dA-Y]",
    "cz.rc": r"\d{6}/\d{3,4}",
    "ro.cnp": r"\d{13}",
    "in_.aadhaar": r"\d{4} \d{4} \d{4}",
    "in_.pan": r"[A-Z]{5}\d{4}[A-Z]",
    "cn.ric": r"\d{17}[\dX]",
    "kr.rrn": r"\d{6}-\d{7}",
}
_NATIONAL_CHECKS = [
    (
        regex.compile(rf"(?<!\w|\d[.-])(?:{form})(?!\w|[.-]\d)", regex.I),
        importlib.import_module(f"stdnum.{module}").is_valid,
    )
    for module, form in _NATIONAL_FORMS.items()
]
_BRITISH_INSURANCE_NUMBER = regex.compile(r"\b[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]\b")
_NAMED_NATIONAL_NUMBER = regex.compile(
    r"(?i:\b(?:ssn|sin|itin|tin|nino|nhs|bsn|dni|nie|cpf|pesel|aadhaar|personnummer|steuer-?id"
    r"|social (?:security|insurance)|national (?:insurance|id\w*)|passport|identity|id card"
    r"|tax(?:payer)? (?:id\w*|number)|driv(?:ing|er['’]?s?) licen[cs]e)\b)"
    r"[^\d.!?]{0,24}?(?:(?i:no|nr)\. ?)?"
    r"(?<![\w$€£])(?P<number>(?:[A-Za-z]{1,4}-?)?\d(?:[ ./-]?\d|-?[A-Za-z]{1,2}(?![a-z])){4,20})"
)
_MIN_NATIONAL_DIGITS = 6

_CUE_CHARS = 48  # how far before a number a word about phones may be
_PHONE_CUE_BEFORE = regex.compile(
    r"(?i)(?:phone|\b(?:tel|telefon\w*|téléphone|mobile?|cell|fax|call\w*|ring|dial\w*|text\w*|sms"
    r"|whatsapp|messag\w+|voicemail|reach\w* \w+ (?:at|on)|contact\w*|hotline|landline|desk|office"
    r"|(?:my|his|her|our|their|your)(?: new| old| home| work)? number)\b)\D*\Z"
)
_PHONE_CUE_AFTER = regex.compile(r"(?i)[ (-]{1,3}(?:office|fax|mobile|cell|home|work)\b")
_OTHER_NUMBER_CUE = regex.compile(
    r"(?i)(?:\b(?:order|invoice|ticket|case|ref\w*|isbn|serial|tracking|account|id)\b"
    r"(?: ?(?:number|no\.?|is|:|#))*+ ?|[$€£¥#] ?|\w[_-]?)\Z"
)
_NO_PHONE = regex.compile(
    r"(?:\d\d?([./-])\d\d?\1(?:\d\d){1,2}|\d{4}([./-])\d\d?\2\d\d?)(?: .*)?"  # a date
    r"|\(?(?:1[5-9]|20)\d\d(?:(?: ?[-/] ?| )(?:1[5-9]|20)\d\d)+"  # years
    r"|[1-9]\d{0,2}(?:[ .]\d{3})*[ .]000|\d+\.\d+|\d+0 ?- ?\d+00"  # an amount, or a range of them
)
_NORTH_AMERICAN = regex.compile(r"(?:(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]|\d{3}-)\d{4}")
# A number with no country code and no word about phones must be one that one of these assigns.
_REGIONS = ("US", "GB", "DE", "FR", "ES", "IT", "AU", "IN", "BR")
_MIN_UNNAMED_PHONE_DIGITS = 9


def find_identifiers(text: str) -> list[Find]:
    """Return the identifiers of every type, in the text's order. None overlaps another."""
    finds = [*_emails(text), *_ip_addresses(text)]
    if _DIGITS.search(text):
        finds += [*_ibans(text), *_national_numbers(text)]
        finds += _cards_and_phones(_blank_out(text, join_overlapping(finds)), text)
    return join_overlapping(finds)


def _emails(text: str) -> Iterator[Find]:
    for match in _EMAIL.finditer(text):
        yield Find(match.start(), match.end(), "EMAIL", match[0].casefold())


def _ip_addresses(text: str) -> Iterator[Find]:
    for match in _IP.finditer(text):
        try:
            address = ipaddress.ip_address(match[0])
        except ValueError:
            continue
        if _DIGITS.search(match[0]):  # and not `::`, or a name in code such as `a::b`
            yield Find(match.start(), match.end(), "IP", str(address))


def _ibans(text: str) -> Iterator[Find]:
    for match in _IBAN.finditer(text, overlapped=True):
        # The pattern may have run on into the next words.
        for end in range(match.end(), match.start() + _MIN_IBAN_CHARS - 1, -1):
            written = text[match.start() : end]
            ends_a_word = written[-1].isalnum() and not text[end : end + 1].isalnum()
            if ends_a_word and iban.is_valid(written, check_country=False):
                yield Find(match.start(), end, "IBAN", iban.compact(written))
                break


def _national_numbers(text: str) -> Iterator[Find]:
    spans = [match.span() for match in _BRITISH_INSURANCE_NUMBER.finditer(text)]
    for match in _NAMED_NATIONAL_NUMBER.finditer(text):
        number = match["number"]
        if len(_digits_of(number)) >= _MIN_NATIONAL_DIGITS and not _NO_PHONE.fullmatch(number):
            spans.append(match.span("number"))
    for form, is_valid in _NATIONAL_CHECKS:
        for match in form.finditer(text):
            is_in_longer_number = text[match.end() : match.end() + 5].strip().isdigit()
            is_international = text[match.start() - 1 : match.start()] == "+"
            if not is_in_longer_number and not is_international and is_valid(match[0]):
                spans.append(match.span())
    for start, end in spans:
        yield Find(start, end, "NATIONAL_ID", "".join(filter(str.isalnum, text[start:end].upper())))


def _cards_and_phones(unclaimed: str, text: str) -> Iterator[Find]:
    """Yield those in `unclaimed`, which is `text` without its other identifiers."""
    # A card may pass another check by chance, and must still be found whole.
    cards = [card for run in _DIGIT_RUN.finditer(text) for card in _cards(text, *run.span())]
    yield from cards
    unclaimed = _blank_out(unclaimed, cards)
    for run in _DIGIT_RUN.finditer(unclaimed):
        end = run.start("extension") if run["extension"] else run.end()
        digits = _digits_of(unclaimed[run.start() : end])
        if len(digits) < _PHONE_DIGITS.start:
            continue
        is_in_brackets = run[0][0] == "(" and run[0].count("(") > run[0].count(")")
        start = run.start() + is_in_brackets
        if len(digits) in _PHONE_DIGITS and _is_phone(unclaimed, start, end):
            yield Find(start, run.end(), "PHONE", digits)
        elif len(digits) > _MIN_UNNAMED_PHONE_DIGITS + 1 and not run[0].isdigit():
            # It may be several numbers in a row. The library's own search can part them.
            for match in phonenumbers.PhoneNumberMatcher(run[0], _REGIONS[0], max_tries=20):
                span = run.start() + match.start, run.start() + match.end
                yield Find(*span, "PHONE", _digits_of(match.raw_string))


def _cards(text: str, start: int, end: int) -> Iterator[Find]:
    """Yield the cards in a run of digits, which may go on with an expiry date or the like."""
    if text[start] == "+":
        return
    groups = [group.span() for group in _DIGITS.finditer(text, start, end)]
    taken_up_to = start
    for index, (first, _) in enumerate(groups):
        is_fraction = first > start and text[first - 1] == "."
        if first < taken_up_to or is_fraction:
            continue
        for _, last in reversed(groups[index : index + _MAX_CARD_GROUPS]):
            if _CARD_SHAPE.fullmatch(text, first, last):
                digits = _digits_of(text[first:last])
                if len(digits) in _CARD_DIGITS and luhn.is_valid(digits):
                    yield Find(first, last, "CARD", digits)
                    taken_up_to = last
                    break


def _is_phone(text: str, start: int, end: int) -> bool:
    written, before = text[start:end], text[max(0, start - _CUE_CHARS) : start]
    if "+" in written:
        return _is_number_in(written, None, must_be_assigned=False)
    if _NO_PHONE.fullmatch(written) or _OTHER_NUMBER_CUE.search(before):
        return False
    if _PHONE_CUE_BEFORE.search(before) or _PHONE_CUE_AFTER.match(text, end):
        return True
    if _NORTH_AMERICAN.fullmatch(written):
        return True
    if len(_digits_of(written)) < _MIN_UNNAMED_PHONE_DIGITS:
        return False
    has_prefix = written[0] in "0("  # for a trunk, a country or an area, which no amount has
    regions = islice(_REGIONS, 1 if written.isdigit() and not has_prefix else None)
    return any(_is_number_in(written, region, not has_prefix) for region in regions)


def _is_number_in(written: str, region: str | None, must_be_assigned: bool) -> bool:
    try:
        number = phonenumbers.parse(written, region)
    except phonenumbers.NumberParseException:
        return False
    if must_be_assigned:
        return phonenumbers.is_valid_number(number)
    return phonenumbers.is_possible_number(number)


def _digits_of(text: str) -> str:
    return "".join(_DIGITS.findall(text))


def _blank_out(text: str, finds: list[Find]) -> str:
    """Return the text with `|` in place of each character of these sorted finds."""
    parts, end = [], 0
    for find in finds:
        parts += [text[end : find.start], "|" * (find.end - find.start)]
        end = find.end
    return "".join([*parts, text[end:]])
