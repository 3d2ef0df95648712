"""The files of a small app and of its docs site, and a run of `translate` that needs no model."""

import json
import re
from pathlib import Path

from seqserve.commands.main import build_parser
from seqserve.commands.translate.results import plan_run
from seqserve.translation.files.job import FileJob
from seqserve.translation.files.source_file import text_key

PAGE = """---
title: The house
slug: the-house
---

import Tabs from '@theme/Tabs';

# The house

See [the garden](other.md#the-garden) and [the door][door]{ .button }. :warning: It costs $5.

!!! note "The garden"

    The garden is big.

    ```sh
    echo "The dog is big."
    ```

The dog
:   The dog is big.

=== "Red"

    The book is red.

:::tip[Good news]
The door is open.
:::

/// note | The dog
The dog is big.
///

```{warning}
:class: big
The water is cold.
```

<Tabs values={[{label: 'A', value: 'a'}]}>
  <TabItem value="a" label="The door">
    The door is green.
  </TabItem>
</Tabs>

{{< figure src="a.png" title="The dog" >}}

{% if user %}The house is small.{% endif %}

---
## The end

The book is red.

[door]: door.md
"""
_PLURAL = {
    category: {"stringUnit": {"state": "translated", "value": value}}
    for category, value in {"one": "%lld day", "other": "%lld days"}.items()
}
_CATALOG = {
    "sourceLanguage": "en",
    "strings": {
        "Acme": {"shouldTranslate": False},
        "The house is small.": {},
        "days": {"localizations": {"en": {"variations": {"plural": _PLURAL}}}},
    },
    "version": "1.0",
}
FILES = {
    "docs/index.md": PAGE,
    "docs/other.md": "## The garden\n\nThe garden is big.\n\n## The end\n",
    "docs/page.html": "<title>The book</title>\n<p>The house is small.</p>\n"
    "<p>The dog is big.</p>\n",
    "docs/notes.txt": "The house is small.\n\nThe dog is big.\n",
    "web/en.json": '{\n  "a": "The house is small.",\n  "n": 1,\n  "more": {\n'
    '    "day_one": "{{count}} day",\n    "day_other": "{{count}} days"\n  }\n}\n',
    "flutter/app_en.arb": '{\n  "@@locale": "en",\n  "a": "The house is small.",\n'
    '  "@a": {"description": "A note"},\n  "b": "{n, plural, one {# day} other {# days}}"\n}\n',
    "res/values/strings.xml": """<?xml version="1.0" encoding="utf-8"?>
<resources xmlns:xliff="urn:oasis:names:tc:xliff:document:1.2">
    <!-- A note -->
    <string name="a">The house is small.</string>
    <string name="b">The dog\\'s <b>book</b> is <xliff:g id="colour">%1$s</xliff:g>.</string>
    <plurals name="days">
        <item quantity="one">%d day</item>
        <item quantity="other">%d days</item>
    </plurals>
</resources>
""",
    "ios/en.lproj/Main.strings": '/* A note */\n"a" = "The house is small.";\n\n'
    '/* Another */\n"b" = "Open \\"%@\\".";\n',
    "ios/Localizable.xcstrings": json.dumps(_CATALOG, indent=2, separators=(",", " : ")),
    "rails/en.yml": """# A note, 😀
en:
  a: The house is small. # here
  shared: &shared
    b: 'The dog is big.'
  other:
    <<: *shared
    c: |
      The book is red.
  list: [The door, 3]
  order:
    - :day
  days:
    one: "%{count} day"
    other: "%{count} days"
""",
    "java/messages.properties": "# A note\na = The house is small.\nb=The installation of {0} \\\n"
    "    has failed.\n",
    "po/app.pot": 'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=UTF-8\\n"\n\n'
    'msgid "The house is small."\nmsgstr ""\n\n#, c-format\nmsgid "%d day"\n'
    'msgid_plural "%d days"\nmsgstr[0] ""\nmsgstr[1] ""\n',
    "angular/messages.xlf": """<xliff version="1.2"><file source-language="en" original="a"><body>
  <trans-unit id="a">
    <source>The house is small.</source>
  </trans-unit>
  <trans-unit id="b">
    <source>Read the <x id="START_LINK"/>book<x id="CLOSE_LINK"/> &amp; sleep.</source>
  </trans-unit>
</body></file></xliff>
""",
    "video/talk.vtt": "WEBVTT\n\n00:01.000 --> 00:03.000\n"
    "The <c.red>house</c> <00:02.000>is small.\n",
}


def write_project(folder, saved=lambda text: text):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(saved(text).encode())
    return folder


def snapshot(folder):
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes().decode() for path in files}


def shout(text):
    """Stands for a model: it writes a few words in capitals."""
    return re.sub(r"\b(?:big|small|red|tiny|new)\b(?![\"=>])", lambda word: word[0].upper(), text)


def run_without_model(*arguments, translate=shout, saves_lock=True):
    """Do as `seqserve translate` does. Return the texts that it translated, and its warnings."""
    args = build_parser().parse_args(["translate", *map(str, arguments)])
    run = plan_run(args, args.to[0].split(","), FileJob(Path(), "", "en", ""))
    translated, warnings = [], []
    for result in run.results:
        if result.output == result.source:
            result.plan()
        predictions = {text_key(text): {"answer": translate(text.text)} for text in result.texts}
        translated += [text.text.strip() for text in result.texts]
        result.write(
            {
                index: result.file.translation_of(unit, predictions, warnings)
                for index, unit in result.update.pending.items()
            }
        )
        warnings += result.update.replaced_reviews
    for lock in run.locks if saves_lock else ():
        lock.save()
    return translated, warnings
