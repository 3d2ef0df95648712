"""Measures what `redact` removes and what it keeps, beside Presidio with its defaults.

    python benchmarks/redaction.py LABELLED.jsonl NEWS.jsonl [--presidio] [--tuning_half]
    python benchmarks/redaction.py LABELLED.jsonl NEWS.jsonl --with_model

A line of the first file is {"text": ..., "spans": [{"type", "start", "end"}]}, with the types of
presidio-research. Its templates are parted into two halves: the rules were tuned on one, and by
default this scores the other. News has no labels, so there a word counts as "other" if it has no
capital. `--presidio` needs presidio-analyzer and spaCy's en_core_web_lg. `--with_model` instead
counts the values that `restore` brings back, and times `redact` and `merge` on long texts.
"""

import argparse
import json
import re
import time
import zlib
from collections import Counter

import seqserve

TYPES = {
    "PERSON": "PERSON",
    "EMAIL_ADDRESS": "EMAIL",
    "PHONE_NUMBER": "PHONE",
    "CREDIT_CARD": "CARD",
    "IBAN_CODE": "IBAN",
    "IP_ADDRESS": "IP",
    "US_SSN": "NATIONAL_ID",
    "US_DRIVER_LICENSE": "NATIONAL_ID",
}
WORD = re.compile(r"\w+")


def is_in_tuning_half(row):
    """Return which half a row's template is in, by the first letters outside its spans."""
    letters = [
        character
        for offset, character in enumerate(row["text"])
        if character.isalpha() and not any(s["start"] <= offset < s["end"] for s in row["spans"])
    ]
    return zlib.crc32("".join(letters).lower()[:20].encode()) % 2 == 0


def removed_spans(text, prediction):
    """Return the spans of `text` that a prediction's placeholders stand for."""
    kept = re.split(r"\[[A-Z_]+_\d+\]", prediction["redacted"])
    match = re.fullmatch("(.+?)".join(map(re.escape, kept)), text, re.S)
    return [match.span(group) for group in range(1, len(kept))]


def run_seqserve(texts, **settings):
    with seqserve.load(generator="none", annotator="ner", answer_cache=0, **settings) as runner:
        runner.predict(["Ann Lee is on 020 7946 0000."] * 8, redact=True)
        began = time.perf_counter()
        predictions = list(runner.map(texts, redact=True))
        seconds = time.perf_counter() - began
    return list(map(removed_spans, texts, predictions)), seconds


def run_presidio(texts, types=None):
    import tldextract
    from presidio_analyzer import AnalyzerEngine

    tldextract.extract = tldextract.TLDExtract(
        suffix_list_urls=()
    )  # its own list, with no download
    engine = AnalyzerEngine()
    engine.analyze("Ann Lee is on 020 7946 0000.", "en", types)
    began = time.perf_counter()
    results = [engine.analyze(text, "en", types) for text in texts]
    seconds = time.perf_counter() - began
    return [[(find.start, find.end) for find in finds] for finds in results], seconds


def score(rows, spans_by_row, shows_errors=False):
    """Return how many values of each type are gone whole, and how many other words are kept."""
    right, total = Counter(), Counter()
    for row, spans in zip(rows, spans_by_row, strict=True):
        text, labelled = row["text"], row.get("spans")
        removed = {offset for start, end in spans for offset in range(start, end)}
        for span in labelled or ():
            if name := TYPES.get(span["type"]):
                offsets = [n for n in range(span["start"], span["end"]) if text[n].isalnum()]
                total.update([name, "all"])
                if removed.issuperset(offsets):
                    right.update([name, "all"])
                elif shows_errors:
                    print("left in:", repr(text[span["start"] : span["end"]]), repr(text[:150]))
        for word in WORD.finditer(text):
            types = [s["type"] for s in labelled or () if s["start"] <= word.start() < s["end"]]
            if labelled is None:
                name = "news words kept" if word[0] == word[0].lower() else None
            elif types:
                name = None if types[0] in TYPES else "addresses, firms and dates kept"
            else:
                name = "unlabelled words kept"
            if name:
                total[name] += 1
                right[name] += removed.isdisjoint(range(*word.span()))
                if shows_errors and "," not in name and word.start() in removed:
                    print("removed:", word[0], repr(text[max(0, word.start() - 30) :][:70]))
    return {name: f"{right[name] / total[name]:.1%} of {total[name]}" for name in sorted(total)}


def measure_with_model(labelled_texts, news_texts):
    """Print how many values a translation gets back, and what a longer text costs."""
    settings = {"annotator": "ner", "answer_cache": 0, "request_timeout": 600}
    with seqserve.load("google-t5/t5-small", **settings) as runner:
        predictions = runner.map(labelled_texts, redact=True, restore=True, target_language="de")
        is_back = [
            text[start:end] in prediction["answer"]
            for text, prediction in zip(labelled_texts, predictions, strict=True)
            for start, end in removed_spans(text, prediction)
        ]
    print(f"restore: {sum(is_back)} of {len(is_back)} values are in the translations")

    news = "\n\n".join(news_texts)
    jobs = {
        "redact": (settings | {"generator": "none"}, {"redact": True}, ""),
        "merge": (
            settings | {"model": "google-t5/t5-small", "annotator": "none"},
            {"split": "merge"},
            "summarize: ",
        ),
    }
    for name, (job_settings, parameters, instruction) in jobs.items():
        with seqserve.load(**job_settings) as runner:
            runner.predict(instruction + news[-1000:], **parameters)
            for length in (6000, 60_000):
                began = time.perf_counter()
                runner.predict(instruction + news[:length], **parameters)
                print(f"{name}: {time.perf_counter() - began:.2f} s for {length} characters")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labelled")
    parser.add_argument("news")
    parser.add_argument("--presidio", action="store_true")
    parser.add_argument("--with_model", action="store_true")
    parser.add_argument("--tuning_half", action="store_true", help="Score it, and list the errors.")
    parser.add_argument("--settings", type=json.loads, nargs="*", default=[{}])
    args = parser.parse_args()
    with open(args.labelled) as labelled, open(args.news) as news:
        rows = [
            row for row in map(json.loads, labelled) if is_in_tuning_half(row) == args.tuning_half
        ]
        sentences = [{"text": json.loads(line)["en"]} for line in news]
    if args.with_model:
        measure_with_model([row["text"] for row in rows], [row["text"] for row in sentences])
        return
    rows += sentences[:200] if args.tuning_half else sentences[200:600]
    texts = [row["text"] for row in rows]
    systems = {f"seqserve {settings}": (run_seqserve, settings) for settings in args.settings}
    if args.presidio:
        systems["Presidio"] = run_presidio, {}
        systems["Presidio, for the same types"] = run_presidio, {"types": list(TYPES)}
    for name, (run, settings) in systems.items():
        spans, seconds = run(texts, **settings)
        figures = score(rows, spans, args.tuning_half and run is run_seqserve)
        print(f"{name}: {len(texts) / seconds:.0f} texts a second", json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
