"""`split`, and what must not be lost on the way in or out."""

import json
import os
import signal
from collections import defaultdict

import pytest
import sacrebleu
import torch

from support import models
from support.server import Server, error_of, eventually, together
from support.shared_server import shared_model

SENTENCES = ["find me a movie with chris pratt.", "Who wrote the good earth?", "A title", "Hello."]
DOCUMENT = "  {} {}\r\n\n---\n\t{}\n{}\n".format(*SENTENCES)
SMALL = {"model": "google-t5/t5-small", "request_timeout": 500}

served = shared_model("t5-small-plain", **SMALL)
german = shared_model("t5-small-german", prompt="translate English to German: {text}", **SMALL)


def events(server, text, **parameters):
    reply = server.http.post("/generate_stream", json={"inputs": text, "parameters": parameters})
    return [json.loads(line[5:]) for line in reply.text.splitlines() if line]


def test_sentences_come_back_in_the_documents_own_layout(server):
    alone = server.predict(*SENTENCES)
    answers = [one["answer"].strip() for one in alone]

    (found,) = server.predict(DOCUMENT, split="sentences")

    assert found["answer"] == "  {} {}\r\n\n---\n\t{}\n{}\n".format(*answers)
    assert [DOCUMENT[one["start"] : one["end"]] for one in found["segments"]] == SENTENCES
    assert [one["answer"] for one in found["segments"]] == answers
    assert found["logprob"] == pytest.approx(sum(one["logprob"] for one in alone), abs=1e-3)
    assert found["usage"] == {n: sum(one["usage"][n] for one in alone) for n in found["usage"]}
    assert [DOCUMENT[one["start"] : one["end"]] for one in found["entities"]] == ["chris pratt"]
    streamed = events(server, DOCUMENT, split="sentences")
    assert "".join(event["token"]["text"] for event in streamed) == found["answer"]
    assert [event["generated_text"] for event in streamed if event["generated_text"]] == [
        found["answer"]
    ]


def test_a_document_with_no_words_and_one_with_candidates(server):
    assert server.answer("---\n1.\n", split="sentences") == "---\n1.\n"
    assert events(server, "---", split="sentences")[-1]["generated_text"] == "---"
    (found,) = server.predict(DOCUMENT, split="sentences", num_beams=2, num_return_sequences=2)
    assert len({one["answer"] for one in found["candidates"]}) == 2


def test_chunks_of_a_context_each_get_the_question(server):
    context = "\n\n".join(["the quick brown fox jumps . " * 70] * 5)
    instance = {"context": context, "question": "who is nina simone ?"}
    assert "set split" in error_of(server.post(instance), 422, "input_too_long")["error"]

    (found,) = server.predict(instance, split="chunks")

    parts = [
        instance | {"context": context[one["start"] : one["end"]]} for one in found["segments"]
    ]
    assert len(parts) == 3
    assert found["answer"] == "\n\n".join(one["answer"].strip() for one in server.predict(*parts))
    error_of(
        server.post({"context": "a", "question": "word " * 2000}, split="chunks"),
        422,
        "input_too_long",
    )


def test_many_pieces_share_a_small_queue_and_outlive_their_worker(bart, tagger):
    document = " ".join(f"Chris Pratt has {n} dogs." for n in range(600))
    settings = {"annotator": "ner", "annotator_model": tagger, "entity_markup": "insert"}
    with Server(model=bart, max_queue=24, max_instances=16, max_batch_size=4, **settings) as server:
        whole = server.predict(document, split="sentences", min_new_tokens=16)
        assert len(whole[0]["segments"]) == len(whole[0]["entities"]) == 600
        assert (
            whole[0]["segments"][7]["answer"]
            == server.answer("Chris Pratt has 7 dogs.", min_new_tokens=16).strip()
        )
        begun = server.metric("input_tokens_count")

        def meddle():
            eventually(lambda: server.metric("input_tokens_count") > begun + 20)
            worker = server.pid("generate")
            os.kill(worker, signal.SIGSTOP)
            assert server.metric("queue_depth") == 16
            error_of(server.post(document, split="sentences"), 429, "overloaded")
            os.kill(worker, signal.SIGKILL)
            return server.predict("hello"), server.metric("input_tokens_count") - begun

        calls = [lambda: server.predict(document, split="sentences", min_new_tokens=16), meddle]
        again, (_, submitted) = together(lambda call: call(), calls)
        assert again == whole
        assert submitted < 600, "the short request waited for the whole document"
        assert server.restarts() == 1


@pytest.mark.parametrize("beams", [1, 3])
def test_an_answer_prefix_as_transformers_decoder_input(server, bart, beams):
    model, tokenizer = models.load(bart)
    start = torch.tensor([[2, *tokenizer("the good earth")["input_ids"][:-1]]])
    ids = tokenizer("hello")["input_ids"]
    (tokens,) = models.generated(model, ids, decoder_input_ids=start, num_beams=beams)
    found = server.answer("hello", answer_prefix="the good earth", num_beams=beams)
    assert found == tokenizer.decode(tokens, skip_special_tokens=True)
    assert found.startswith("the good earth")


@pytest.mark.parametrize("beams", [1, 2])
def test_stop(server, beams):
    (whole,) = server.predict("hello", min_new_tokens=16, num_beams=beams)
    stop = whole["answer"][4:7]
    (found,) = server.predict("hello", min_new_tokens=16, num_beams=beams, stop=["never", stop])
    assert found["answer"] == "".join(whole["answer"].partition(stop)[:2])
    assert (found["finish_reason"], whole["finish_reason"]) == ("stop", "length")
    assert found["logprob"] > whole["logprob"]


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_length": 5, "max_new_tokens": 5},
        {"max_length": 9999},
        {"stop": [""]},
        {"bad_words_ids": [[]]},
        {"bad_words_ids": [[10**6]]},
        {"answer_prefix": "a", "split": "chunks"},
        {"answer_prefix": "word " * 600},
        {"adapter": "legal"},
    ],
    ids=lambda parameters: "+".join(parameters),
)
def test_parameters_that_cannot_apply(server, parameters):
    assert (
        next(iter(parameters))
        in error_of(server.post("a", **parameters), 422, "invalid_request")["error"]
    )


class TestT5Small:
    def test_unreadable(self, served):
        text = "Send {code} to Łukasz in São Tomé if n < 5"
        (found,) = served.predict({"context": "Fine.", "question": text}, max_new_tokens=2)
        assert [one["text"] for one in found["unreadable"]] == ["{", "}", "Ł", "ã", "<"]
        assert all(text[one["start"] : one["end"]] == one["text"] for one in found["unreadable"])
        assert (
            len(error_of(served.post(text, unreadable="reject"), 422, "invalid_request")["details"])
            == 5
        )
        assert "unreadable" in events(served, text, max_new_tokens=2)[-1]
        assert "unreadable" not in served.predict("Fine.", unreadable="reject")[0]

    def test_sentinels(self, served):
        text = "A <extra_id_0> sat on the <extra_id_1> today"
        answer = served.answer(text, special_tokens=True, max_new_tokens=12)
        assert answer.startswith("<extra_id_0>")
        assert "<extra_id_1>" in answer
        assert "</s>" not in answer
        assert (
            events(served, text, special_tokens=True, max_new_tokens=12)[-1]["generated_text"]
            == answer
        )

    def test_spaces(self, served):
        asked = {"answer_prefix": "the mayor said .", "max_new_tokens": 1}
        assert served.answer("a", **asked, clean_up_tokenization_spaces=False).startswith(
            "the mayor said ."
        )
        assert served.answer("a", **asked, clean_up_tokenization_spaces=True).startswith(
            "the mayor said."
        )


def test_news_documents_translate_as_well_as_their_sentences(reference, german):
    documents = defaultdict(list)
    for line in (reference / "news/ntrex-a.jsonl").read_text().splitlines()[:120]:
        row = json.loads(line)
        documents[row["document"]].append(row)
    whole, by_sentence = [], []
    for title, *rows in documents.values():
        text = f"{title['en']}\n\n{' '.join(row['en'] for row in rows)}\n"
        whole.append(german.answer(text, split="sentences", num_beams=1))
        assert whole[-1].count("\n") == 3
        alone = german.predict(*(row["en"] for row in [title, *rows]), num_beams=1)
        by_sentence.append(" ".join(one["answer"] for one in alone))
    right = [[" ".join(row["de"] for row in rows) for rows in documents.values()]]
    ours, theirs = (sacrebleu.corpus_bleu(found, right).score for found in (whole, by_sentence))
    assert ours > theirs - 1 > 20
