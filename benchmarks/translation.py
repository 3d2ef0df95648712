"""How whole and faithful t5-small's translations are with default settings, and what that costs."""

import argparse
import json
import random
import resource
import textwrap
import time
from collections import Counter
from itertools import groupby
from pathlib import Path

import sacrebleu

import seqserve

PROMPT = "translate English to {target_language}: {text}"
RAW = {"split": "off", "protect": False}
INSERTS = [
    "%s",
    "%(count)d",
    "%1$s",
    "{name}",
    "{{user.name}}",
    "${total}",
    "$HOME",
    "%1",
    "👍🏽",
    "🎉",
]
INSERTS += ["https://example.com/en/user-manual?lang=en", "ada@example.org", "/var/log/error.log"]
INSERTS += ["`make test`", "<b>", "Łukasz", "Dvořák", "Nguyễn", "東京", "10⁶", "H₂O"]


def with_inserts(sentence, rng):
    words, inserts = sentence.split(), rng.sample(INSERTS, rng.randint(1, 3))
    for insert in inserts:
        words.insert(rng.randint(0, len(words)), insert)
    return " ".join(words), inserts


def paragraphs(rows):
    """Of up to five sentences of an article, without its title."""
    for _, (_, *own) in groupby(rows, lambda row: row["document"]):
        yield from (own[first : first + 5] for first in range(0, len(own), 5))


def timed(call):
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def quality(runner, rows):
    groups = list(paragraphs(rows))
    texts = [" ".join(row["en"] for row in group) for group in groups]
    right = [[" ".join(row["de"] for row in group) for group in groups]]
    alone = iter(runner.predict([row["en"] for group in groups for row in group], **RAW))
    found = {"one by one": [" ".join(next(alone)["answer"] for _ in group) for group in groups]}
    for name, own in (("paragraphs", texts), ("wrapped", [textwrap.fill(t, 72) for t in texts])):
        found[name] = [" ".join(one["answer"].split()) for one in runner.predict(own)]
    for name, answers in found.items():
        print(f"BLEU, {name}: {sacrebleu.corpus_bleu(answers, right).score:.1f}")


def protection(runner, rows):
    rng = random.Random(0)
    for language in ("de", "fr", "ro"):
        made = [with_inserts(row["en"], rng) for row in rng.sample(rows, min(len(rows), 60))]
        found = runner.predict([text for text, _ in made], target_language=language)
        kept = [
            one["answer"].count(insert) == text.count(insert)
            for one, (text, inserts) in zip(found, made, strict=True)
            for insert in inserts
        ]
        print(f"Protected spans that came back, {language}: {sum(kept)} of {len(kept)}")


def plain_sentences(runner, rows):
    texts, seconds = [row["en"] for row in rows], Counter()
    for half in (texts[::2], texts[1::2]):
        seconds["raw"] += timed(lambda half=half: runner.predict(half, **RAW))[1]
        found, took = timed(lambda half=half: runner.predict(half))
        seconds["default"] += took
        codes = [{warning["code"] for warning in one.get("warnings", ())} for one in found]
        kinds = dict(Counter(code for own in codes for code in own))
        print(f"Sentences with a warning: {sum(map(bool, codes))} of {len(half)} {kinds}")
    print(
        f"Throughput against split off and protect false: {seconds['raw'] / seconds['default']:.0%}"
    )


def scaling(runner, rows):
    article = " ".join(row["en"] for row in rows)
    for chars in (10_000, 100_000):
        text = (article * (1 + chars // len(article)))[:chars]
        _, seconds = timed(lambda text=text: runner.predict(text, max_new_tokens=8))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{chars} characters, answers of 8 tokens: {seconds:.1f} s, front at {peak} MiB")


def main():
    parts = {one.__name__: one for one in (quality, protection, plain_sentences, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("news", type=Path, help="JSON Lines with document, en and de.")
    parser.add_argument("--sentences", type=int, default=400)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.news.read_text().splitlines()[: args.sentences]]
    settings = {"prompt": PROMPT, "target_language": "de", "draft_history": False}
    with seqserve.load("google-t5/t5-small", **settings) as runner:
        for name, part in parts.items():
            if args.only in (None, name):
                part(runner, rows)


if __name__ == "__main__":
    main()
