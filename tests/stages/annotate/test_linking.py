"""The catalog annotator, and a tagger with a catalog."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqserve.catalog.sources import open_catalog
from seqserve.stages.annotate.linking.linker import CatalogStage, Linker
from seqserve.stages.annotate.ner import NerStage
from support.annotating import annotate_all, start_engine, written_and_id
from support.server import ForkedServer, error_of, run

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "models" / "example-catalog" / "entities.csv"


def linked(engine, text):
    (mentions,) = annotate_all(engine, text)
    return written_and_id(text, mentions)


def linker_for(table):
    return Linker({"": open_catalog(table)})


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("catalog") / "table.csv"
    extra_rows = [
        "tokyo,東京",
        "spider,Spider-Man",
        "who,The Who",
        "pizza,pizza",
        "cpp,C++",
        "s,Straße",
    ]
    extra_rows += ["jose-person,Jose,,person,,5", "jose-city,Jose,,city,,6", "lc,Lisbon Cathedral"]
    path.write_text(EXAMPLE.read_text() + "\n".join(extra_rows))
    return path


@pytest.fixture(scope="module")
def catalog(table):
    return start_engine(CatalogStage({"catalogs": [("", table, None)]}))


@pytest.fixture(scope="module")
def tagged(table, tagger):
    return start_engine(NerStage({"folder": str(tagger), "catalogs": [("", table, None)]}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("PARIS HILTON in paris", [("PARIS HILTON", "paris-hilton"), ("paris", "paris")]),
        ("comparison of parishes", []),
        ("sao paulo's Pizza", [("sao paulo", "sao-paulo"), ("Pizza", "pizza")]),
        ("明日東京に行く", [("東京", "tokyo")]),
        ("spiderman or spider man", [("spiderman", "spider"), ("spider man", "spider")]),
        ("play The Who, the who?", [("The Who", "who")]),
        ("in Washington, D.C. now", [("Washington, D.C.", "washington-dc")]),
        ("learn C++ in the STRASSE", [("C++", "cpp"), ("STRASSE", "s")]),
        ("fly to casablanca", [("casablanca", "casablanca-city")]),
        ("the movie casablanca", [("casablanca", "casablanca-film")]),
        ("songs by mercury", [("mercury", "freddie-mercury")]),
    ],
)
def test_longest_match(catalog, text, expected):
    assert linked(catalog, text) == expected


NAMES = {"chris  PRATT": "chris-pratt", "Beyonce\u0301": "beyonce", "NYC": "new-york"}


@given(st.lists(st.sampled_from([*NAMES, "😀", "e\u0301", "İx", "\n", "ﬁ", "and"]), max_size=400))
def test_offsets_are_exact(catalog, pieces):
    expected = [(piece, NAMES[piece]) for piece in pieces if piece in NAMES]
    assert linked(catalog, " ".join(["", *pieces])) == expected


def test_work_grows_in_proportion_to_the_mentions(table):
    def calls(count):
        linker = linker_for(table)
        events = []
        sys.setprofile(lambda *_: events.append(1))
        try:
            mentions = linker.link("mercury and " * count, [])
        finally:
            sys.setprofile(None)
        assert len(mentions) == count
        return len(events)

    assert calls(2000) < 11 * calls(200)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("chris pratt in france", [("chris pratt", "chris-pratt"), ("france", None)]),
        ("watch jurassic world", [("jurassic world", "jurassic-world")]),  # missed
        ("see lisbon cathedral", [("lisbon cathedral", "lc")]),  # cut
        ("call jose", [("jose", "jose-person")]),  # tagged as a person
        ("a pizza", []),
    ],
)
def test_a_tagger_with_a_catalog(tagged, text, expected):
    assert linked(tagged, text) == expected


@pytest.mark.parametrize(("filler", "expected"), [(10_000, "Q40"), (0, "Q90000000")])
def test_only_an_encyclopedia_prefers_its_early_items(tmp_path, filler, expected):
    rows = ["id,title,popularity", "Q90000000,Zorvath Keel,3", "Q40,Zorvath Keel,2"]
    rows += [f"Q{100 + n},Name {n},2" for n in range(filler)]
    (tmp_path / "table.csv").write_text("\n".join(rows))
    (mention,) = linker_for(tmp_path / "table.csv").link("We met Zorvath Keel.", [])
    assert mention.id == expected


@pytest.mark.parametrize("first", ["person", "city", "film"])
def test_in_ones_own_table_popularity_counts_for_more_than_kind(tmp_path, first):
    popularity_by_type = {"person": 50, "city": 50, "film": 50} | {first: 51}
    rows = [f"{name},Zorvath,{name},{number}" for name, number in popularity_by_type.items()]
    (tmp_path / "table.csv").write_text("\n".join(["id,title,types,popularity", *rows]))
    (mention,) = linker_for(tmp_path / "table.csv").link("We like Zorvath.", [])
    assert mention.id == first


def test_markup_over_the_limit_shows_under_entities(bart):
    settings = {"annotator": "catalog", "catalog": EXAMPLE, "entity_markup": "insert"}
    with ForkedServer(model=bart, **settings) as server:
        (entity,) = server.predict("a movie with chris pratt")[0]["entities"]
        assert (entity["title"], entity["types"]) == ("Chris Pratt", ["person", "actor"])
        (detail,) = error_of(server.post("lisbon " * 200), 422, "input_too_long")["details"]
        assert detail["parts"]["entities"] > 1024 > detail["parts"]["text"]
        assert "libtorch" not in Path(f"/proc/{server.pid('annotate')}/maps").read_text()


def evaluated(labelled, *flags):
    done = run("evaluate", f"--input={labelled}", "--json", "--generator=none", *flags)
    return json.loads(done.stdout)


def test_evaluate_counts_sets_of_ids(tmp_path):
    (tmp_path / "labelled.jsonl").write_text(
        '{"text": "paris paris lisbon", "mentions": [{"id": "paris"}, {"id": "x"}, {"id": "y"}]}'
    )
    scores = evaluated(tmp_path / "labelled.jsonl", "--annotator=catalog", f"--catalog={EXAMPLE}")
    assert scores["f1"] == 40


def evaluated_on_wikidata(reference, labelled_name, *flags):
    folder = reference / "entities"
    catalog = f"--catalog={folder / 'wikidata-sample.jsonl.gz'}"
    return evaluated(folder / labelled_name, catalog, *flags)


def test_public_questions(reference):
    assert evaluated_on_wikidata(reference, "mintaka-dev-a.jsonl")["f1"] >= 59


def test_public_passages(reference):
    cased = "--annotator_model=dslim/bert-base-NER"
    assert evaluated_on_wikidata(reference, "wiki-fair-a.jsonl", cased)["precision"] >= 75


def test_the_benchmark_of_a_large_index_runs():
    script = ROOT / "benchmarks" / "catalog_scale.py"
    assert b"100 entities: built" in subprocess.check_output([sys.executable, script, "100"])
