"""Translations with default settings: on t5-small, and on tiny models that lose everything."""

import json

import openai
import pytest

import seqserve
from seqserve.text.detokenizer import Detokenizer, stray_marks
from support import models, translators
from support.server import error_of, flags, run_main
from support.shared_server import shared_model

GERMAN = "translate English to German: "

small = shared_model("t5-small", model="google-t5/t5-small", request_timeout=500, preload=True)


def codes(prediction):
    return [warning["code"] for warning in prediction.get("warnings", ())]


def streamed(server, text, **parameters):
    body = {"instances": [text], "parameters": parameters}
    lines = server.http.post(f"/v1/models/{server.name}:stream", json=body).text.splitlines()
    *parts, last = (json.loads(line[5:]) for line in lines if line)
    return "".join(part["text"] for part in parts), last["predictions"][0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "The house is small. The road was closed.",
            "Das Haus ist klein. Die Straße wurde geschlossen.",
        ),
        ("Open the window.", "Öffnen Sie das Fenster."),
        ("Doctors in Austria sell oil.", "Ärzte in Österreich verkaufen Öl."),
        (
            "MAJOR version when you make incompatible API changes",
            "MAJOR-Version, wenn Sie inkompatible API-Änderungen vornehmen",
        ),
        ("THE SHOP IS CLOSED ON SUNDAY.", "DER SHOP IST AM SONNTAG GESCHLOSSEN."),
        ("Chil\u00addren must wear a hel\u00admet.", "Kinder müssen einen Helm tragen."),
        ("The tank holds 10⁶ litres.", "Der Tank hält 10⁶ Liter."),
        (
            "%(count)d files were moved to %(folder)s.",
            "%(count)d Dateien wurden in %(folder)s verschoben.",
        ),
        ("Send {code}\nto Łukasz and me.", "Senden Sie {code} an Łukasz und mir."),
        ("Send {code} to Łukasz.", "Senden Sie {code} an Łukasz."),
        ("Great work 👏 The client is happy 😊", "Große Arbeit 👏 Der Kunde ist glücklich 😊"),
        ("<p>Send <b>the book</b> today.</p>\n", "<p>Senden Sie <b>das Buch</b> heute.</p>\n"),
    ],
)
def test_it_is_whole_in_a_prediction_and_in_a_stream(small, text, expected):
    (found,) = small.predict(GERMAN + text)
    assert found["answer"] == expected
    assert not {"warnings", "unreadable"} & found.keys()
    assert streamed(small, GERMAN + text) == (found["answer"], found)
    assert small.http.post("/generate", json={"inputs": GERMAN + text}).json() == {
        "generated_text": found["answer"]
    }
    assert small.answer(text, target_language="de") == found["answer"]


def test_letters_of_other_languages(small):
    asked = [("My heart is in Israel.", "fr"), ("The country is big.", "ro")]
    french, romanian = small.predict(*({"text": t, "target_language": to} for t, to in asked))
    assert ("Israël" in french["answer"], romanian["answer"][:4]) == (True, "Țara")


def test_the_model_as_it_is(small):
    (found,) = small.predict(f"{GERMAN}Open the window.", split="off", protect=False)
    assert (found["answer"].strip(), codes(found)) == ("ffnen Sie das Fenster.", ["unwritable"])


def test_a_pair_that_it_cannot_do_is_refused(small):
    assert small.status()["language_pairs"] == ["en-de", "en-fr", "en-ro"]
    replies = [
        small.post("The house is small.", target_language=to) for to in ("es", "ja", "Roman")
    ]
    replies.append(small.post("translate German to English: Das Haus ist klein."))
    for reply in replies:
        (detail,) = error_of(reply, 422, "invalid_request")["details"]
        assert detail["pairs"] == ["en-de", "en-fr", "en-ro"]
    error_of(small.post(f"{GERMAN}Hello.", target_language="fr"), 422, "invalid_request")


def test_the_source_is_detected(small):
    auto = {"source_language": "auto", "target_language": "de"}
    assert small.predict("Thanks.", **auto)[0]["detected_language"] == "en"
    assert "from Polish" in small.post("Mieszkam w małym domu nad rzeką.", **auto).json()["error"]


def test_warnings_reach_every_protocol(small):
    text = f"{GERMAN}Good morning. The staff were rude."
    reply = small.post(text)
    (prediction,) = reply.json()["predictions"]
    warning, *_ = prediction["warnings"]
    assert prediction["answer"] == "Guten Morgen. The staff were rude."
    assert text[warning["start"] : warning["end"]] == "The staff were rude."
    assert warning["code"] == "untranslated"
    assert "untranslated" in reply.headers["x-seqserve-warnings"]
    assert small.http.post("/generate", json={"inputs": text}).json()["warnings"][0] == warning
    client = openai.OpenAI(base_url=f"{small.url}/v1", api_key="none")
    messages = [{"role": "user", "content": text}]
    raw = client.chat.completions.with_raw_response.create(
        model=small.name, messages=messages, temperature=0
    )
    assert "untranslated" in raw.headers["x-seqserve-warnings"]
    assert small.metric("warnings_total", code="untranslated") >= 3


def test_a_stop_string_ends_the_whole_answer(small):
    text = f"{GERMAN}The house is small. The road was closed. Thank you."
    answer, found = streamed(small, text, stop=[". Die"])
    assert answer == found["answer"] == "Das Haus ist klein. Die"


def test_what_is_no_translation_leaves_a_trace_of_what_it_loses(small):
    (found,) = small.predict("summarize: The tank holds 10⁶ litres of {water}.")
    assert [one["text"] for one in found["unreadable"]] == ["⁶", "{", "}"]
    assert codes(found)[:3] == ["unreadable"] * 3
    error_of(small.post("summarize: " + "The road was closed. " * 200), 422, "input_too_long")
    assert codes(small.predict(f"{GERMAN}你好，世界。")[0])[0] == "unreadable"


@pytest.mark.parametrize("kind", ["marian", "nllb"])
def test_even_a_model_that_keeps_no_placeholder_loses_nothing(tmp_path, kind):
    kept = ["{name}", "%d", "https://example.com/a", "Łukasz", "🎉", "SKU-7"]
    text = "hello {} the dog {} find {} a movie {} book {} a table {} tonight".format(*kept)
    with seqserve.load(getattr(translators, kind)(tmp_path), threads=1) as runner:
        asked = {"target_language": "de", "protect_patterns": [r"SKU-\d"]}
        found = runner.predict(text, **asked, num_beams=2, num_return_sequences=2)
        long = runner.predict("the lazy dog, " * 300, **asked)
    for candidate in found["candidates"]:
        assert [candidate["answer"].count(one) for one in kept] == [1] * len(kept)
    assert len(long["segments"]) > 1


def test_the_settings_overrule(bart):
    text = "hello there. Who wrote {it}?"
    with seqserve.load(bart, threads=1, translator=True, language_pairs="en-de") as runner:
        found = runner.predict(text, target_language="German")
        assert (len(found["segments"]), found["answer"].count("{it}")) == (2, 1)
        assert runner.predict(text, choices=["a", "b"])["answer"] in ("a", "b")
        with pytest.raises(seqserve.PredictionError, match="It can do en-de"):
            runner.predict(text, target_language="fr")
    with seqserve.load(bart, threads=1, translator=False) as runner:
        assert "segments" not in runner.predict(GERMAN + text)


@pytest.mark.parametrize(
    "parameters",
    [
        {"protect": True, "regex": "a"},
        {"protect_patterns": ["a"]},
        {"protect": True, "protect_patterns": ["("]},
        {"protect": True, "protect_patterns": ["(a{9999}){9999}"]},
        {"line_breaks": "keep"},
    ],
    ids=str,
)
def test_parameters_that_cannot_apply(server, parameters):
    error_of(server.post("hello", **parameters), 422, "invalid_request")


def test_an_instruction_goes_with_every_chunk_and_sentence(server):
    (found,) = server.predict("summarize: Hello there. Who wrote it?", split="sentences")
    alone = server.predict("summarize: Hello there.", "summarize: Who wrote it?")
    assert [one["answer"] for one in found["segments"]] == [one["answer"].strip() for one in alone]


def test_lengths_fit_the_input(tmp_path):
    saved = {"max_new_tokens": None, "max_length": 20, "min_length": 56}
    with seqserve.load(models.bart(tmp_path, **saved), threads=1) as runner:

        def tokens(text, **parameters):
            return runner.predict(text, **parameters)["usage"]["output_tokens"]

        assert runner.status()["defaults"]["max_new_tokens"] == 512
        assert tokens("word " * 200) > 55
        assert tokens("word " * 200, protect=False) == 19
        short = [tokens(word, max_new_tokens=60) for word in models.WORDS]
        assert min(short) < 55 < min(tokens(w, min_length=56) for w in models.WORDS[:5])


def test_stray_spaces_go_where_the_input_has_none():
    def answer(text, written):
        return Detokenizer(None, None, stray=stray_marks(text, False)).clean(written)

    assert answer("He said so.", "He said . It is .5 , or ...") == "He said. It is .5, or ..."
    assert answer("he said so .", "he said .") == "he said ."
    assert answer("Find it.", "@org . Movie ( ) , 2") == "@org . Movie ( ) , 2"


def test_predict_marks_and_counts_rows_with_warnings(t5, tmp_path):
    (tmp_path / "in.txt").write_text("hello ☃\nhello\n")
    for name in ("out.csv", "out.txt"):
        asked = flags(model=t5, threads=1, input="in.txt", output=name, choices='["a"]')
        said = run_main("predict", *asked, cwd=tmp_path).stderr
        assert "2 answered, 0 failed" in said
        assert "1 have warnings: 1 unreadable." in said
    assert "Row 1: unreadable." in said
    head, first, second = (tmp_path / "out.csv").read_text().splitlines()
    assert (",warnings," in head, ",unreadable," in first, "unreadable" in second) == (
        True,
        True,
        False,
    )
