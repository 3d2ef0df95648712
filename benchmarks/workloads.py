"""What the servers are asked."""

import itertools
import random
from dataclasses import dataclass
from pathlib import Path

from load import GREEDY, read_rows
from seqserve.stages import download

NAMES = ["news", "news-beams", "summaries", "parser"]
LONGEST_ARTICLE = 1024  # tokens


@dataclass
class Workload:
    folder: Path
    rows: list  # each has a `text`, and an `answer` if there is a right one
    warm_up: list  # other texts
    parameters: dict
    counts: dict  # how many rows are sent by each number of clients


def prepare(name, parser, news):
    """`news` is JSON lines with `document`, `en` and `de`, a sentence a line."""
    if name == "parser":
        known, unseen = (read_rows(parser / f"{part}.jsonl") for part in ("train", "held-out"))
        return Workload(parser, unseen, [r["text"] for r in known[:256]], GREEDY, {1: 40, 32: 192})
    sentences = read_rows(news)
    if name == "summaries":
        return _summaries(sentences)
    random.Random(0).shuffle(sentences)  # or drafts would learn from a sentence's own article
    prompt = "translate English to German: "
    rows = [{"text": prompt + row["en"], "answer": row["de"]} for row in sentences]
    beams, counts = (1, {1: 40, 32: 256}) if name == "news" else (4, {1: 24, 32: 128})
    return Workload(
        download.fetch("google-t5/t5-small"),
        rows[8:],
        [row["text"] for row in rows[:8]],
        GREEDY | {"num_beams": beams},
        counts,
    )


def _summaries(sentences):
    import transformers

    folder = download.fetch("facebook/bart-large-cnn")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    documents = itertools.groupby(sentences, lambda row: row["document"])
    texts = [" ".join(row["en"] for row in document) for _, document in documents]
    rows = [{"text": text} for text in texts if len(tokenizer.encode(text)) <= LONGEST_ARTICLE]
    return Workload(folder, rows, [sentences[-1]["en"]], {}, {1: 4, 4: 8})
