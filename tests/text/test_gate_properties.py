"""The gate keeps its promises for any input, with BART's, T5's and ByT5's kinds of tokenizer."""

from dataclasses import replace

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from seqserve.contract.mention import Mention
from seqserve.request.errors import InputTooLongError, InvalidRequestError
from seqserve.text.entity_markup import EntityMarkup
from seqserve.text.gate import Gate
from seqserve.text.prompt import Prompt
from seqserve.text.tokenizer import load_tokenizer
from support import models

UNLIMITED = 10_000  # more tokens, and more ids, than any input here has
PIECES = [
    *models.WORDS[:12],
    " ",
    " ",
    "  ",
    "\n",
    "汉",
    "😀",
    "e\u0301",
    "</s>",
    "<pad>",
    "[",
    "x",
]
TEXT = st.lists(st.sampled_from(PIECES), min_size=1, max_size=25).map("".join).filter(str.strip)
FIELDS = st.fixed_dictionaries({"text": TEXT}) | st.fixed_dictionaries(
    {"context": TEXT | st.just(""), "question": TEXT}
)
PROMPTS = st.builds(
    Prompt,
    st.sampled_from(["{text}", "to : {text}", "{text} </s> a"]),
    st.builds(
        EntityMarkup, st.sampled_from(["off", "append", "insert"]), st.just("["), st.just("]")
    ),
)


@st.composite
def instances(draw):
    """Draw an instance's fields, and up to three mentions in its utterance."""
    fields = draw(FIELDS)
    size = len(fields.get("text") or fields["question"])
    edges = sorted(draw(st.sets(st.integers(0, size), max_size=6)))
    return fields, [
        Mention(start, end, types=("PER",), probability=draw(st.floats(0, 1)))
        for start, end in zip(edges[::2], edges[1::2], strict=False)
    ]


@pytest.fixture(scope="module", params=["bart", "t5", "byt5"])
def pair(request, tmp_path_factory):
    """Return transformers' tokenizer, and ours for the same model."""
    if request.param == "byt5":  # it has no Rust backend
        theirs, folder = transformers.ByT5Tokenizer(), tmp_path_factory.mktemp("byt5")
        theirs.save_pretrained(folder)
        return theirs, load_tokenizer({"kind": "ByT5Tokenizer", "folder": str(folder)})
    theirs = getattr(models, f"{request.param}_tokenizer")()
    return theirs, load_tokenizer({"backend": theirs.backend_tokenizer.to_str()})


def open_gate(tokenizer, prompt, **options):
    return Gate(tokenizer, UNLIMITED, UNLIMITED, prompt, **options)


@given(FIELDS)
def test_the_ids_are_those_of_transformers(pair, fields):
    theirs, ours = pair
    gate = open_gate(ours, Prompt("to : {text} .", EntityMarkup()), special_tokens=True)
    text = " ".join(fields[name] for name in sorted(fields) if fields[name])
    assert gate.admit(0, fields, []).ids == theirs(f"to : {text} .")["input_ids"]


@given(FIELDS)
def test_a_callers_control_tokens_are_text(pair, fields):
    theirs, ours = pair
    ids = open_gate(ours, Prompt("{text}", EntityMarkup())).admit(0, fields, []).ids
    assert ids.count(theirs.eos_token_id) == 1
    assert theirs.pad_token_id not in ids


@given(instances(), PROMPTS)
def test_parts_sum_to_tokens_and_the_limit_is_exact(pair, instance, prompt):
    _, ours = pair
    gate = open_gate(ours, prompt)
    tokens = len(gate.admit(0, *instance).ids)
    assert len(replace(gate, limit=tokens).admit(0, *instance).ids) == tokens
    with pytest.raises(InputTooLongError) as raised:
        replace(gate, limit=tokens - 1).admit(0, *instance)
    (detail,) = raised.value.items
    assert sum(detail["parts"].values()) == detail["tokens"] == tokens
    assert set(detail["parts"]) == {*instance[0], "entities", "added"}


@given(instances(), PROMPTS, st.integers(16, 40), st.booleans())
def test_truncation_always_fits_and_is_never_silent(pair, instance, prompt, limit, special):
    _, ours = pair
    gate = open_gate(ours, prompt, truncate=True, special_tokens=special)
    whole = gate.admit(0, *instance).ids
    try:
        cut = replace(gate, limit=limit).admit(0, *instance)
    except InvalidRequestError:  # only white space was left
        assert len(whole) > limit
        return
    assert len(cut.ids) <= limit
    assert bool(cut.truncated) == (cut.ids != whole) == (len(whole) > limit)


def test_markup():
    def written(style):
        mentions = [Mention(5, 8, types=("a", "b"))]
        parts = EntityMarkup(style).write("text", "with ada now", mentions)
        return "".join(part.text for part in parts)

    assert written("append") == "with ada now <e> ada ( a | b ) ; </e>"
    assert written("insert") == "with <e> ( a | b ) ada </e> now"
