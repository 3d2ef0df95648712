"""The playground, as a person uses it."""

import ast
import json
import os
import re
import signal
import subprocess
import sys

import peft
import pytest
from playwright.sync_api import expect

from support import models, translators
from support.page import (
    add_labels,
    box,
    check_accessibility,
    choose,
    expect_marks,
    marked,
    open_view,
    point_at,
    rows,
    run,
    unfold,
)
from support.proxy import behind
from support.server import ForkedServer, Server, error_of, eventually

TEXT = "find me a movie with chris pratt"
MARKUP = """<img src=x onerror=alert(1)> it's $HOME \\ "b" """


@pytest.fixture(scope="module")
def linking(t5, tmp_path_factory):
    catalog = tmp_path_factory.mktemp("catalog") / "entities.csv"
    catalog.write_text("id,title,aliases,types\nQ1,<b>Chris</b>,Chris Pratt,actor\n")
    with ForkedServer(
        model=t5, annotator="catalog", catalog=catalog, prompt="{product}: {text}"
    ) as running:
        yield running


def test_a_model_under_its_prefix_is_loaded_for_the_page(visit, serve, bart, t5, server):
    many = serve(models=json.dumps({"first": str(t5), "other": str(bart)}), preload="")
    page = visit(many.url, "/models/other/playground")
    box(page).fill(TEXT)
    assert run(page) == server.answer(TEXT)
    assert [model["state"] for model in many.status()["models"]] == ["unloaded", "ready"]


def test_by_keyboard_alone(visit, server):
    page = visit(server.url)
    expect(box(page)).to_be_focused()
    page.keyboard.press("Control+A")
    page.keyboard.type(TEXT)
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#summary")).to_contain_text("tokens")
    assert page.locator("#answer").text_content() == server.answer(TEXT)
    expect(page.get_by_text("The answer was cut short")).to_be_visible()

    for key in ("Shift+Tab", "Shift+Tab", "ArrowRight", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("hello there")
    page.keyboard.press("Tab")
    page.keyboard.type("who?")
    assert run(page) == server.answer({"context": "hello there", "question": "who?"})


def test_it_streams_and_stops(visit, serve, tmp_path):
    # The answer must outlast the clicks on any machine. Equal sentences would run only once, and
    # a minimum length of the model's own would be cut to half the input's.
    folder = models.bart(tmp_path, models.BASE_BART | {"layers": 2})
    lengths = {"min_new_tokens": 500, "max_new_tokens": 512}
    server = serve(model=folder, drafts=False, split="sentences", **lengths)
    page = visit(server.url)
    box(page).fill(" ".join(f"Hello there, number {number}." for number in range(400)))
    for stop in (
        page.get_by_role("button", name="Stop").click,
        lambda: page.keyboard.press("Escape"),
    ):
        page.get_by_role("button", name="Run").click()
        expect(page.locator("#answer")).not_to_be_empty()
        expect(page.locator("#callers")).to_contain_text("127.0.0.1")
        stop()
        expect(page.locator("#summary")).to_have_text("Stopped")
        expect(page.locator("#answer")).not_to_be_empty()
        expect(page.get_by_text("only the start of the answer")).to_be_visible()
        eventually(lambda: not server.status()["callers"])
    eventually(lambda: server.metric("requests_total", code="cancelled") >= 2)


def test_entities_fields_and_unreadable_characters(visit, linking):
    page = visit(linking.url)
    box(page).fill(text := "😀 שלום with Chris Pratt")
    box(page, "{product} in the prompt").fill("movie")
    expect_marks(page, "unreadable", ["😀", "שלום"])
    expect(page.locator("#parts")).to_contain_text("product 1")
    assert run(page) == linking.answer({"text": text, "fields": {"product": "movie"}})
    expect_marks(page, "linked", ["Chris Pratt"])
    point_at(page, box(page), "Pratt")
    expect(page.locator("#pointed")).to_contain_text("Chris Pratt → <b>Chris</b> (Q1)")
    check_accessibility(page)
    expect(rows(page, "Entities")).to_have_text(re.compile(r"<b>Chris</b>Q1actor\d+%"))
    box(page).press("End")
    page.keyboard.type("s")
    assert marked(page, "linked") == []


def test_marks_are_on_their_words_in_wrapped_arabic(visit, linking):
    page = visit(linking.url, viewport={"width": 1280, "height": 800})
    box(page).fill("زار 😀 المدينة مع Chris Pratt يوم الخميس الماضي، " * 12)
    run(page)
    expect_marks(page, "linked", ["Chris Pratt"] * 12)
    expect(rows(page, "Entities")).to_have_text(re.compile("× 12"))
    point_at(page, box(page), "Chris")
    expect(page.locator("#pointed")).to_contain_text("(Q1)")


@pytest.mark.parametrize(
    ("button", "said", "parameters"),
    [
        ("Truncate it", "will not see", {"overflow": "truncate"}),
        ("Answer each piece", "2 pieces", {"split": "chunks"}),
    ],
)
def test_the_meter_explains_a_refusal_and_offers_a_way_out(visit, server, button, said, parameters):
    sent = {"context": "hello there . " * 400, "question": "who wrote it"}
    (detail,) = error_of(server.post(sent), 422, "input_too_long")["details"]
    page = visit(server.url)
    box(page, "With a question").check()
    for name, text in sent.items():
        box(page, name.title()).fill(text)
    expect(page.locator("#total")).to_have_text(f"{detail['tokens']:,} of 1,024 tokens")
    expect(page.locator("#advice")).to_contain_text(f"context takes {detail['parts']['context']:,}")
    run(page)
    expect(page.locator("#problem > p")).to_contain_text("the limit is 1024")
    expect(page.get_by_text("Code: input_too_long")).to_be_hidden()
    expect(page.get_by_text("Names are looked for only in the question")).to_be_visible()
    page.get_by_role("button", name=button).click()
    expect(page.locator("#advice")).to_contain_text(said)
    assert run(page) == server.answer(sent, **parameters)
    if "overflow" in parameters:
        (dropped,) = marked(page, "dropped")
        assert 100 < len(dropped) < len(sent["context"]) / 2
    else:
        expect(rows(page, "Each piece and its answer")).to_have_count(2)
    box(page, "Question").fill("who read it")
    expect(page.locator("#advice")).to_contain_text("Too long")  # the remedy was for that text


def test_only_remedies_that_work_are_offered_and_every_label_has_its_share(visit, server):
    page, labels = (
        visit(server.url, fails=True),
        [word for word in models.WORDS if word.isalpha()][:20],
    )  # it asks about chunks too
    open_view(page, "Pick a label")
    box(page).fill(text := "hello there . " * 400)
    add_labels(page, ", ".join(labels))
    expect(page.locator("#advice").get_by_role("button")).to_have_text(["Truncate it"])
    page.get_by_role("button", name="Truncate it").click()
    (best,) = server.predict(text, choices=labels, overflow="truncate")
    assert run(page) == best["answer"]
    expect(page.get_by_text("12 more")).to_be_visible()
    expect(rows(page, "Every label").first).to_contain_text(f"{best['probability']:.0%}")


def test_decoding_and_constraints(visit, server):
    page = visit(server.url, fails=True)
    box(page).fill(TEXT)
    unfold(page)
    for absent in ("Adapter", "Into", "Beams", "Seed"):
        expect(page.locator("label", has_text=re.compile(rf"^\s*{absent}"))).to_be_hidden()
    choose(page, "Decoding", "beams")
    (candidates := page.get_by_role("spinbutton", name="Candidates")).fill("3")
    box(page, "Token probabilities").check()
    (expected,) = server.predict(TEXT, num_beams=4, num_return_sequences=3, details=True)
    assert run(page) == expected["answer"]
    expect(rows(page, "Candidates")).to_have_count(3)
    expect(rows(page, "Tokens")).to_have_count(len(expected["tokens"]))

    choose(page, "Decoding", "sampling")
    candidates.fill("")
    box(page, "Seed").fill("7")
    assert run(page) == server.answer(TEXT, do_sample=True, temperature=1, seed=7)
    open_view(page, "Pick a label")
    add_labels(page, MARKUP)
    assert run(page) == MARKUP.strip()
    expect(page.locator("main img")).to_have_count(0)
    open_view(page, "Ask or summarise")
    expect(box(page, "Seed")).to_have_value("7")
    choose(page, "The answer is", "regex")
    page.locator("#rule").fill("[0-9]{4}")
    assert re.fullmatch("[0-9]{4}", run(page))
    for kind, said in (("grammar", "The grammar"), ("json_schema", "The schema is not JSON")):
        choose(page, "The answer is", kind)
        page.locator("#rule").fill("(")
        expect(page.locator("#copy")).to_be_disabled()
        expect(page.locator("#option-problem")).to_be_hidden()  # it is still being typed
        run(page)
        expect(page.locator("#option-problem p")).to_have_text(
            re.compile(f"^{said}.{{,200}}$".replace("{,", "{0,"))
        )
        expect(page.locator("#rule")).to_have_attribute("aria-invalid", "true")
    choose(page, "The answer is", "")
    choose(page, "Decoding", "beams")
    candidates.fill("9")
    run(page)
    expect(page.locator("#option-problem")).to_contain_text("“Candidates” is 9, over “Beams”, 4")


def test_languages_and_adapters(visit, serve, tmp_path):
    base = translators.mbart50(tmp_path / "base")
    config = peft.LoraConfig(init_lora_weights=False, target_modules=["v_proj"])
    peft.get_peft_model(models.load(base)[0], config).save_pretrained(tmp_path / "legal")
    server = serve(model=base, adapters=json.dumps({"legal": str(tmp_path / "legal")}))
    page = visit(server.url)
    box(page).fill(TEXT)
    choose(page, "From", "English")
    choose(page, "Into", "German (Germany)")
    unfold(page)
    choose(page, "Adapter", "legal")
    asked = {"source_language": "en", "target_language": "de", "adapter": "legal"}
    assert run(page) == server.answer(TEXT, **asked) != server.answer(TEXT)


def test_a_key_a_prefix_and_the_copied_request(visit, bart):
    key = "sesame"
    with ForkedServer(model=bart, api_key=key) as server, behind("/ml/t", server.port) as url:
        page = visit(
            url, "/playground/", fails=True, permissions=["clipboard-read", "clipboard-write"]
        )
        for tried in ("wrong", key):
            box(page, "API key").fill(tried)
            page.keyboard.press("Enter")
            expect(page.get_by_text("did not accept")).to_be_visible(visible=tried != key)
            expect(box(page, "API key")).to_have_value("")
        box(page).fill("")
        unfold(page, "The request, for")
        expect(page.locator("#copy")).to_be_disabled()
        box(page).fill(MARKUP + "😀\n")
        unfold(page)
        choose(page, "Decoding", "greedy")
        answer = run(page)
        for language, program, read in (
            ("curl", "sh", json.loads),
            ("Python", sys.executable, ast.literal_eval),
        ):
            box(page, language).check()
            page.locator("#copy").click()
            code = page.evaluate("navigator.clipboard.readText()")
            assert key not in code
            env = os.environ | {"SEQSERVE_API_KEY": key}
            printed = subprocess.check_output([program, "-c", code], env=env, text=True)
            assert read(printed)["predictions"][0]["answer"] == answer


def test_loading_a_crash_and_a_lost_server(visit, bart, tmp_path):
    gate = tmp_path / "open"
    own = {"annotator": "support.annotators:Slow", "env": {"START_WITH": str(gate)}}
    with Server(model=bart, wait=False, **own) as server:
        page = visit(server.url, fails=True)
        expect(page.locator("#banner")).to_contain_text("The model is loading")
        gate.touch()
        box(page).fill(TEXT)
        open_view(page, "Service")
        os.kill(server.pid("generate"), signal.SIGKILL)
        expect(page.locator("#crashes")).to_contain_text("Generator: crash (SIGKILL)")
        expect(page.locator("#workers")).to_contain_text(
            f"process {server.pid('generate')} · 1 restart"
        )
        page.locator("#crashes li").select_text()
        with page.expect_response(re.compile("status")), page.expect_response(re.compile("start")):
            page.wait_for_timeout(100)
        assert "SIGKILL" in page.evaluate("`${getSelection()}`")
    expect(page.locator("#banner")).to_contain_text("cannot be reached")
    expect(page.locator("#workers .state")).to_have_text(["unknown"] * 2)
    open_view(page, "Ask or summarise")
    run(page)
    expect(page.locator("#problem")).to_contain_text("cannot be reached")
    with Server(model=bart, http_port=server.port) as again:
        expect(page.locator("#state")).to_have_text("Ready")
        expect(page.locator("#problem")).to_be_hidden()
        assert run(page) == again.answer(TEXT)


def test_a_server_that_only_annotates(visit, serve, tagger):
    server = serve(generator="none", annotator="ner", annotator_model=tagger)
    page = visit(server.url)
    box(page).fill(TEXT)
    assert run(page) == "find me a movie with [PERSON_1]"
    expect_marks(page, "unlinked", ["[PERSON_1]"])
    box(page, "Redact personal data").uncheck()
    run(page)
    expect_marks(page, "unlinked", ["chris pratt"])
    expect(rows(page, "Entities")).to_contain_text("person")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Find and redact", "Service"]
    )


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_a_phone_and_right_to_left_text(visit, server, scheme, is_dark):
    page = visit(server.url, viewport={"width": 320, "height": 640}, color_scheme=scheme)
    open_view(page, "Pick a label")
    box(page).fill("שלום chris pratt " + "x" * 300)
    add_labels(page, "مرحبا")
    assert run(page) == "مرحبا"
    for element in (box(page), page.locator("#answer")):
        expect(element).to_have_css("direction", "rtl")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (max(map(int, re.findall(r"\d+", colour))) < 64) == is_dark


def test_it_can_be_turned_off(bart, server):
    error_of(server.http.get("/playground/..%2Fapp.py"), 404, "not_found")
    with ForkedServer(model=bart, playground=False) as off:
        for path in ("/playground", "/playground/main.js", "/playground/start.json"):
            error_of(off.http.get(path), 404, "not_found")
        assert "/playground" not in off.log
    assert server.logged(f"{server.url}/playground")
