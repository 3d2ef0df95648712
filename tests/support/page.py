"""What a person does on the playground, and sees there."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.server import eventually

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"


def box(page, name="Text"):
    return page.get_by_label(name, exact=True)


def open_view(page, title):
    page.get_by_role("link", name=title).click()
    expect(page.get_by_role("link", name=title)).to_have_attribute("aria-current", "page")


def unfold(page, title="More options"):
    page.get_by_text(title).click()


def add_labels(page, text):
    expect(rows(page, "The labels").first).to_be_visible()  # the example's, which go
    for button in reversed(rows(page, "The labels").get_by_role("button").all()):
        button.click()
    box(page, "Add a label").fill(text)
    page.keyboard.press("Enter")


def paste(page, text):
    """Replace the text from the clipboard. `fill` would insert it one line at a time."""
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    box(page).press("Control+a")
    box(page).press("Control+v")


def drop_files(page, files):
    """Drop files, given as their names and their bytes, on the page."""
    drop = """files => {
        const dataTransfer = new DataTransfer();
        for (const [name, bytes] of files) {
            dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        }
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(drop, [[name, list(data)] for name, data in files.items()])


def choose(page, name, value):
    page.get_by_role("combobox", name=name).select_option(value)


def run(page):
    expect(page.locator("#run")).to_be_visible()
    page.keyboard.press("Control+Enter")
    expect(page.locator("#answer")).to_have_attribute("aria-busy", "false")
    return page.locator("#answer").text_content()


def rows(page, name):
    return page.get_by_role("list", name=name).get_by_role("listitem")


def marked(page, kind):
    return page.evaluate("kind => [...CSS.highlights.get(kind)].map(String)", kind)


def expect_marks(page, kind, texts):
    eventually(lambda: marked(page, kind) == texts, f"{kind} marks on {texts}")


def point_at(page, element, word):
    """The element's text is one node."""
    find = """(element, word) => {
        element.scrollIntoView({block: "nearest"});
        const [range, at] = [new Range(), element.textContent.indexOf(word)];
        range.setStart(element.firstChild, at);
        range.setEnd(element.firstChild, at + word.length);
        const box = range.getClientRects()[0];
        return [box.x + box.width / 2, box.y + box.height / 2];
    }"""
    page.mouse.move(*element.evaluate(find, word))


def check_accessibility(page):
    if not AXE.exists():
        pytest.skip("run `make node_modules` first")
    page.evaluate(AXE.read_text())
    violations = page.evaluate("axe.run()")["violations"]
    assert [(rule["id"], rule["nodes"][0]["html"]) for rule in violations] == []
