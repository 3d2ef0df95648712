"""The benchmarks' two workloads, which ask the same questions."""

from load import read_rows
from seqserve.stages import download

NAMES = ["parser", "translation"]


def prepare(name, parser):
    """Its model's folder, the texts that the parser was trained on, and those kept out."""
    folder, prefix = parser, ""
    if name == "translation":
        folder, prefix = download.fetch("google-t5/t5-small"), "translate English to German: "
    known, unseen = (
        [prefix + row["text"] for row in read_rows(parser / f"{part}.jsonl")]
        for part in ("train", "held-out")
    )
    return folder, known, unseen
