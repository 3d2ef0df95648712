"""`seqserve translate` and `runner.translate_file`, on t5-small and on a model that copies."""

import io
import json
import re
import shutil
import subprocess
import zipfile
from xml.etree import ElementTree

import polib
import pytest

import seqserve
from support import documents
from support.server import flags, run_main
from support.translators import COPYING

SMALL = flags(model="google-t5/t5-small", threads=1)


@pytest.fixture(scope="module")
def german(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    done = run_main(
        "translate", *documents.write_all(folder / "in"), "--to=de", "--output", folder, *SMALL
    )
    assert done.returncode == 0, done.stderr
    return lambda suffix: folder / f"a.de.{suffix}"


@pytest.fixture(scope="module")
def copying(copier):
    with seqserve.load(copier, threads=1, target_language="de", **COPYING) as runner:
        yield runner


def check_catalog(path):
    if not shutil.which("msgfmt"):
        pytest.skip("gettext's msgfmt is not installed")
    subprocess.run(["msgfmt", "--check", "--use-fuzzy", "-o", "/dev/null", path], check=True)


def test_text_and_pages(german):
    assert (
        german("txt").read_bytes().decode()
        == "Das Haus ist klein.\r\n\r\n  - Der Hund ist groß.\r\n"
    )
    page = "---\ntitle: a\n---\n# Das Haus\n\nLesen Sie [das *Buch*][b].\n\n[b]: /book\n"
    assert german("md").read_text() == page
    page = "<!DOCTYPE html><title>Das Haus</title>\n<p>Lesen Sie <a href=/b>das Buch</a>.<br>\n"
    assert german("html").read_text() == page


def test_json_keeps_its_keys_and_plurals(german):
    plural = "{n, plural, one {Der Hund} other {# Hunde}}"
    expected = {"a": {"b": "Das Haus ist klein."}, "n": 1, "c": plural}
    assert json.loads(german("json").read_text()) == expected


def test_a_catalog_keeps_what_it_has_and_marks_what_is_new(german):
    new, old, plural = polib.pofile(german("po"))
    assert (new.msgstr, new.fuzzy, new.comment) == ("Das Haus ist klein.", True, "A note")
    assert (old.msgstr, old.fuzzy) == ("Auf", False)
    assert plural.msgstr_plural[1] == "%d Hunde\n"
    check_catalog(german("po"))


def test_xliff(german):
    old, new = (german(suffix).read_text() for suffix in ("xlf", "xliff"))
    assert re.search('needs-review[^>]*>Das <g id="1">Haus</g> ist klein.</target><note>', old)
    assert "<target>Auf</target>" in old
    assert '<target>Das <pc id="1">Haus</pc> ist klein.</target>' in new
    assert ElementTree.fromstring(new).get("trgLang") == "de"


def test_a_sentence_is_shared_out_among_its_cues(german):
    _, first, start, _, _, second, end = german("srt").read_text().splitlines()
    assert [first, second] == re.findall(".*-->.*", documents.TEXTS["a.srt"])
    assert (start[:8], end[-8:], "<i>Buch</i>" in start + end) == ("Ich habe", "gelesen.", True)
    expected = documents.TEXTS["a.vtt"].replace("The house is small", "Das Haus ist klein")
    assert german("vtt").read_text() == expected


def test_word_has_bold_and_links_on_the_right_words(german):
    assert documents.word_text(german("docx")) == "Ich habe das Buch gelesen.Das Haus"
    xml = documents.word_xml(german("docx"))
    assert re.search("<w:b/></w:rPr><w:t[^>]*>gelesen<", xml)
    assert re.search("Buch</w:t></w:r></w:hyperlink>", xml)


def test_languages_a_glossary_warnings_and_what_is_never_written_over(tmp_path):
    (source := tmp_path / "a.en.txt").write_text("The bank is wet.\n\n他们住在河边的小房子里。\n")
    (terms := tmp_path / "terms.csv").write_text(
        "\ufeffTerms\r\nEN;DE;FR\r\n\r\nbank;Ufer;rive\r\n"
    )
    command = ("translate", source, "--to=de,fr", "--from=en", "--glossary", terms, *SMALL)
    done = run_main(*command)
    assert f"{source}:3: unreadable" in done.stderr
    assert "Ufer" in (tmp_path / "a.de.txt").read_text()
    assert "rive" in (tmp_path / "a.fr.txt").read_text()
    assert "exists. Add --overwrite" in run_main(*command).stderr
    assert (
        "is an input" in run_main(*command[:2], "--to=de", "--overwrite", "--output", source).stderr
    )


def _bomb():
    with zipfile.ZipFile(
        file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        archive.writestr("word/document.xml", bytes(257 << 20))
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("a.json", b'{\n"a": }', "line 2: it is not JSON"),
        ("a.po", b'msgid "a"\nmsgstr "b"\nnonsense\n', "line 3"),
        ("a.xlf", b"<xliff>\n<file></xliff>", "line 2"),
        ("a.srt", b"1\n00:01 -> 00:02\nHello\n", "line 2: a cue needs times"),
        ("a.txt", b"a\nb\xe9", "line 2: it is not UTF-8"),
        ("a.docx", b"PK", "not a Word document"),
        ("a.docx", _bomb, "inflates to over"),
        ("a.pdf", b"%PDF", "should end in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named_and_nothing_is_written(copying, tmp_path, name, data, said):
    (path := tmp_path / name).write_bytes(data() if callable(data) else data)
    with pytest.raises(seqserve.PredictionError, match=said):
        copying.translate_file(path, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]


def check_copy(runner, path, output):
    runner.translate_file(path, output, source_language="en")
    if path.suffix == ".docx":
        assert documents.word_text(output) == documents.word_text(path)
    elif path.suffix == ".po":
        old, new = polib.pofile(path), polib.pofile(output)
        assert [(e.msgid, e.msgstr or e.msgid) for e in old if not e.msgid_plural] == [
            (e.msgid, e.msgstr) for e in new if not e.msgid_plural
        ]
    elif path.suffix in (".xlf", ".xliff"):
        old, new = (ElementTree.parse(one) for one in (path, output))
        units = [*new.iterfind(".//{*}trans-unit"), *new.iterfind(".//{*}segment")]
        assert units
        for unit in units:
            source, target = (
                "".join(unit.find(f"{{*}}{n}").itertext()) for n in ("source", "target")
            )
            assert target in (source, *(one.text for one in old.iterfind(".//{*}target")))
    else:
        assert output.read_bytes() == path.read_bytes()


def test_a_model_that_copies_gives_each_file_back(copying, tmp_path):
    for path in documents.write_all(tmp_path / "in"):
        check_copy(copying, path, tmp_path / path.name)


def test_it_gives_real_files_back(copying, reference, tmp_path):
    paths = [p for p in (reference / "documents").iterdir() if not p.name[0].isupper()]
    assert len(paths) > 5
    for path in paths:
        check_copy(copying, path, tmp_path / path.name)
    check_catalog(tmp_path / "comments.en.po")
