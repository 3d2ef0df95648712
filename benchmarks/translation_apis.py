"""Weblate's batch of interface strings on t5-small, and what the two APIs add to a request."""

import statistics

from overhead import milliseconds, poster, report
from seqserve.commands import cli
from seqserve.commands.drill.target import private_server

ROUNDS = 300
VERBS = ("delete", "move", "copy", "share", "restore")
STRINGS = (
    "Do you really want to {verb} {0} files from the folder {1}?",
    "We could not {verb} {0}. Check your connection and try again.",
    "{0} asked to {verb} your report on {1}.",
    "Only the owner of {0} can {verb} it.",
)


def bodies(texts, marked):
    languages = {"source_language": "en", "target_language": "de"}
    deepl = {"text": marked, "source_lang": "EN", "target_lang": "DE"}
    return {
        "/v1/models/model:predict": {"instances": texts, "parameters": languages},
        "/translate": {"q": texts, "source": "en", "target": "de", "api_key": ""},
        "/v2/translate": deepl | {"tag_handling": "xml", "ignore_tags": ["x"]},
    }


def main():
    with private_server({"model": "google-t5/t5-small"}) as target:
        post = poster(target)
        batches = (
            [text.format(form.format(4), form.format(9), verb=v) for v in VERBS for text in STRINGS]
            for form in ("[X{}X]", '<x id="{}"></x>')
        )
        for path, body in reversed(bodies(*batches).items()):
            times = [milliseconds(lambda path=path, body=body: post(path, body)) for _ in range(5)]
            report(f"20 strings on {path}, the first call included", times)
        # With no letters, it takes the whole path but for the model, whose time would hide it.
        lone = bodies(["1"], ["1"])
        rounds = [
            [milliseconds(lambda o=one: post(*o)) for one in lone.items()] for _ in range(ROUNDS)
        ]
        for number, path in list(enumerate(lone))[1:]:
            added = statistics.median(times[number] - times[0] for times in rounds)
            print(
                f"{path} adds {added:.2f} ms to V1's {statistics.median(t[0] for t in rounds):.2f}"
            )


if __name__ == "__main__":
    cli.run(main)
