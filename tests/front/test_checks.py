"""Each translation is checked against its source, and tried again if it has lost something."""

import json
import re

import pytest

from support.server import error_of, together
from support.shared_server import shared_model

small = shared_model("t5-small", model="google-t5/t5-small", request_timeout=500, preload=True)

INVENTED = "Lakers coach Luke Walton has announced that James will play in Sunday's preseason "
INVENTED += "opener against the Denver Nuggets in San Diego."
CLAUSES = """got up early, made some coffee, fed the cat, read the news, took a quick shower, put on
my coat, locked the front door, walked to the station, bought a ticket, waited for the train, found
a seat by the window, called my mother, answered some mail, and got off at the last stop."""


def translate(server, text, **parameters):
    return server.predict(text, **{"target_language": "de"} | parameters)[0]


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("Everything is OK. Thank you for your help.", r"Alles .+\. Vielen Dank"),
        ("It takes 5 min. Bob was late.", r"5 Minuten\. Bob"),
        ("Dr. Meier came on Jan. 5 to us.", r"Dr\. Meier kam am 5\. Januar"),
        ("I " + " ".join(CLAUSES.split()).replace(", ", ", I "), "Mutter.+Haltestelle"),
        (INVENTED, "Walton.+Denver Nuggets"),
        ("Under Section 7, the tenant must pay the rent.", "§ 7"),
        ("The room costs $1,250.50 a week.", r"1,250\.50|1[. ]250,50"),
        ("View %s", r"\w+ .*%s|%s \w+"),
        ("The \x1b[31mred\x1b[0m house is small.", "\x1b\\[31mrote\x1b\\[0m Haus"),
    ],
    ids=lambda value: value[:20],
)
def test_nothing_is_lost_or_invented(small, text, pattern):
    prediction = translate(small, text)
    assert re.search(pattern, prediction["answer"])
    assert "warnings" not in prediction


def test_a_retry_is_the_same_alone_in_a_batch_and_in_a_stream(small):
    alone = translate(small, INVENTED)["answer"]
    assert alone != translate(small, INVENTED, check=False)["answer"]
    others = [f"The house number {number} is small." for number in range(6)]
    assert together(lambda text: translate(small, text), [INVENTED, *others])[0]["answer"] == alone
    body = {"instances": [INVENTED], "parameters": {"target_language": "de"}}
    lines = small.http.post(f"/v1/models/{small.name}:stream", json=body).text.splitlines()
    assert "".join(json.loads(line[5:]).get("text", "") for line in lines if line) == alone


def test_candidates_are_only_checked_and_the_warning_has_the_lost_part(small):
    prediction = translate(small, INVENTED, do_sample=True, top_k=1)
    warning = prediction["warnings"][0]
    assert warning["code"] == "incomplete"
    assert "Denver Nuggets" in INVENTED[warning["start"] : warning["end"]]


def test_a_check_that_cannot_apply_is_refused(server):
    error_of(server.post("hello", check=True), 422, "invalid_request")


def test_a_terms_capitals_must_be_in_the_text(small):
    terms = {"IT": "EDV", "US": "USA", "May": "Mai", "a\u202fb": "c\u00add\u3000e"}
    text = "Please send it to us before the IT team leaves. You may close it."
    answer = translate(small, text, glossary=terms)["answer"]
    assert re.findall("EDV|USA|Mai", answer) == ["EDV"]
