"""A translation memory's exact matches are reused and marked, and nothing else is."""

import pytest

import seqserve
from support.server import flags, run_main
from support.translators import COPYING

TMX = (
    """\ufeff<?xml version="1.0"?><tmx version="1.4"><header srclang="en"/><body>{}</body></tmx>"""
)
UNITS = [
    ("Hello there.", "Guten Tag."),
    ("Open", "Öffnen"),
    ("Open", "Offen"),
    ("Hello %s.", "Hallo."),
    ("A &lt;b&gt;day&lt;/b&gt;", "Ein &lt;b&gt;Tag&lt;/b&gt;"),
]
CATALOG = """msgid ""
msgstr "Language: de\\nPlural-Forms: nplurals=2; plural=(n != 1);\\n"

#, c-format
msgid "%d day in %s"
msgid_plural "%d days in %s"
msgstr[0] "%d Tag in %s"
msgstr[1] "%d Tage in %s"

#, fuzzy
msgid "A guess"
msgstr "Geraten"
"""


@pytest.fixture(scope="module")
def memories(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memories")
    unit = '<tu><tuv xml:lang="EN-US"><seg>{}</seg></tuv>'
    unit += '<tuv xml:lang="de-DE"><seg>{}</seg></tuv></tu>'
    (folder / "a.tmx").write_text(TMX.format("".join(unit.format(*pair) for pair in UNITS)))
    (folder / "b.po").write_text(CATALOG)
    return [str(folder / name) for name in ("a.tmx", "b.po")]


@pytest.fixture(scope="module")
def runner(copier, memories):
    with seqserve.load(copier, threads=1, memories=memories, **COPYING) as runner:
        yield runner


def test_a_sentence_is_reused_and_marked(runner):
    prediction = runner.translate("Good day. Hello there.", "en", "de")
    assert prediction["answer"] == "Good day. Guten Tag."
    assert prediction["from_memory"] == [{"start": 10, "end": 22, "memory": "a.tmx"}]
    for text_format in ("html", "message"):
        answer = runner.translate(" A <b>day</b>", "en", "de", text_format=text_format)["answer"]
        assert answer == " Ein <b>Tag</b>"


@pytest.mark.parametrize("text", ["Hello there!", "hello there.", "Open", "Hello %s.", "A guess"])
def test_what_is_similar_ambiguous_broken_or_unreviewed_is_no_match(runner, text):
    prediction = runner.translate(text, "en", "de")
    assert (prediction["answer"], prediction.get("from_memory")) == (text, None)


def test_a_catalog_takes_each_plural_form_and_says_where_from(copier, memories, tmp_path):
    template = CATALOG.split("\n\n")[1].replace("%d Tag in %s", "").replace("%d Tage in %s", "")
    (tmp_path / "a.pot").write_text(template + "\n")
    model = flags(model=copier, threads=1, **COPYING)
    done = run_main(
        "translate", tmp_path / "a.pot", "--from=en", "--to=de", "--memory", memories[1], *model
    )
    assert "from memory: 2" in done.stderr
    result = (tmp_path / "a.de.po").read_text()
    assert "# From the translation memory" in result
    assert 'msgstr[0] "%d Tag in %s"\nmsgstr[1] "%d Tage in %s"' in result


def test_a_broken_memory_is_named_with_its_line(copier, tmp_path):
    (tmp_path / "a.tmx").write_text("<tmx>\n<body></tmx>")
    with pytest.raises(seqserve.StartError, match=r"a\.tmx: line 2"):
        seqserve.load(copier, threads=1, memories=[str(tmp_path / "a.tmx")], **COPYING)
