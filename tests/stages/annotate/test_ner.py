"""Spans and offsets, with a tagger whose window is 30 tokens."""

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from seqserve.contract.mention import Mention
from seqserve.stages import download
from seqserve.stages.annotate import spans
from seqserve.stages.annotate.engine import AnnotateEngine
from seqserve.stages.annotate.ner import NerStage, Tagger, windows
from seqserve.stages.annotate.tagger_source import Native, load
from support import models
from support.annotating import mentions

NAMES = ["Chris Pratt", "chris  pratt", "LISBON", "Jose\u0301", "José", "lisbonish"]
FILLER = ["", " ", "😀", "e\u0301", "汉字", "\u200b", "\n", "[SEP]", "movie", "zzzz", "İ", "ﬁ"]


@pytest.fixture(scope="module")
def engine(tagger):
    return NerStage({"folder": str(tagger)}).start("cpu", lambda: None)


@given(st.lists(st.sampled_from(NAMES + FILLER * 2), min_size=1, max_size=80))
def test_slicing_the_text_as_sent_gives_each_name(engine, pieces):
    text = " ".join(pieces)
    (found,) = mentions(engine, text)
    assert [text[m.start : m.end] for m in found] == [p for p in pieces if p in NAMES]


def test_a_long_text_has_every_mention_once_and_a_short_one_passes_it(engine):
    text = "a movie with chris pratt , " * 600
    long, short = mentions(engine, text, "in lisbon")
    assert [(m.start, m.end) for m in long] == [(27 * n + 13, 27 * n + 24) for n in range(600)]
    assert [m.types for m in short] == [("LOC",)]


@given(st.integers(0, 300), st.integers(1, 40))
def test_windows_keep_each_token_once(tokens, size):
    plan = windows(tokens, size)
    assert [token for _, first, end in plan for token in range(first, end)] == list(range(tokens))
    assert all(start <= first and end <= start + size for start, first, end in plan)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("B-X I-X B-X", ["a b", "c"]),
        ("I-X I-X I-Y", ["a b", "c"]),
        ("S-X B-X E-X", ["a", "b c"]),
        ("X O X", ["a", "c"]),
    ],
)
def test_label_schemes(labels, expected):
    tokens = [spans.Tagged(2 * i, 2 * i + 1, i, tag, 1) for i, tag in enumerate(labels.split())]
    assert ["a b c"[m.start : m.end] for m in spans.mentions("a b c", tokens)] == expected


def test_a_custom_annotators_span_must_lie_in_its_text():
    class Careless:
        def annotate(self, texts):
            return [[Mention(0, 99)] for _ in texts]

    with pytest.raises(ValueError, match="outside its text"):
        mentions(AnnotateEngine(Careless(), None, 0), "short")


def test_labels_of_the_type_o_are_no_entities():
    tokens = [
        spans.Tagged(2 * i, 2 * i + 1, i, tag, 1) for i, tag in enumerate(["B-O", "I-O", "B-X"])
    ]
    assert [m.start for m in spans.mentions("a b c", tokens)] == [4]


@pytest.mark.parametrize("kernels", ["auto", "off"])
@pytest.mark.parametrize(
    "kind", ["bert", "distilbert", "roberta", "xlm-roberta", "electra", "albert"]
)
def test_the_native_tagger_gives_transformers_logits(tmp_path, kind, kernels):
    tokenizer = models.bart_tokenizer()
    sizes = {
        "hidden_size": 32,
        "embedding_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    sizes |= {"hidden_dim" if kind == "distilbert" else "intermediate_size": 48}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), num_labels=5, initializer_range=0.3, **sizes
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForTokenClassification.from_config(config).eval()
    network = Tagger(
        {"folder": str(models.save(tmp_path, model, tokenizer)), "kernels": kernels}
    ).network
    inputs = tokenizer(["hello", "the lazy dog " * 60, "find me a movie"])["input_ids"]
    with torch.no_grad():
        expected = torch.cat([model(torch.tensor([ids])).logits[0] for ids in inputs])
    assert isinstance(network, Native) == (kind != "albert")
    torch.testing.assert_close(torch.tensor(network.logits(inputs)), expected, atol=1e-4, rtol=0)
    ways = ({"folder": str(tmp_path), "engine": engine} for engine in ("auto", "transformers"))
    native, theirs = (load(config)[0] for config in ways)
    assert native[1:] == theirs[1:]


def test_a_public_tagger_gives_transformers_labels():
    config = {"folder": str(download.fetch("dslim/bert-base-NER-uncased"))}
    texts = [
        "Angela Merkel met the board of Siemens in São Paulo on Friday.",
        "who is meryl streep",
    ]
    ours, theirs = (
        Tagger(config | {"engine": e}).annotate(texts) for e in ("auto", "transformers")
    )
    assert [[(m.start, m.end, m.types) for m in own] for own in ours] == [
        [(m.start, m.end, m.types) for m in own] for own in theirs
    ]
    assert [len(own) for own in ours] == [3, 1]
