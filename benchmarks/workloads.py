"""What the servers are asked."""

import itertools
import random
from dataclasses import dataclass
from pathlib import Path

from load import GREEDY, read_rows
from seqserve.stages import download

SENTENCES = {
    "t5-greedy": ("google-t5/t5-small", 1),
    "t5-beams": ("google-t5/t5-small", 4),
    "flan-greedy": ("google/flan-t5-small", 1),
    "flan-beams": ("google/flan-t5-small", 4),
}
NAMES = [*SENTENCES, "summaries", "file"]
LONGEST_ARTICLE = 1024  # tokens
WHOLE_FILE = 0  # in place of a number of clients


@dataclass
class Workload:
    folder: Path
    rows: list  # each has a `text`, and an `answer` if there is a right one
    parameters: dict
    counts: dict  # how many rows each number of clients sends in a round


def add_arguments(parser, names):
    parser.add_argument("news", type=Path, help="JSON lines with document, en and de")
    parser.add_argument("--workloads", nargs="*", choices=names, default=names)
    parser.add_argument("--parser", type=Path, help="what `training.py parser` wrote")


def chosen(args):
    return args.workloads + ["parser"] * bool(args.parser)


def prepare(name, news, parser=None):
    if name == "parser":
        return Workload(parser, read_rows(parser / "held-out.jsonl"), GREEDY, {1: 16, 32: 96})
    sentences = read_rows(news)
    if name == "summaries":
        return _summaries(sentences)
    random.Random(0).shuffle(sentences)
    prompt = "translate English to German: "
    rows = [{"text": prompt + row["en"], "answer": row["de"]} for row in sentences]
    if name == "file":
        return Workload(download.fetch("google-t5/t5-small"), rows, GREEDY, {WHOLE_FILE: 300})
    model, beams = SENTENCES[name]
    counts = {1: 16, 32: 160} if beams == 1 else {1: 8, 32: 80}
    return Workload(download.fetch(model), rows, GREEDY | {"num_beams": beams}, counts)


def _summaries(sentences):
    import tokenizers

    folder = download.fetch("facebook/bart-large-cnn")
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    documents = itertools.groupby(sentences, lambda row: row["document"])
    texts = [" ".join(row["en"] for row in document) for _, document in documents]
    rows = [{"text": text} for text in texts if len(tokenizer.encode(text)) <= LONGEST_ARTICLE]
    return Workload(folder, rows, {}, {1: 3, 4: 6})
