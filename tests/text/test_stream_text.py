"""Streamed text joins to the whole answer, with BART's, T5's and ByT5's kinds of tokenizer."""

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
    theirs = getattr(models, f"{request.param}_tokenizer")()
    return load_tokenizer({"backend": theirs.backend_tokenizer.to_str()})


def streamed(detokenizer, ids):
    """Return the tokens that a stream sends, and check that it holds none back at the end."""
    stream = StreamText(detokenizer)
    sent = []
    count = 0
    while count < len(ids) and not stream.has_stopped:
        sent += stream.add(ids[count], 0.0, is_last=count == len(ids) - 1)
        count += 1
    assert [token.id for token in sent] == ids[:count]
    return sent


def joined(tokens):
    return "".join(token.text for token in tokens)


@given(ids=st.lists(st.integers(0, 250), min_size=1, max_size=30))
def test_any_tokens_join_to_their_answer(tokenizer, ids):
    sent = streamed(Detokenizer(tokenizer, PLAIN), ids)
    assert joined(sent) == tokenizer.decode(ids)
    assert not any(token.text for token in sent if token.special)


@given(
    parts=st.lists(st.sampled_from([" ", "'", " '", "n", "t", "s", "re", " .", "x", "\n", "</s>"])),
    cleans=st.booleans(),
    strips=st.booleans(),
)
def test_spaces_are_cleaned_alike_in_a_stream(tokenizer, parts, cleans, strips):
    ids = [id_ for part in parts for id_ in tokenizer.encode(part).ids] + tokenizer.end_ids
    detokenizer = Detokenizer(tokenizer, PLAIN, cleans=cleans, strips=strips)
    assert joined(streamed(detokenizer, ids)) == detokenizer.answer(ids)
    if cleans:
        decoded = tokenizer.decode(ids)
        expected = transformers.ByT5Tokenizer.clean_up_tokenization(None, decoded)
        assert detokenizer.clean(decoded) == expected


@given(text=TEXT)
def test_pieces_are_whole_characters(tokenizer, text):
    ids = tokenizer.encode(text).ids + tokenizer.end_ids
    answer = joined(streamed(Detokenizer(tokenizer, PLAIN), ids))
    assert answer == tokenizer.decode(ids)
    assert "\N{REPLACEMENT CHARACTER}" not in answer


@given(text=TEXT, stop=st.sampled_from(["l", "o t", "汉", "😀x", " the"]))
def test_a_stop_sequence_can_span_tokens(tokenizer, text, stop):
    ids = tokenizer.encode(text).ids + tokenizer.end_ids
    before, stop_if_present, _ = tokenizer.decode(ids).partition(stop)
    detokenizer = Detokenizer(tokenizer, PLAIN, stop=[stop])
    assert joined(streamed(detokenizer, ids)) == before + stop_if_present


def test_a_word_is_sent_at_once(tokenizer):
    stream = StreamText(Detokenizer(tokenizer, PLAIN))
    ids = tokenizer.encode("hello the").ids
    assert len(ids) > 1
    for id_ in ids:
        assert joined(stream.add(id_, 0.0, is_last=False))


def test_an_answer_that_is_rewritten_comes_whole(tokenizer):
    ids = tokenizer.encode("hello the").ids + tokenizer.end_ids
    detokenizer = Detokenizer(tokenizer, Shouting("{text}", EntityMarkup()))
    assert joined(streamed(detokenizer, ids)) == "9: HELLO THE"
