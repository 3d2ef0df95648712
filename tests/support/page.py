"""What a person does on the playground, and sees there."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.server import eventually

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"


def box(page, name="Text"):
    return page.get_by_label(name, exact=True)


def choose(page, name, value):
    page.get_by_role("combobox", name=name).select_option(value)


def run(page):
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
    found = page.evaluate("axe.run()")["violations"]
    assert [(one["id"], one["nodes"][0]["html"]) for one in found] == []
