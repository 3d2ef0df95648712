"""Writes the linker's list of ordinary words, from the vocabulary of Google's bert-base-cased.

That is in order of frequency, and has each word in the cases in which it is often written.
"""

import textwrap

from seqserve.stages import download
from seqserve.stages.annotate.linking.lexicon import ORDINARY_WORDS_FILE

NAME_RANK_RATIO = 4  # a word is mostly a name if its capitalised form is about this much commoner
LINE_CHARS = 1000


def main():
    folder = download.fetch("google-bert/bert-base-cased", weights=False)
    tokens = (folder / "vocab.txt").read_text().split()
    words = [token for token in tokens if len(token) > 1 and token.isascii() and token.isalpha()]
    rank_by_word = {word: rank for rank, word in enumerate(words)}

    def is_ordinary(word):
        capitalised_rank = rank_by_word.get(word.title(), len(words))
        return word.islower() and rank_by_word[word] < NAME_RANK_RATIO * capitalised_rank

    ordinary_words = " ".join(filter(is_ordinary, words))
    ORDINARY_WORDS_FILE.write_text(textwrap.fill(ordinary_words, LINE_CHARS) + "\n")


if __name__ == "__main__":
    main()
