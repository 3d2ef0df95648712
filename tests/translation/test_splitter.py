"""Documents cut into sentences and chunks. Here a token is a word, or four characters of one."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqserve.translation.segment.splitter import WINDOW, Splitter

PARTS = [
    "One two",
    " three",
    ". ",
    "? ",
    "\n",
    "\r\n\r\n",
    "  ",
    "---",
    "汉字" * 9,
    "。",
    "Dr. ",
    "😀",
    '"',
    "“",
    " '",
    "x" * 50,
]
TEXTS = st.lists(st.sampled_from(PARTS), max_size=40).map("".join).filter(str.strip)


def count(text):
    return len(re.findall(r"\S{1,4}", text))


def splitter(text, room, language="en"):
    return Splitter(text, language, count, room, lambda at: count(text[slice(*at)]) - room)


def cut(text, room, mode, language="en"):
    return [text[start:end] for start, end in getattr(splitter(text, room, language), mode)()]


@given(text=TEXTS, room=st.integers(1, 40), mode=st.sampled_from(["sentences", "chunks"]))
def test_pieces_fit_are_in_order_and_lose_no_letter(text, room, mode):
    spans = list(getattr(splitter(text, room), mode)())
    cuts = [0, *(at for span in spans for at in span), len(text)]
    assert cuts == sorted(cuts)
    for number, (start, end) in enumerate(pairwise(cuts)):
        part = text[start:end]
        if number % 2:
            assert part == part.strip()
            assert 0 < count(part) <= room
            assert mode == "chunks" or "\n" not in part
        else:
            assert not any(map(str.isalpha, part)) if mode == "sentences" else not part.strip()


@pytest.mark.parametrize(
    ("language", "sentences", "between"),
    [
        ("en", ["Dr. Lee paid $3.50 on Jan. 5.", "Was it Ms. Ng?", "No."], " "),
        ("de", ["Am 3. Oktober kam z. B. Prof. Roth.", "Er blieb."], " "),
        ("zh", ["你好。", "今天天气很好！"], ""),
        ("en", ['"I left.', 'It was late."', '"Why?" she asked.', "'No. 5 won.'", "It's so."], " "),
        ("fr", ["Il dit : « Je pars.", "Il est tard. »", "« Non. »"], " "),
        ("ja", ["「行く。」", "「はい。", "そう。」"], ""),
        ("hi", ["यह घर है।", "वह छोटा है।"], " "),
        ("xx", ["A title", "A line."], "\r\n---\r\n"),
    ],
)
def test_sentences(language, sentences, between):
    assert cut(between.join(sentences), 99, "sentences", language) == sentences


def test_a_line_that_is_longer_than_the_splitters_window():
    sentences = [f"Mr. Lee has {n} cats." for n in range(WINDOW // 5)]
    assert cut(" ".join(sentences), 99, "sentences") == sentences


def test_chunks_are_few_even_and_cut_at_the_largest_break():
    sentence = "Go to bed now."
    assert [count(one) for one in cut(f"{sentence} " * 6, 20, "chunks")] == [12, 12]
    first, second = f"{sentence} " * 3 + sentence, sentence
    assert cut(f"{first}\n\n{second}\n", 18, "chunks") == [first, second]
    assert cut("Go to\nbed now. Go to bed\nnow.", 7, "chunks") == [
        "Go to\nbed now.",
        "Go to bed\nnow.",
    ]
    assert cut(" It fits.\n\nAll of it. ", 99, "chunks") == ["It fits.\n\nAll of it."]
