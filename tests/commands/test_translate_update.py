"""`--update` changes only what its source has changed, and `--check` says if that is anything."""

import json
import random
import re

import pytest

from seqserve.contract.errors import StartError
from support.projects import FILES, run_without_model, shout, snapshot, write_project
from support.server import flags, run_main

SMALL = flags(model="google-t5/t5-small", threads=1)
WITH_THE_HOUSE = {
    "web/en.json": "web/de.json",
    "flutter/app_en.arb": "flutter/app_de.arb",
    "res/values/strings.xml": "res/values-de/strings.xml",
    "ios/en.lproj/Main.strings": "ios/de.lproj/Main.strings",
    "rails/en.yml": "rails/de.yml",
    "java/messages.properties": "java/messages_de.properties",
    "angular/messages.xlf": "angular/messages.de.xlf",
    "docs/index.md": "docs/index.de.md",
    "docs/page.html": "docs/page.de.html",
    "docs/notes.txt": "docs/notes.de.txt",
}
# For each source: a place in it, and a new string to put there.
ADDITIONS = {
    "web/en.json": ('  "n"', '  "z": "A new day",\n'),
    "flutter/app_en.arb": ('  "a"', '  "z": "A new day",\n'),
    "res/values/strings.xml": ("</resources>", '    <string name="z">A new day</string>\n'),
    "ios/en.lproj/Main.strings": ("/* Another", '"z" = "A new day";\n\n'),
    "rails/en.yml": ("  shared:", "  z:\n    y: A new day\n"),
    "java/messages.properties": ("b=", "z=A new day\n"),
    "angular/messages.xlf": (
        "</body>",
        '<trans-unit id="z"><source>A new day</source></trans-unit>',
    ),
    "docs/index.md": ("# The house", "A new day\n\n"),
    "docs/page.html": ("<p>The dog", "<p>A new day</p>\n"),
    "docs/notes.txt": ("The dog", "A new day\n\n"),
    "po/app.pot": ("#, c-format", 'msgid "A new day"\nmsgstr ""\n\n'),
}


def edit(path, old, new):
    text = path.read_bytes().decode()
    assert old in text
    path.write_bytes(text.replace(old, new, 1).encode())


def update(folder, **options):
    return run_without_model(folder, "--to=de", "--update", **options)


def check(folder):
    return run_main("translate", folder, "--to=de", "--check")


@pytest.fixture
def project(tmp_path):
    run_without_model(write_project(tmp_path), "--to=de")
    return tmp_path


def test_with_nothing_to_do_no_model_loads_and_nothing_changes(project):
    before = snapshot(project)
    done = run_main("translate", project, "--to=de", "--update", "--strict", "--model=/no/model")
    assert (done.returncode, done.stdout) == (0, "")
    assert snapshot(project) == before


@pytest.mark.parametrize("source", ADDITIONS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_string_is_added_and_removed_around_a_reviewers_edit(project, source, newline):
    result = project / WITH_THE_HOUSE.get(source, "po/app.de.po")
    edit(result, "house is SMALL", "home is reviewed")
    result.write_bytes(result.read_bytes().replace(b"\n", newline.encode()))
    reviewed, (place, addition) = result.read_bytes(), ADDITIONS[source]
    edit(project / source, place, addition + place)
    assert check(project).returncode == 1

    assert update(project) == (["A new day"], [])
    assert b"A NEW day" in result.read_bytes()
    lines = iter(result.read_bytes().replace(b",", b"").splitlines())
    assert all(line in lines for line in reviewed.replace(b",", b"").splitlines())
    assert check(project).returncode == 0

    (project / source).write_text(FILES[source])
    assert update(project) == ([], [])
    if source.endswith(".pot"):
        assert b'#~ msgstr "A NEW day"' in result.read_bytes()
    else:
        assert result.read_bytes() == reviewed


@pytest.mark.parametrize(("source", "result"), WITH_THE_HOUSE.items())
def test_a_reviewed_translation_whose_source_changed_is_listed(project, source, result):
    before = (project / result).read_text()
    edit(project / result, "house is SMALL", "home is reviewed")
    edit(project / source, "house is small", "house is tiny")
    translated, (warning,) = update(project)
    assert len(translated) == 1
    assert (warning.code, "home is reviewed" in warning.message) == ("review", True)
    assert (project / result).read_text() == re.sub(
        "house is (?:SMALL|(small))",
        lambda match: "house is " + ("tiny" if match[1] else "TINY"),
        before,
    )


def test_a_string_catalog_is_updated_in_place(project):
    path = project / "ios/Localizable.xcstrings"
    edit(path, "house is SMALL", "home is reviewed")
    edit(path, "%lld days", "%lld new days")  # the first is German, as the languages are sorted
    catalog = json.loads(path.read_text())
    assert update(project) == ([], [])
    english = catalog["strings"]["days"]["localizations"]["en"]["variations"]["plural"]
    english["one"]["stringUnit"]["value"] = "%lld big day"
    path.write_text(json.dumps(catalog, indent=2))
    assert update(project) == (["%lld big day"], [])
    assert all(text in path.read_text() for text in ("reviewed", "%lld new days", "%lld BIG day"))


def test_what_people_translated_is_adopted(tmp_path):
    (tmp_path / "en.json").write_text('{"a": "A big dog", "b": "A red book", "c": ["One", "Two"]}')
    (tmp_path / "de.json").write_text('{"mine": "Meins", "a": "Ein Hund", "c": ["Eins", "Zwei"]}')
    (tmp_path / "a.md").write_text("# A dog\n\nThe dog is very big today.\n\n## A new book\n")
    (tmp_path / "a.de.md").write_text("# Ein Hund\n\nDer Hund ist heute sehr groß.\n\n")
    assert update(tmp_path) == (["## A new book", "A red book"], [])
    edit(tmp_path / "en.json", '["One"', '["A new one", "One"')
    edit(tmp_path / "en.json", '"a"', '"renamed"')
    assert update(tmp_path) == (["A new one"], [])
    assert json.loads((tmp_path / "de.json").read_text()) == {
        "mine": "Meins",
        "renamed": "Ein Hund",
        "b": "A RED book",
        "c": ["A NEW one", "Eins", "Zwei"],
    }
    assert (tmp_path / "a.de.md").read_text().endswith("sehr groß.\n\n## A NEW book\n")


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ("web/de.json", "{}"),
        ("web/de.json", '{"a": "", "more": {}}'),
        ("res/values-de/strings.xml", "<resources/>"),
        ("res/values-de/strings.xml", '<resources><string name="a"/></resources>'),
        ("rails/de.yml", "de:\n"),
        ("rails/de.yml", "de:\n    a:\n"),
        ("java/messages_de.properties", "# Mine\n"),
        ("java/messages_de.properties", "a\n"),
        ("docs/notes.de.txt", ""),
    ],
)
def test_a_result_that_people_left_empty_is_filled(tmp_path, result, text):
    write_project(tmp_path)
    (tmp_path / result).parent.mkdir(exist_ok=True)
    (tmp_path / result).write_text(text)
    update(tmp_path)
    assert (tmp_path / result).read_text().count("house is SMALL") == 1
    assert check(tmp_path).returncode == 0


def test_a_catalog_beside_its_template_is_adopted(tmp_path):
    (tmp_path / "app.pot").write_text(FILES["po/app.pot"])
    catalog = 'msgid ""\nmsgstr "Plural-Forms: nplurals=1; plural=0;\\n"\n\n'
    catalog += '# Mine\nmsgid "The house is small."\nmsgstr "Klein."\n'
    (tmp_path / "de.po").write_text(catalog)
    assert update(tmp_path) == (["%d days"], [])
    added = '\n#, fuzzy, c-format\nmsgid "%d day"\nmsgid_plural "%d days"\nmsgstr[0] "%d days"\n'
    assert (tmp_path / "de.po").read_text() == catalog + added


@pytest.mark.parametrize("seed", range(12))
def test_no_edit_is_lost_and_no_paragraph_is_stale_over_many_changes(tmp_path, seed):
    rng, numbers = random.Random(seed), iter(range(1000))
    source, result = tmp_path / "a.md", tmp_path / "a.de.md"

    def paragraph():
        marker, more = rng.choice(["", "", "## "]), " and more" * rng.randrange(9)
        return f"{marker}A big dog{more} {next(numbers)}."

    paragraphs, reviewed, notes = [paragraph() for _ in range(8)], set(), []
    for _ in range(10):
        source.write_text("\n\n".join(paragraphs) + "\n")
        update(tmp_path)
        expected = [shout(text) + " Yes." * (text in reviewed) for text in paragraphs]
        blocks = result.read_text().strip().split("\n\n")
        assert [block for block in blocks if block not in notes] == expected
        assert set(notes) <= set(blocks)
        if (text := rng.choice(paragraphs)) not in reviewed:
            reviewed.add(text)
            notes += [f"> A note {next(numbers)}"] * (is_noted := rng.random() < 0.3)
            edit(
                result,
                shout(text),
                f"{shout(text)} Yes." + f"\n\n{notes[-1:] and notes[-1]}" * is_noted,
            )
        index = rng.randrange(len(paragraphs))
        moved = paragraphs.pop(index)
        for text in rng.choice([[moved], [paragraph()], [moved, paragraph()]]):
            paragraphs.insert(rng.choice([index, rng.randrange(len(paragraphs))]), text)


def test_a_run_that_is_killed_before_it_writes_the_lock_loses_nothing(project):
    edit(project / "docs/notes.txt", "The dog", "A new day\n\nThe dog")
    edit(project / "web/en.json", "house is small", "house is tiny")
    update(project, saves_lock=False)
    edit(project / "web/de.json", "TINY", "reviewed")
    before = snapshot(project)
    assert update(project) == ([], [])
    after = snapshot(project)
    assert {name for name in before if before[name] != after.get(name)} == {
        ".seqserve.lock.journal",
        "seqserve.lock",
    }


def test_a_run_over_one_language_leaves_the_others_stale(project):
    run_without_model(project, "--to=fr")
    edit(project / "web/en.json", "house is small", "house is tiny")
    update(project)
    done = run_main("translate", project, "--to=de,fr", "--check")
    assert re.fullmatch(r"\S+en.json:2: stale: \S+fr.json: 'a' needs translating.\n", done.stderr)


def test_check_finds_a_placeholder_that_a_reviewer_broke(project):
    edit(project / "java/messages_de.properties", "{0}", "{1}")
    edit(project / "web/de.json", "{{count}} day", "Ein Tag")  # which a singular may leave out
    done = check(project)
    assert (done.returncode, done.stderr.count("mismatch")) == (1, 1)


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("seqserve.lock", ' "version"', '<<<<<<< HEAD\n "version"', r"line \d+: it has a merge"),
        ("seqserve.lock", '"version": 1', '"version": 2', r"line \d+: its version"),
        ("seqserve.lock", '"keys": {', '"keys": [', r"line \d+: it is broken"),
        ("web/de.json", '"n": 1', '"n": ', "de.json: line 3: it is not JSON"),
        ("po/app.de.po", "#, fuzzy", "=======", r"app.de.po: line \d+"),
        ("rails/de.yml", "  list", "list: :", r"de.yml: line \d+"),
        ("video/talk.de.vtt", "SMALL", "reviewed", "cannot be merged"),
    ],
)
def test_a_broken_lock_or_result_is_named_and_nothing_is_written(project, name, old, new, said):
    edit(project / name, old, new)
    for source in ("video/talk.vtt", "docs/notes.txt"):
        edit(project / source, "small", "tiny")
    before = snapshot(project)
    with pytest.raises(StartError, match=said):
        update(project)
    assert snapshot(project) == before


def test_output_may_be_a_template_or_a_folder_in_the_input(tmp_path):
    (tmp_path / "guide").mkdir()
    (tmp_path / "guide/how-to.md").write_text("A big dog\n")
    for _ in range(2):
        run_without_model(
            tmp_path, "--to=de,fr", "--update", "--output", tmp_path / "{lang}/{path}"
        )
    assert [*snapshot(tmp_path)] == [
        "de/guide/how-to.md",
        "fr/guide/how-to.md",
        "guide/how-to.md",
        "seqserve.lock",
    ]


def test_strict_fails_on_a_warning(tmp_path):
    (tmp_path / "en.json").write_text('{"a": "他们住在河边的小房子里。"}')
    done = run_main("translate", tmp_path / "en.json", "--to=de", "--strict", *SMALL)
    assert (done.returncode, "unreadable" in done.stderr) == (1, True)
