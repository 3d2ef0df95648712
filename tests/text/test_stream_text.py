"""Streamed pieces, against three kinds of tokenizer."""

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from seqserve.text.detokenizer import Detokenizer
from seqserve.text.entity_markup import EntityMarkup
from seqserve.text.prompt import Prompt
from seqserve.text.stream_text import StreamText
from seqserve.text.tokenizer import load_tokenizer
from support import models

PLAIN = Prompt("{text}", EntityMarkup())
WORDS = st.sampled_from(["hello", " the", " ", "  ", "汉", "😀", "é", "</s>", "<pad>", "x", "\n"])
TEXT = st.lists(WORDS, max_size=12).map("".join)


class Shouting(Prompt):
    rewrites_answers = True

    def answer(self, decoded):
        return f"{len(decoded)}: {decoded.upper()}"


@pytest.fixture(scope="module", params=["bart", "t5", "byt5"])
def tokenizer(request, tmp_path_factory):
    if request.param == "byt5":
        folder = tmp_path_factory.mktemp("byt5")
        transformers.ByT5Tokenizer().save_pretrained(folder)
        return load_tokenizer({"kind": "ByT5Tokenizer", "folder": str(folder)})
    made = getattr(models, f"{request.param}_tokenizer")()
    return load_tokenizer({"backend": made.backend_tokenizer.to_str()})


def streamed(tokenizer, ids, rules=PLAIN, stop=()):
    pieces, found = StreamText(Detokenizer(tokenizer, rules, stop)), []
    for number, id_ in enumerate(ids, 1):
        found += pieces.add(id_, 0.0, number == len(ids))
        if pieces.has_stopped:
            break
    assert [piece.id for piece in found] == ids[:number]
    return found


def joined(pieces):
    return "".join(piece.text for piece in pieces)


@given(ids=st.lists(st.integers(0, 250), min_size=1, max_size=30))
def test_any_tokens_join_to_their_answer(tokenizer, ids):
    found = streamed(tokenizer, ids)
    assert joined(found) == tokenizer.decode(ids)
    assert not any(piece.text for piece in found if piece.special)


@given(
    parts=st.lists(st.sampled_from([" ", "'", " '", "n", "t", "s", "re", " .", "x", "\n", "</s>"])),
    cleans=st.booleans(),
    strips=st.booleans(),
)
def test_spaces_are_cleaned_alike_in_a_stream(tokenizer, parts, cleans, strips):
    ids = [id_ for part in parts for id_ in tokenizer.encode(part).ids] + tokenizer.after
    spelling = Detokenizer(tokenizer, PLAIN, cleans=cleans, strips=strips)
    text = StreamText(spelling)
    found = [one for n, id_ in enumerate(ids, 1) for one in text.add(id_, 0.0, n == len(ids))]
    assert joined(found) == spelling.answer(ids)
    plain = tokenizer.decode(ids)
    assert not cleans or spelling.clean(plain) == transformers.ByT5Tokenizer.clean_up_tokenization(
        None, plain
    )


@given(text=TEXT)
def test_pieces_are_whole_characters(tokenizer, text):
    ids = tokenizer.encode(text).ids + tokenizer.after
    found = joined(streamed(tokenizer, ids))
    assert found == tokenizer.decode(ids)
    assert "\N{REPLACEMENT CHARACTER}" not in found


@given(text=TEXT, stop=st.sampled_from(["l", "o t", "汉", "😀x", " the"]))
def test_a_stop_sequence_can_span_tokens(tokenizer, text, stop):
    ids = tokenizer.encode(text).ids + tokenizer.after
    before, found, _ = tokenizer.decode(ids).partition(stop)
    assert joined(streamed(tokenizer, ids, stop=[stop])) == before + found


def test_a_word_is_sent_at_once(tokenizer):
    pieces = StreamText(Detokenizer(tokenizer, PLAIN))
    assert all(joined(pieces.add(id_, 0.0, False)) for id_ in tokenizer.encode("hello the").ids)


def test_an_answer_that_is_rewritten_comes_whole(tokenizer):
    ids = tokenizer.encode("hello the").ids + tokenizer.after
    assert joined(streamed(tokenizer, ids, Shouting("{text}", EntityMarkup()))) == "9: HELLO THE"
