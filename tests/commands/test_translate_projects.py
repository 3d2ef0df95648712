"""A whole project is translated into files that its own tools accept."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import javaproperties
import polib
import pytest
import yaml

import seqserve
from seqserve.translation.markup import ElementRules
from seqserve.translation.markup.skeleton import skeleton_of
from support.projects import FILES, PAGE, snapshot, write_project
from support.server import flags, run_main
from support.translators import COPYING

SMALL = flags(model="google-t5/t5-small", threads=1)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("project"))
    (folder / "logo.png").write_bytes(b"")
    done = run_main("translate", folder, "--to=de,fr,ro", *SMALL)
    assert done.returncode == 0, done.stderr
    assert "files of other formats: 1" in done.stderr
    return folder


def test_results_are_named_as_their_frameworks_name_them(project):
    german = """angular/messages.de.xlf docs/index.de.md docs/notes.de.txt docs/other.de.md
    docs/page.de.html flutter/app_de.arb ios/de.lproj/Main.strings java/messages_de.properties
    po/app.de.po rails/de.yml res/values-de/strings.xml video/talk.de.vtt web/de.json"""
    assert [name for name in snapshot(project) if re.search(r"de\b", name)] == german.split()
    done = run_main("translate", project, "--to=de,fr,ro", "--check")
    assert (done.returncode, done.stdout) == (0, "42 of 42 results are up to date.\n")


def test_a_docs_site_keeps_its_syntax_and_has_its_prose_translated(project):
    page = (project / "docs/index.de.md").read_text()
    for expected in (
        "---\ntitle: Das Haus\nslug: the-house\n---\n\nimport Tabs from '@theme/Tabs';\n",
        "](other.md#the-garden)",
        "][door]{ .button }",
        ":warning:",
        "Der Hund\n:   Der Hund ist groß.\n",
        '!!! note "Der Garten"\n\n    Der Garten ist groß.\n\n',
        '    ```sh\n    echo "The dog is big."',
        '=== "Rot"\n\n    Das Buch ist rot.',
        ":::tip[Gute Nachrichten]\nDie Tür ist offen.\n:::",
        "/// note | Der Hund\nDer Hund ist groß.\n///",
        "```{warning}\n:class: big\nDas Wasser ist kalt.\n```",
        'label="Die Tür">\n    Die Tür ist grün.\n  </TabItem>',
        '{{< figure src="a.png" title="Der Hund" >}}',
        "{% if user %}Das Haus ist klein.{% endif %}",
        "Ende\n\nDas Buch ist rot.",
    ):
        assert expected in page
    assert "\\" not in page
    other = (project / "docs/other.de.md").read_text()
    assert other.startswith('## Der Garten <a id="the-garden"></a>\n')
    assert other.endswith("Ende\n")


DIRECTIVES_AND_FORMULAS = r"""
:::{{card}} {house}
^^^
{dog}
+++
[{house}](a.md)
:::

```{{figure}} a.png
---
align: left
name: the house
---
{dog}
```

```{{list-table}} {house}
:class: the big
  and small

* - {dog}
```

{{ref}}`{house} <the-house>` {small}: \( a^2 + b \), \(x\).

\[
- a_1 = \text{{the dog}}
\]

\begin{{align}}
a &= b \\
\text{{the dog}}
\end{{align}}

#### ::: mkdocs.exceptions.ConfigurationError

> #### ::: mkdocs.plugins.CombinedEvent

> NOTE:
> {dog}

```js
import house from 'the-house'
```

{dog}

```json
{{
```

{dog}

```json
}}
```

{{{{< card subtitle="{house}" icon="the house" >}}}}
"""


def test_formulas_and_the_parts_of_directives_stay(tmp_path):
    english = DIRECTIVES_AND_FORMULAS.format(
        house="The house", dog="The dog is big.", small="is small"
    )
    (tmp_path / "a.md").write_text(english + "\nThe dog is big \\(and old\\).\n")
    run_main("translate", tmp_path / "a.md", "--from=en", "--to=de", *SMALL)
    german = DIRECTIVES_AND_FORMULAS.format(
        house="Das Haus", dog="Der Hund ist groß.", small="ist klein"
    )
    assert (tmp_path / "a.de.md").read_text() == german + "\nDer Hund ist groß (und alt).\n"


def test_a_link_whose_words_were_left_out_is_still_on_a_word(tmp_path):
    (tmp_path / "a.md").write_text(
        "The _view_ button will link to the raw sources copied in by Sphinx, if available, "
        "[as noted above](#sources)."
    )
    run_main("translate", tmp_path / "a.md", "--from=en", "--to=de", *SMALL)
    assert re.search(r"\[[^]]*\w[^]]*\]\(#sources\)", (tmp_path / "a.de.md").read_text())


def test_each_plural_has_the_forms_of_its_language(project):
    forms = {"one": "{} zi", "few": "{} zile", "other": "{} de zile"}

    def with_count(count):
        return {category: form.format(count) for category, form in forms.items()}

    web = json.loads((project / "web/ro.json").read_text())["more"]
    assert web == {f"day_{name}": form for name, form in with_count("{{count}}").items()}
    assert yaml.safe_load((project / "rails/ro.yml").read_text())["ro"]["days"] == with_count(
        "%{count}"
    )
    items = ElementTree.parse(project / "res/values-ro/strings.xml").iter("item")
    assert {item.get("quantity"): item.text for item in items} == with_count("%d")
    strings = json.loads((project / "ios/Localizable.xcstrings").read_text())["strings"]
    plural = strings["days"]["localizations"]["ro"]["variations"]["plural"]
    assert {name: form["stringUnit"]["value"] for name, form in plural.items()} == with_count(
        "%lld"
    )
    assert strings["Acme"] == {"shouldTranslate": False}
    assert list(polib.pofile(project / "po/app.ro.po")[1].msgstr_plural.values()) == [
        *with_count("%d").values()
    ]


def test_each_format_has_its_own_escapes(project):
    java = javaproperties.loads((project / "java/messages_fr.properties").read_text("ascii"))
    assert java["b"] == "L''installation de {0} a échoué."
    android = (project / "res/values-fr/strings.xml").read_text()
    assert re.search('<b>livre</b>.*<xliff:g id="colour">%1\\$s</xliff:g>', android)
    rails = yaml.safe_load((project / "rails/de.yml").read_text())["de"]
    assert rails["other"] == {"b": "Der Hund ist groß.", "c": "Das Buch ist rot.\n"}
    assert rails["list"] + rails["order"] == ["Die Tür", 3, ":day"]
    assert '\\"%@\\"' in (project / "ios/fr.lproj/Main.strings").read_text()
    assert "<c.red>Haus</c> <00:02.000>ist" in (project / "video/talk.de.vtt").read_text()


def test_printf_arguments_are_numbered_where_their_order_changes(tmp_path):
    if not shutil.which("msgfmt"):
        pytest.skip("gettext's msgfmt is not installed")
    texts = ["Show %s's %d files.", "Found %d files in %s.", "Unsatisfied dependency for %s."]
    entries = [f'#, c-format\nmsgid "{text}"\nmsgstr ""\n' for text in texts]
    (tmp_path / "a.pot").write_text(
        "\n".join([*entries, 'msgid "translator-credits"\nmsgstr ""\n'])
    )
    run_main("translate", tmp_path / "a.pot", "--from=en", "--to=fr", *SMALL)
    moved, in_order, checked, credits = (
        entry.msgstr for entry in polib.pofile(tmp_path / "a.fr.po")
    )
    assert "%2$d fichiers de %1$s" in moved
    assert re.search("%d .* %s", in_order)
    assert "pendance" in checked  # the model's first attempt is only "%s."
    assert credits == ""
    command = ["msgfmt", "--check-format", "--use-fuzzy", "-o", "/dev/null", tmp_path / "a.fr.po"]
    subprocess.run(command, check=True)


@pytest.fixture(scope="module")
def copying(copier):
    with seqserve.load(copier, threads=1, target_language="de", **COPYING) as runner:
        yield runner


@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["clean", "windows"]
)
def test_a_model_that_copies_gives_each_file_back(copying, tmp_path, saved):
    write_project(tmp_path, saved)
    for name in FILES:
        copying.translate_file(
            tmp_path / name, tmp_path / "out", overwrite=True, source_language="en"
        )
        if name.endswith((".pot", ".xcstrings", ".xlf")):  # these have both languages
            assert (tmp_path / "out").read_text().count("The house is small.") == 2
            continue
        expected = re.sub(
            r'(?m)^en:|(?<=locale": ")en', lambda m: "de" + m[0][2:], saved(FILES[name])
        )
        assert (tmp_path / "out").read_bytes().decode() == expected, name


@pytest.mark.parametrize("seed", [1, 2])
def test_a_model_that_writes_nonsense_leaves_each_file_valid(bart, tmp_path, seed):
    write_project(tmp_path)
    sampling = json.dumps({"do_sample": True, "seed": seed, "temperature": 2, "max_new_tokens": 12})
    model = flags(model=bart, threads=1, **COPYING)
    done = run_main("translate", tmp_path, "--to=de", "--from=en", "--parameters", sampling, *model)
    assert done.returncode == 0, done.stderr
    assert run_main("translate", tmp_path, "--to=de", "--check").returncode == 0
    page = (tmp_path / "docs/index.de.md").read_text()
    assert page != PAGE
    assert skeleton_of(page, "markdown", ElementRules()) == skeleton_of(
        PAGE, "markdown", ElementRules()
    )
    assert yaml.safe_load(page.split("---")[1])["slug"] == "the-house"
    assert (
        "%{count}" in yaml.safe_load((tmp_path / "rails/de.yml").read_text())["de"]["days"]["other"]
    )
    assert "{{count}}" in json.loads((tmp_path / "web/de.json").read_text())["more"]["day_other"]
    assert "%d" in polib.pofile(tmp_path / "po/app.de.po")[1].msgstr_plural[1]
    assert len(ElementTree.parse(tmp_path / "angular/messages.de.xlf").findall(".//target/x")) == 2
