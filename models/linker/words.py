"""Writes the linker's list of ordinary words, from the vocabulary of Google's bert-base-cased.

That is in order of frequency, and has each word in the cases in which it is often written.
"""

import textwrap
from pathlib import Path

from seqserve.stages import download
from seqserve.stages.annotate.linking import lexicon

MOSTLY_A_NAME = 4  # its capitalised form is about this much commoner

if __name__ == "__main__":
    folder = download.fetch("google-bert/bert-base-cased", weights=False)
    tokens = [
        t
        for t in (folder / "vocab.txt").read_text().split()
        if len(t) > 1 and t.isascii() and t.isalpha()
    ]
    ranks = {token: rank for rank, token in enumerate(tokens)}
    ordinary = [
        t
        for t in tokens
        if t.islower() and ranks[t] < MOSTLY_A_NAME * ranks.get(t.title(), len(tokens))
    ]
    Path(lexicon.__file__).with_name("ordinary_words.txt").write_text(
        textwrap.fill(" ".join(ordinary), 1000) + "\n"
    )
