"""A genienlp model's text rules, entity markup and decoding options, on a tiny folder."""

import json
import sys
from dataclasses import replace

import pytest

from seqserve.contract.errors import StartError
from seqserve.contract.mention import Mention
from seqserve.front.planning.planner import Planner
from seqserve.request.errors import InputTooLongError, InvalidRequestError
from seqserve.request.schema import parse_request
from seqserve.settings import load_settings
from support import genie

NLU = "almond_dialogue_nlu"
JULY_2021 = {"without": ["add_entities_to_text"], "no_separator": False}
PROGRAM = '$dialogue @com.bing . web_search ( q = " a_b " , x = GENERIC_ENTITY_tt:a_0 ) ;'
SPELT = '@ bing . web search ( q = " a_b " , x = ENTITY_tt:a_0 ) ;'


@pytest.fixture
def gate_for(parser, facts, tmp_path):
    """Return a function that gives one request's gate and fields, with the config changed."""

    def build(task, context, question, config=None, settings=None, facts=facts, **body):
        model = genie.changed(parser, tmp_path / "model", **config or {})
        body |= {"task": task, "context": context, "question": question}
        gate, (fields,) = genie.gate(facts, body, model=model, **settings or {})
        return gate, fields

    return build


@pytest.mark.parametrize(
    ("task", "context", "question", "config", "expected"),
    [
        ("other", " a_b é\n", "QUOTED_STRING_0", {}, " a_b e\u0301 </s> QUOTED_STRING_0"),
        ("almond.x", " QUOTED_STRING_0  a_b ", "q", {}, "STRING 0  a_b </s> q"),
        (NLU, PROGRAM, "QUOTED_STRING_0", {}, f"{SPELT} </s> STRING_0"),
        ("almond_dialogue_nlg", PROGRAM, "a_b", {}, f"$dialogue {SPELT} </s> a b"),
        ("almond_translate", "QUOTED_STRING_0 a", "", {}, "QUOTED_STRING_0 a"),
        ("almond", None, "q", {}, "q"),
        ("almond", "", "q", JULY_2021, " </s> q"),
        ("almond", "c", "q", JULY_2021 | {"no_separator": None}, "c q"),
        ("almond", "C", "q", {"lower": True, "override_question": ""}, "c"),
        (
            NLU,
            'a_b , " c , d "',
            "北 京 , it 's",
            {"almond_detokenize_sentence": True},
            'a_b , " c, d " </s> 北京, it\'s',
        ),
    ],
)
def test_the_models_input(gate_for, task, context, question, config, expected):
    assert genie.model_text(*gate_for(task, context, question, config)) == expected


@pytest.mark.parametrize(
    ("task", "config", "decoded", "expected"),
    [
        ("generic", {}, " @ bing  STRING 0", " @com.bing  STRING_0"),
        (
            "almond",
            {},
            " @ bingo  ENTITY_a_0 STRING 0",
            "@ bingo GENERIC_ENTITY_a_0 QUOTED_STRING_0",
        ),
        (NLU, {}, "@ bing", "$dialogue @com.bing"),
        (NLU, {}, "$yes ;", "$yes ;"),
        ("almond", {"almond_detokenize_sentence": True}, "a北京", "a 北 京"),
    ],
)
def test_the_answer(gate_for, task, config, decoded, expected):
    assert gate_for(task, "c", "q", config)[0].rules.answer(decoded) == expected


def test_t5s_prefix_and_swaps(gate_for, facts):
    prefixes = {"translation_en_to_de": {"prefix": "to German: "}}
    t5 = replace(facts, architecture={"model_type": "t5", "task_specific_params": prefixes})
    config = {"pretrained_model": "t5-small", "eval_tgt_languages": "de"}
    gate, fields = gate_for("almond", "^^tt:url =~ a", "", config, facts=t5)
    assert genie.model_text(gate, fields) == "to German: % url =# a"
    assert gate.rules.answer("% url =# a") == "^^tt:url =~ a"


QUESTION = "is José in 5 star lisbon NUMBER_0"
MENTIONS = [
    Mention(3, 7, "Q1", types=("Film actor", "human", "singer"), probability=0.6),
    Mention(3, 7, "Q2", types=("saint",), probability=0.4),
    Mention(8, 10, "Q3", types=("stop word",)),
    Mention(11, 17, "Q4", types=("rating",)),
    Mention(18, 24, "Q5", types=("city",)),
    Mention(25, 31, "Q6", types=("placeholder",)),
]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, "{q} <e> {j} ( Film actor | human ) ; </e>"),
        ({"ned_normalize_types": "soft"}, "{q} <e> {j} ( human | person ) ; </e>"),
        ({"ned_normalize_types": "strict"}, "{q} <e> {j} ( person ) ; </e>"),
        ({"bootleg_prob_threshold": 0.7}, "{q} <e> </e>"),
        (
            {"add_entities_to_text": "insert", "max_qids_per_entity": 2}
            | {"entity_attributes": ["type_id", "qid"], "max_types_per_qid": 1},
            "is <e> ( Film actor | saint )[ Q1 | Q2 ]{j} </e> in 5 star lisbon NUMBER_0",
        ),
    ],
)
def test_entity_text(gate_for, tmp_path, config, expected):
    (tmp_path / "types.json").write_text(json.dumps({"tv": {"person": ["*actor", "singer"]}}))
    (tmp_path / "banned.txt").write_text("\ufeffLisbon\r\n")
    settings = {"type_mapping": tmp_path / "types.json", "banned_phrases": tmp_path / "banned.txt"}
    ned = {"do_ned": True, "add_entities_to_text": "append", "ned_domains": ["tv"]}
    gate, fields = gate_for(NLU, "", QUESTION, ned | config, settings | {"annotator": "none"})
    decomposed = {"q": QUESTION.replace("é", "e\u0301"), "j": "Jose\u0301"}
    assert genie.model_text(gate, fields, MENTIONS) == expected.format(**decomposed)


def test_the_oldest_context_goes_first_and_the_refusal_names_it(gate_for):
    gate, fields = gate_for(NLU, "hello " * 500 + "word " * 1010, "a movie")
    with pytest.raises(InputTooLongError, match="Its context takes 1510"):
        gate.admit(0, fields, [])
    cut = replace(gate, truncate=True).admit(0, fields, [])
    assert cut.truncated == {"context": 492}
    assert gate.tokenizer.decode(cut.ids) == "hello " * 8 + "word " * 1010 + " a movie"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model": "TransformerLSTM"}, "TransformerLSTM"),
        ({"ned_retrieve_method": "entity-oracle"}, "oracle"),
        ({}, "Set database_dir"),
    ],
)
def test_folders_that_are_refused(parser, tmp_path, config, message):
    ned = {"do_ned": True, "add_entities_to_text": "append"}
    with pytest.raises(StartError, match=message):
        load_settings(model=genie.changed(parser, tmp_path / "model", **ned | config))


def test_genienlps_two_tables_are_named_when_missing(gate_for, caplog, parser, facts, tmp_path):
    ned = {"do_ned": True, "add_entities_to_text": "append"}
    gate_for(NLU, "c", "q", ned, {"annotator": "none"})
    assert "banned_phrases.txt" in caplog.text
    model = genie.changed(parser, tmp_path / "soft", **ned, ned_normalize_types="soft")
    with pytest.raises(StartError, match=r"almond_type_mapping\.json"):
        Planner(load_settings(model=model, annotator="none"), facts)


def passes(parser, facts, **body):
    request = parse_request({"context": "c"} | body, 1)
    return Planner(load_settings(model=parser), facts).plan(request).answers.passes


def test_options_make_passes_and_parameters_win(parser, facts):
    options = {"num_beams": [1, 3], "num_outputs": [2, 3], "temperature": [0.7, 0], "top_k": 5}
    sampled, beamed = passes(parser, facts, options=options, parameters={"min_new_tokens": 9})
    assert (sampled.do_sample, sampled.num_beams, sampled.num_return_sequences) == (True, 1, 2)
    assert (beamed.do_sample, beamed.num_beams, beamed.num_return_sequences) == (False, 3, 3)
    for decoding in (sampled, beamed):
        assert (decoding.top_k, decoding.min_new_tokens, decoding.max_new_tokens) == (5, 9, 149)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"foo": 1}, "foo"),
        ({"num_beams": [4], "num_beam_groups": [2]}, "num_beam_groups"),
        ({"num_outputs": 2}, "num_outputs"),
        ({"num_beams": [1, 2, 3], "top_k": [1, 2]}, "top_k"),
        ({"num_beams": [9, 9], "num_outputs": 9}, "num_outputs"),
        ({"max_output_length": 9999}, "max_output_length"),
        ({"temperature": -1}, "temperature"),
    ],
)
def test_a_bad_option_is_named(parser, facts, options, name):
    with pytest.raises(InvalidRequestError) as raised:
        passes(parser, facts, options=options)
    assert raised.value.items == [{"field": f"options.{name}"}]


@pytest.mark.parametrize("is_genienlps", [True, False])
def test_only_a_genienlp_models_requests_run_genienlps_rules(parser, bart, facts, is_genienlps):
    planner = Planner(load_settings(model=parser if is_genienlps else bart), facts)
    body = {"instances": ["hello"], "task": NLU, "options": {"num_beams": 2}}
    modules = set()
    sys.setprofile(lambda frame, *_: modules.add(frame.f_globals.get("__name__", "")))
    try:
        plan = planner.plan(parse_request(body, 1))
        plan.jobs(plan.gate.admit(0, {"text": "hello"}, []), None)
        plan.gate.rules.answer("hello")
    finally:
        sys.setprofile(None)
    assert any(name.startswith("seqserve.genie.") for name in modules) == is_genienlps
