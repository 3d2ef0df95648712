"""HTML, XML, Markdown, glossaries and alignment: on t5-small, and on a model that writes noise."""

import re
from collections import Counter
from xml.etree import ElementTree

import pyromark
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqserve
from support import translators

SMALL = {"target_language": "de", "threads": 1}
TERMS = "en,de,fr\nbank,Ufer,rive\nred button,Notschalter,\nSeqserve Cloud,Seqserve Cloud,\n"


@pytest.fixture(scope="module")
def small(tmp_path_factory, tagger):
    (terms := tmp_path_factory.mktemp("terms") / "terms.csv").write_text(TERMS)
    own = {"glossaries": {"mine": str(terms)}, "annotator": "ner", "annotator_model": tagger}
    with seqserve.load("google-t5/t5-small", **SMALL, **own) as runner:
        yield runner


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    folder = translators.marian(tmp_path_factory.mktemp("marian"), targets=())
    with seqserve.load(folder, threads=1, max_new_tokens=12) as runner:
        yield runner


def pairs(text, found):
    spans = (link.values() for link in found["alignment"])
    return {(text[a:b], found["answer"][c:d]) for a, b, c, d in spans}


@pytest.mark.parametrize(
    ("text_format", "text", "expected"),
    [
        (
            "html",
            "<p>Click the <b>red button</b> to <a href='/x' title='The file'>save your work</a>.",
            "<p>Klicken Sie auf den <b>roten Button</b>, um "
            "<a href='/x' title='Die Datei'>Ihre Arbeit zu speichern</a>.",
        ),
        (
            "html",
            '<h1 translate="no">The house</h1>\n<pre>the dog</pre><img alt="The dog" src=a.png>',
            '<h1 translate="no">The house</h1>\n<pre>the dog</pre><img alt="Der Hund" src=a.png>',
        ),
        (
            "xml",
            '<?xml version="1.0"?>\n<a><t>I have <g id="1">read</g> the book.</t>'
            "<!-- a dog --></a>",
            '<?xml version="1.0"?>\n<a><t>Ich habe das Buch <g id="1">gelesen</g>.</t>'
            "<!-- a dog --></a>",
        ),
        (
            "markdown",
            "# The house\n\n- Press the **green** key, then read [the manual](http://a.b).\n\n"
            "```\nthe dog\n```\n",
            "# Das Haus\n\n- Drücken Sie die **grüne** Taste, dann lesen Sie "
            "[das Handbuch](http://a.b).\n\n```\nthe dog\n```\n",
        ),
    ],
)
def test_tags_go_round_the_words_that_translate_their_own(small, text_format, text, expected):
    assert small.predict(text, text_format=text_format)["answer"] == expected


def test_text_never_becomes_markup(small):
    text = "Write &lt;em&gt; if a &lt; b &amp; the house is small."
    answer = small.predict(text, text_format="html")["answer"]
    assert ("<" in answer, "&lt;em&gt;" in answer, "&amp;" in answer) == (False, True, True)


def test_ignored_tags_and_entities_from_outside(small, tmp_path):
    (tmp_path / "secret").write_text("password")
    start = f'<!DOCTYPE a [<!ENTITY e SYSTEM "file://{tmp_path}/secret">]><a><k>The dog</k>'
    found = small.predict(f"{start}<t>The house &e;</t></a>", text_format="xml", ignore_tags=["k"])
    assert found["answer"] == f"{start}<t>Das Haus &e;</t></a>"


@pytest.mark.parametrize(
    ("text", "parameters", "said"),
    [
        ("<a>\n<b></a>", {"text_format": "xml"}, "line 2: mismatched tag"),
        ("<b>" * 101 + "a", {"text_format": "html"}, "over 100 inline"),
        ("a", {"ignore_tags": ["a"]}, "Set text_format"),
        ("a", {"text_format": "html", "choices": ["a"]}, "needs a translation"),
        ("a", {"glossary": "other"}, "There are mine"),
        ("a", {"glossary": {"a": " "}}, "empty term"),
        ("a", {"glossary": "mine", "target_language": "ro"}, "no column"),
    ],
)
def test_refusals(small, text, parameters, said):
    with pytest.raises(seqserve.PredictionError, match=said):
        small.predict(text, **parameters)


@pytest.mark.parametrize("beams", [1, 4])
def test_terms(small, beams):
    texts = ["The BANKS are wet.", "Press the red button on Seqserve Cloud.", "The banker is rich."]
    french = {"text": "The bank is wet.", "target_language": "fr"}
    found = small.predict([*texts, french], glossary="mine", num_beams=beams)
    plural, longest, other, french = (one["answer"] for one in found)
    assert "Ufer" in plural
    assert re.search("Notschalter.*Seqserve Cloud", longest)
    assert other == small.predict(texts[2], num_beams=beams)["answer"]
    assert "rive" in french
    tagged = small.predict("We sat on the <b>bank</b>.", glossary="mine", text_format="html")
    assert "<b>Ufer</b>" in tagged["answer"]


def test_a_glossary_changes_only_what_the_model_would_get_wrong(small):
    text = "The Commission adopted the regulation on fishing vessels."
    usual = small.predict(text)["answer"]
    known = {"regulation": "Verordnung", "Commission": "Kommission"}
    assert small.predict(text, glossary=known)["answer"] == usual
    # The model writes `Stadt` by itself, but for another word.
    found = small.predict("The city is bigger than the village.", glossary={"village": "Stadt"})
    assert found["answer"] == "Die Stadt ist größer als die Stadt."


def test_alignment_of_answers_targets_and_entities(small):
    text, target = "Nina has read the book in Lisbon.", "In Lissabon las Nina das Buch."
    for beams in (1, 3):
        found = small.predict(text, alignment=True, num_beams=beams)
        assert pairs(text, found) >= {("read", "gelesen"), ("book", "Buch"), ("Nina", "Nina")}
        places = [(one["answer_start"], one["answer_end"]) for one in found["entities"]]
        assert [found["answer"][a:b] for a, b in places] == ["Nina", "Lissabon"]
    scored = small.predict({"text": text, "target": target}, alignment=True)
    assert pairs(text, scored) >= {("Lisbon", "Lissabon"), ("book", "Buch")}
    assert "alignment" not in small.predict(text)


@pytest.mark.parametrize("how", [{"kernels": "off"}, {"engine": "transformers"}])
def test_every_engine_aligns_alike(small, how):
    text = "The old man has sold his house to a young woman."
    with seqserve.load("google-t5/t5-small", **SMALL, **how) as other:
        found = other.predict(text, alignment=True)["alignment"]
    assert found == small.predict(text, alignment=True)["alignment"] != []


_WORDS = st.sampled_from(["the dog ", "book", " is here. ", "Hello, ", "&amp;", " {n} ", "a ", "?"])


def _nested(wrap):
    def extend(inner):
        return st.lists(inner | st.builds(wrap, st.integers(0, 3), inner), max_size=4).map("".join)

    return st.recursive(_WORDS, extend, max_leaves=10).map("word {}".format)


def _element(kind, inner):
    return f'<b>{inner}</b>|<i n="1">{inner}</i>|<p>{inner}</p>|<img/>{inner}'.split("|")[kind]


@settings(max_examples=60)
@given(_nested(_element), st.sampled_from(["html", "xml"]), st.booleans())
def test_any_answer_is_well_formed_with_the_same_tags_and_terms(noise, text, kind, has_terms):
    glossary = {"word": "B<u>ch"} if has_terms else None
    answer = noise.predict(text, text_format=kind, glossary=glossary)["answer"]

    def parents(markup):
        root = ElementTree.fromstring(f"<r>{markup}</r>")
        return Counter((one.tag, own.tag, *own.items()) for one in root.iter() for own in one)

    assert parents(answer) == parents(text)
    assert answer.count("{n}") == text.count("{n}")
    assert ("B&lt;u&gt;ch" in answer) == has_terms


def _span(kind, inner):
    inner = f"a {inner} dog"
    return [f" **{inner}** ", f" `{inner}` ", f"\n\n- {inner}\n\n", f" [{inner}](/u) "][kind]


@settings(max_examples=60)
@given(_nested(_span))
def test_any_markdown_renders_with_the_same_elements(noise, text):
    answer = noise.predict(text, text_format="markdown")["answer"]
    tags = [Counter(re.findall("<[^>]*>", pyromark.html(one))) for one in (text, answer)]
    assert tags[0] == tags[1]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_markdown_with_any_line_end(small, end):
    found = small.predict(f"# The house{end}{end}Open the **window**.", text_format="markdown")
    assert found["answer"] == f"# Das Haus{end}{end}Öffnen Sie das **Fenster**."


def test_markup_and_terms_go_through_english(copier):
    pairs = {"in": "fr-en", "out": "en-de"}
    models = {
        n: {"model": copier, "translator": True, "language_pairs": p} for n, p in pairs.items()
    }
    with seqserve.load(models=models, threads=1) as runner:
        asked = {"text_format": "html", "glossary": {"rive": "Ufer"}}
        found = runner.translate(
            "<p>La <b>rive</b> est là. Oui &amp; non.</p>", "fr", "de", **asked
        )
        assert found["answer"] == "<p>La <b>Ufer</b> est là. Oui &amp; non.</p>"
        several = runner.translate("Oui.", "fr", "de", num_beams=2, num_return_sequences=2)
        assert len({one["answer"] for one in several["candidates"]}) == 2
