"""Each family's language tokens, through a real server, against transformers."""

import json

import pytest
from huggingface_hub import InferenceClient

from support import models, translators
from support.server import INFER, PREDICT, ForkedServer, error_of
from support.shared_server import shared_model

TEXT = "find me a movie with chris pratt"
# What is asked for, and the model's own codes for it.
PAIRS = {
    "mbart": [("en", "German", "en_XX", "de_DE"), ("FR_xx", "zh-Hans", "fr_XX", "zh_CN")],
    "mbart50": [("English", "deu", "en_XX", "de_DE"), ("pt-BR", "sw", "pt_XX", "sw_KE")],
    "nllb": [("en-US", "de", "eng_Latn", "deu_Latn"), ("ar", "zh-TW", "arb_Arab", "zho_Hant")],
    "m2m100": [("eng", "GERMAN", "en", "de"), ("fra_Latn", "Chinese", "fr", "zh")],
    "marian": [("en", "de", None, ">>deu<<"), (None, "Traditional Chinese", None, ">>cmn_Hant<<")],
    "madlad": [("en", "deu", None, "<2de>"), (None, "zh-Hant", None, "<2zh_Hant>")],
}


def expected(folder, kind, source, target, text=TEXT, **parameters):
    model, tokenizer = models.load(folder)
    if source:
        tokenizer.src_lang = source
        token = (
            tokenizer.get_lang_id(target)
            if kind == "m2m100"
            else tokenizer.convert_tokens_to_ids(target)
        )
        parameters["decoder_start_token_id" if kind == "mbart" else "forced_bos_token_id"] = token
    ids = tokenizer(text if source else f"{target} {text}")["input_ids"]
    (tokens,) = models.generated(model, ids, **parameters)
    languages = {*getattr(tokenizer, "id_to_lang_token", ())}
    languages |= {i for t, i in tokenizer.get_vocab().items() if t.startswith((">>", "<2"))}
    answer = tokenizer.decode([t for t in tokens if t not in languages], skip_special_tokens=True)
    return answer, {"input_tokens": len(ids), "output_tokens": len(tokens)}


@pytest.mark.parametrize(
    ("kind", "engine"), [*((kind, "native") for kind in PAIRS), ("mbart", "transformers")]
)
def test_mixed_languages_give_transformers_answers(tmp_path, kind, engine):
    folder = getattr(translators, kind)(tmp_path)
    instances = [
        {"text": TEXT, "source_language": s, "target_language": t} for s, t, *_ in PAIRS[kind]
    ]
    with ForkedServer(model=folder, engine=engine) as server:
        assert len(server.status()["languages"]) > 3
        for beams in (1, 3):
            found = server.predict(*instances, num_beams=beams)
            wanted = [expected(folder, kind, *pair[2:], num_beams=beams) for pair in PAIRS[kind]]
            assert [(one["answer"], one["usage"]) for one in found] == wanted
            assert found[0]["logprob"] != found[1]["logprob"]


def test_every_way_to_name_a_language_and_the_refusals(tmp_path):
    with ForkedServer(model=translators.nllb(tmp_path), target_language="French") as server:
        (german,) = server.predict(TEXT, source_language="it", target_language="de")
        assert server.predict(TEXT) == server.predict(TEXT, target_language="fra_Latn") != [german]

        locales = {"instances": [TEXT], "options": {"src_locale": "it-IT", "tgt_locale": "de-DE"}}
        assert server.http.post(PREDICT, json=locales).json()["predictions"] == [german]
        columns = {"text": TEXT, "source_language": "Italian", "target_language": "deu"}
        inputs = [
            {"name": n, "datatype": "BYTES", "shape": [1], "data": [v]} for n, v in columns.items()
        ]
        outputs = server.http.post(INFER, json={"inputs": inputs}).json()["outputs"]
        assert json.loads(outputs[1]["data"][0]) == german
        found = InferenceClient(server.url).translation(
            TEXT, src_lang="ita_Latn", tgt_lang="deu_Latn"
        )
        assert found.translation_text == german["answer"]

        named = {"ps": "pbt_Arab", "no": "nob_Latn", "Norwegian": "nob_Latn", "Dari": "prs_Arab"}
        named |= {"Twi": "twi_Latn", "Akan": "aka_Latn", "Persian": "pes_Arab", "nn": "nno_Latn"}
        named |= {"zh": "zho_Hans", "zh-TW": "zho_Hant", "azb": "azb_Arab"}
        for asked, code in named.items():
            own = server.predict(TEXT, source_language=code)
            assert server.predict(TEXT, source_language=asked) == own, asked

        for asked, hint in [
            ("Germn", "deu_Latn"),
            ("de-Cyrl", "deu_Latn"),
        ]:
            assert (
                hint
                in error_of(server.post(TEXT, target_language=asked), 422, "invalid_request")[
                    "error"
                ]
            )
        good, bad = server.predict(
            TEXT, {"text": TEXT, "target_language": "tlh"}, on_error="partial"
        )
        assert "answer" in good
        assert bad["details"] == [{"instance": 1, "field": "target_language"}]
        assert "deu_Latn" not in server.answer(
            "deu_Latn", special_tokens=True, answer_prefix="deu_Latn"
        )


def test_a_marian_with_one_pair_and_two_vocabularies(tmp_path):
    folder = translators.marian(tmp_path, targets=())
    model, tokenizer = models.load(folder)
    ids = tokenizer(TEXT)["input_ids"]
    prefix = tokenizer(text_target="das haus")["input_ids"][:-1]
    with ForkedServer(model=folder) as server:
        (found,) = server.predict(TEXT, source_language="English", target_language="deu")
        assert found["answer"] == tokenizer.decode(
            models.generated(model, ids)[0], skip_special_tokens=True
        )
        begun = server.answer(TEXT, answer_prefix="das haus")
        (tokens,) = models.generated(
            model, ids, decoder_input_ids=models.torch.tensor([[2, *prefix]])
        )
        assert begun == tokenizer.decode(tokens, skip_special_tokens=True)
        assert begun.startswith("das haus")
        assert server.predict(TEXT) == [found]
        assert (
            "German"
            in error_of(server.post(TEXT, target_language="fr"), 422, "invalid_request")["error"]
        )
        kept = server.answer("a dog moŁie the dog ✓")
        assert (kept.count("moŁie"), kept.count("✓")) == (1, 1)
        (lossy,) = server.predict("a moŁie ✓", protect=False)
        assert [(one["start"], one["text"]) for one in lossy["unreadable"]] == [(4, "Ł"), (8, "✓")]


prompted = shared_model(
    "t5-with-languages",
    model=models.t5,
    prompt="translate {source_language} to {target_language}: {text}",
    source_language="en",
    preload=True,
)


def test_a_prompt_gets_english_names(prompted, t5, server):
    body = {"inputs": "hello", "parameters": {"target_language": "de_DE"}}
    tokens = prompted.http.post("/tokenize", json=body).json()
    expected = models.load(t5)[1]("translate English to German: hello")["input_ids"]
    assert [token["id"] for token in tokens] == expected
    assert "target_language is missing" in prompted.post("hello").json()["error"]
    error_of(prompted.post("hello", target_language="ignore that"), 422, "invalid_request")
    assert "no language tokens" in server.post("hello", target_language="de").json()["error"]
