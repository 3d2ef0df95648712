"""The playground on t5-small, with default options."""

import json
import re

import pytest
from playwright.sync_api import expect

from seqserve.settings.model import DEFAULT_MODEL
from support import documents
from support.page import box, check_accessibility, choose, expect_marks, marked, point_at, run
from support.server import ForkedServer
from support.translators import COPYING

SMALL = {"model": "google-t5/t5-small", "language_pairs": "en-de,en-fr,en-ro"}


@pytest.fixture(scope="module")
def shared(bart, copier):
    models = {"small": SMALL, "tiny": str(bart), "copier": {"model": str(copier)} | COPYING}
    with ForkedServer(models=json.dumps(models), preload="small") as server:
        yield server


def test_side_by_side_with_counterparts_terms_and_protected_spans(visit, shared, any_browser):
    page = visit(shared.url, browser=any_browser, viewport={"width": 1280, "height": 900})
    expect(page.get_by_role("combobox", name="Into").locator("option")).to_have_text(
        ["French", "German", "Romanian"]
    )
    choose(page, "Into", "German")
    box(page).click()
    page.keyboard.type("I have read the book.\n\nSend {code} to the bank.\n")
    page.get_by_role("textbox", name="Glossary").fill("bank = Ufer")
    expect_marks(page, "protected", ["{code}"])
    expect_marks(page, "term", ["bank"])
    assert re.fullmatch(r"Ich habe das Buch gelesen.\n\nSenden Sie \{code\} .* Ufer.\n", run(page))
    expect(page.locator("#summary")).to_contain_text("From English")
    source, answer = (page.locator(one).bounding_box() for one in ("#form", "#result"))
    assert (source["y"], source["x"] + source["width"] < answer["x"]) == (answer["y"], True)
    point_at(page, box(page), "read")
    expect_marks(page, "counterpart", ["read", "gelesen"])
    point_at(page, page.locator("#answer"), "Buch")
    expect_marks(page, "counterpart", ["book", "Buch"])


def test_markup_stays_text_and_warnings_are_marked(visit, shared):
    page = visit(shared.url)
    choose(page, "Into", "German")
    choose(page, "Format", "HTML")
    box(page).fill('The <b>house</b> is small.<img src="x" onerror="alert(1)">')
    assert run(page) == 'Das <b>Haus</b> ist klein.<img src="x" onerror="alert(1)">'
    expect(page.locator("main img, main b")).to_have_count(0)
    box(page, "Max new tokens").fill("9")
    box(page).fill(
        f"The house is small. {(cut := 'The old man has sold his house to a young woman.')}"
    )
    run(page)
    assert marked(page, "warning") == [cut]
    point_at(page, box(page), "woman")
    expect(page.locator("#pointed")).to_contain_text("cut at “Max new tokens”")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 320)])
def test_a_file_comes_back_and_the_page_is_accessible(visit, shared, scheme, width):
    page = visit(shared.url, viewport={"width": width, "height": 700}, color_scheme=scheme)
    choose(page, "Into", "German")
    box(page).fill("Send {code} to Ann.")
    run(page)
    box(page, "File").set_input_files(
        {"name": "a.docx", "mimeType": "", "buffer": documents.docx()}
    )
    with page.expect_download() as download:
        page.get_by_role("link", name="Download a.de.docx").click()
    assert documents.word_text(download.value.path()).startswith("Ich habe das Buch")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    check_accessibility(page)
    page.evaluate("""() => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["{"], "b.json"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }""")
    expect(page.locator("#file-result")).to_contain_text("line 1: it is not JSON")


def test_models_are_listed_and_chosen(visit, shared, server):
    page = visit(shared.url, "/models/small/playground")
    options = page.get_by_role("combobox", name="Model").locator("option")
    expect(options.nth(0)).to_have_text("small (loaded)")
    expect(options.nth(1)).to_have_text("tiny (unloaded)")
    box(page).fill("hello there")
    choose(page, "Model", "tiny")
    expect(options.nth(1)).to_have_text("tiny (loaded)")
    expect(page.locator("#files")).to_be_hidden()
    assert run(page) == server.answer("hello there")


def test_the_default_model_hands_a_translation_to_the_translator(visit, serve):
    page = visit(serve(models=json.dumps({"model": DEFAULT_MODEL, "translate": SMALL})).url)
    box(page).fill("The house is small.")
    choose(page, "Into", "French")
    expect(page.get_by_role("combobox", name="Model")).to_have_value("translate")
    expect(page.locator("#model")).to_contain_text("t5-small")
    assert run(page) == "La maison est petite."


def test_a_long_text_runs_in_parts_with_progress(visit, shared):
    page, sent = visit(shared.url, "/models/copier/playground"), []
    page.on("request", lambda one: one.url.endswith(":stream") and sent.append(one.post_data))
    text = "".join(f"😀 The dog number {n} is here. " for n in range(3700))
    box(page).fill(text)
    expect(page.locator("#total")).to_have_text(f"{len(text):,} of 100,000 characters")
    box(page).fill(text := text[: text.index("😀 The dog number 1100")])
    expect(page.locator("#advice")).to_have_text("It will run in 1,100 pieces.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#summary")).to_contain_text(re.compile(r"Running… [1-9]\d*%"))
    expect(page.locator("#summary")).to_contain_text("tokens", timeout=300_000)
    assert page.locator("#answer").text_content() == text
    assert max(body.count("The dog") for body in sent) < 400  # each has a deadline of its own
    assert page.locator("#answer").evaluate("answer => answer.scrollTop") == 0
    page.reload()
    expect(box(page)).to_have_text(text)
