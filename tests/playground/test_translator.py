"""The playground on t5-small, with default options."""

import json
import re

import pytest
from playwright.sync_api import expect

from support import documents
from support.page import (
    add_labels,
    box,
    check_accessibility,
    choose,
    drop_files,
    expect_marks,
    marked,
    open_view,
    paste,
    point_at,
    rows,
    run,
    unfold,
)
from support.server import ForkedServer, eventually
from support.translators import COPYING

SMALL = {"model": "google-t5/t5-small", "language_pairs": "en-de,en-fr,en-ro"}


def add_term(page, term, translation=""):
    page.get_by_role("button", name="Add a term").click()
    page.keyboard.type(term)
    page.keyboard.press("Tab")
    page.keyboard.type(translation)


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
    choose(page, "From", "auto")
    box(page).fill("")
    page.keyboard.type("I have read the book.\n\nSend {code} to the bank.\n")
    add_term(page, "bank", "Ufer")
    expect_marks(page, "protected", ["{code}"])
    expect_marks(page, "term", ["bank"])
    assert re.fullmatch(r"Ich habe das Buch gelesen.\n\nSenden Sie \{code\} .* Ufer.\n", run(page))
    expect(page.locator("#summary")).to_contain_text("From English")
    source, answer = (page.locator(pane).bounding_box() for pane in ("#form", "#result"))
    assert (source["y"], source["x"] + source["width"] < answer["x"]) == (answer["y"], True)
    point_at(page, box(page), "read")
    expect_marks(page, "counterpart", ["read", "gelesen"])
    point_at(page, page.locator("#answer"), "Buch")
    expect_marks(page, "counterpart", ["book", "Buch"])


def test_markup_stays_text_and_warnings_are_marked(visit, shared):
    page = visit(shared.url)
    choose(page, "Into", "German")
    unfold(page)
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
    expect(page.locator("#pointed")).to_contain_text("raise “Max new tokens”")
    expect(page.locator("#more .notice")).to_contain_text(cut)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 320)])
def test_a_file_comes_back_and_the_page_is_accessible(visit, shared, scheme, width):
    page = visit(shared.url, viewport={"width": width, "height": 700}, color_scheme=scheme)
    choose(page, "Into", "German")
    box(page).fill("Send {code} to Ann.")
    run(page)
    box(page, "Files to translate").set_input_files(
        {"name": "a.docx", "mimeType": "", "buffer": documents.docx()}
    )
    with page.expect_download() as download:
        page.get_by_role("link", name="Download a.de.docx").click()
    assert documents.word_text(download.value.path()).startswith("Ich habe das Buch")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    check_accessibility(page)
    files = {"b.json": b"{", "c.pdf": b"%PDF", "d.txt": "The café is small.".encode("latin-1")}
    drop_files(page, files)
    listed = rows(page, "Your files")
    expect(listed).to_contain_text(["a.docx", "line 1: it is not JSON", "Save it as Word", "UTF-8"])
    page.get_by_role("button", name="Read it as Western European").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download d.de.txt").click()
    assert "Café" in download.value.path().read_text()


def test_a_file_can_be_cancelled_while_another_goes_on(visit, shared):
    page = visit(shared.url)
    long_text = "".join(f"The old man has sold house number {n}.\n\n" for n in range(3000))
    drop_files(page, {"long.txt": long_text.encode(), "short.txt": b"Thank you."})
    with page.expect_response(re.compile("/cancel$")) as cancelled:
        rows(page, "Your files").first.get_by_role("button", name="Cancel").click()
    assert cancelled.value.json()["status"] == "cancelled"
    expect(rows(page, "Your files")).to_contain_text(["Cancelled", "Download short.de.txt"])


def test_each_view_keeps_its_own_model_and_options(visit, shared, server):
    page = visit(shared.url)
    options = page.get_by_role("combobox", name="Model").locator("option")
    expect(options).to_have_text(["small", "copier"])
    choose(page, "Into", "French")
    assert "{name}" in run(page)  # its own example works in every language
    open_view(page, "Ask or summarise")
    box(page).fill("hello there")
    expect(page.get_by_role("combobox", name="Into")).to_be_hidden()
    assert run(page) == server.answer("hello there")
    open_view(page, "Translate")
    expect(page.get_by_role("combobox", name="Into")).to_have_value("fr")
    expect(box(page)).to_contain_text("museum")


def test_choices_outlast_a_reload_and_the_address_names_them(visit, shared):
    page = visit(shared.url)
    open_view(page, "Pick a label")
    add_labels(page, "refund, late delivery,")
    open_view(page, "Translate")
    choose(page, "Into", "French")
    add_term(page, "folder => dossier")
    expect(box(page, "Translation")).to_have_value("dossier")
    other_tab = visit(shared.url, page.url.removeprefix(shared.url))
    page.reload()
    for tab in (page, other_tab):
        expect(tab.get_by_role("combobox", name="Into")).to_have_value("fr")
        expect(box(tab, "Term")).to_have_value("folder")
    open_view(page, "Pick a label")
    expect(rows(page, "The labels")).to_have_text(["refund×", "late delivery×"])


def test_an_answer_to_another_input_is_marked_as_old(visit, shared):
    page = visit(shared.url)
    add_term(page, "museum", "Sammlung")
    for change in (lambda: choose(page, "Into", "French"), lambda: box(page).fill("Thank you.")):
        run(page)
        expect(page.locator("#old")).to_be_hidden()
        change()
        expect(page.locator("#old")).to_be_visible()
        expect(page.locator("#copy-answer")).to_be_disabled()
        expect(page.locator("#summary")).to_be_empty()
        expect(rows(page, "Terms")).to_have_count(0)  # which were German


def test_a_translation_is_copied_and_read_by_keyboard(visit, shared):
    page = visit(shared.url, permissions=["clipboard-read", "clipboard-write"])
    box(page).fill("The house is small.")
    answer = run(page)
    page.locator("#copy-answer").press("Enter")
    assert page.evaluate("navigator.clipboard.readText()") == answer
    for key in ("Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect_marks(page, "counterpart", ["house", "Haus"])
    expect(page.locator("#pointed")).to_have_text("“house” is “Haus”.")


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (360, 700)])
def test_long_panes_are_in_view_and_scroll_together(visit, shared, width, height):
    viewport = {"width": width, "height": height}
    page = visit(shared.url, "/models/copier/playground", viewport=viewport)
    paste(page, "".join(f"The dog number {n} is here.\n" for n in range(200)))
    run(page)
    expect(page.locator("#answer")).to_be_in_viewport(ratio=1)
    box(page).evaluate("pane => pane.scrollTop = pane.scrollHeight")
    eventually(lambda: page.locator("#answer").evaluate("pane => pane.scrollTop") > 3000)


def test_long_html_runs_with_progress(visit, shared):
    page = visit(shared.url)
    unfold(page)
    choose(page, "Format", "HTML")
    paste(page, '<p class="a">The <b>house</b> is small.</p>\n' * 1000)
    with page.expect_request(re.compile("v2/document$")):
        assert run(page) == '<p class="a">Das <b>Haus</b> ist klein.</p>\n' * 1000


def test_every_view_of_the_default_server_opens_with_an_example_that_works(visit, serve):
    page = visit(serve().url)
    expected = {
        "Translate": "Das Museum",
        "Ask or summarise": "Lisbon",
        "Pick a label": "positive",
        "Find and redact": "[PERSON_1] at [EMAIL_1]",
    }
    expect(page.get_by_role("link", name="Translate")).to_have_attribute("aria-current", "page")
    for title, words in expected.items():
        open_view(page, title)
        assert words in run(page)
        check_accessibility(page)
    open_view(page, "Service")
    expect(page.locator("#model-list")).to_contain_text("t5-small")
    check_accessibility(page)


def test_a_long_text_runs_in_parts_with_progress(visit, shared):
    page, sent = visit(shared.url, "/models/copier/playground"), []
    page.on("request", lambda call: call.url.endswith(":stream") and sent.append(call.post_data))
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
