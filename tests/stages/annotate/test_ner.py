"""Spans and offsets, with a tagger whose window is 30 tokens."""

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from seqserve.contract.mention import Mention
from seqserve.stages import download
from seqserve.stages.annotate.engine import AnnotateEngine
from seqserve.stages.annotate.ner import NerStage, Tagger, plan_windows
from seqserve.stages.annotate.spans import LabelledToken, decode_mentions
from seqserve.stages.annotate.tagger_source import NativeTaggerNetwork, load_tagger
from support import models
from support.annotating import annotate_all, start_engine, written

NAMES = ["Chris Pratt", "chris  pratt", "LISBON", "Jose\u0301", "José", "lisbonish"]
FILLER = ["", " ", "😀", "e\u0301", "汉字", "\u200b", "\n", "[SEP]", "movie", "zzzz", "İ", "ﬁ"]


@pytest.fixture(scope="module")
def engine(tagger):
    return start_engine(NerStage({"folder": str(tagger)}))


@given(st.lists(st.sampled_from(NAMES + FILLER * 2), min_size=1, max_size=80))
def test_slicing_the_text_as_sent_gives_each_name(engine, pieces):
    text = " ".join(pieces)
    (mentions,) = annotate_all(engine, text)
    assert written(text, mentions) == [piece for piece in pieces if piece in NAMES]


def test_a_long_text_has_every_mention_once_and_a_short_one_passes_it(engine):
    text = "a movie with chris pratt , " * 600
    long, short = annotate_all(engine, text, "in lisbon")
    expected = [(27 * repeat + 13, 27 * repeat + 24) for repeat in range(600)]
    assert [(mention.start, mention.end) for mention in long] == expected
    assert [mention.types for mention in short] == [("LOC",)]


@given(st.integers(0, 300), st.integers(1, 40))
def test_windows_keep_each_token_once(tokens, size):
    plan = plan_windows(tokens, size)
    assert [token for _, first, end in plan for token in range(first, end)] == list(range(tokens))
    assert all(start <= first and end <= start + size for start, first, end in plan)


def decoded(labels):
    """Return the mentions of `a b c`, whose three words have these labels."""
    tokens = [
        LabelledToken(start=2 * index, end=2 * index + 1, word_id=index, label=label, probability=1)
        for index, label in enumerate(labels.split())
    ]
    return written("a b c", decode_mentions("a b c", tokens))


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
    assert decoded(labels) == expected


def test_a_custom_annotators_span_must_lie_in_its_text():
    class Careless:
        def annotate(self, texts):
            return [[Mention(0, 99)] for _ in texts]

    with pytest.raises(ValueError, match="outside its text"):
        annotate_all(AnnotateEngine(Careless(), piece_chars=None, margin_chars=0), "short")


def test_labels_of_the_type_o_are_no_entities():
    assert decoded("B-O I-O B-X") == ["c"]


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
    assert isinstance(network, NativeTaggerNetwork) == (kind != "albert")
    torch.testing.assert_close(torch.tensor(network.logits(inputs)), expected, atol=1e-4, rtol=0)
    native, _ = load_tagger({"folder": str(tmp_path), "engine": "auto"})
    theirs, _ = load_tagger({"folder": str(tmp_path), "engine": "transformers"})
    assert native._replace(config=None) == theirs._replace(config=None)


def test_a_public_tagger_gives_transformers_labels():
    config = {"folder": str(download.fetch("dslim/bert-base-NER-uncased"))}
    texts = [
        "Angela Merkel met the board of Siemens in São Paulo on Friday.",
        "who is meryl streep",
    ]

    def spans_by_text(engine):
        return [
            [(mention.start, mention.end, mention.types) for mention in mentions]
            for mentions in Tagger(config | {"engine": engine}).annotate(texts)
        ]

    native = spans_by_text("auto")
    assert native == spans_by_text("transformers")
    assert [len(spans) for spans in native] == [3, 1]


def test_int8_finds_the_same_names_alone_and_in_a_batch():
    texts = ["Angela Merkel met Apple's staff in Paris.", "Nina Simone sang at Carnegie Hall."]
    folder = str(download.fetch("dslim/bert-base-NER-uncased"))
    exact, narrow = (Tagger({"folder": folder, "dtype": dtype}) for dtype in ("float32", "int8"))
    together = narrow.annotate(texts)
    assert together == [narrow.annotate([text])[0] for text in texts] != exact.annotate(texts)
    assert list(map(written, texts, together)) == list(map(written, texts, exact.annotate(texts)))
