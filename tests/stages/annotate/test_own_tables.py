"""Links on a user's own tables: namesakes, spans in lists and other scripts, and rules."""

import signal

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

import seqserve
from seqserve.catalog.sources import open_catalog
from seqserve.catalog.words import prefix_keys, spaced_and_glued_keys, split_words
from seqserve.settings import load_settings
from seqserve.settings.entities import DEFAULT_TAGGER
from seqserve.stages import download
from seqserve.stages.annotate import lines
from seqserve.stages.annotate.linking import fame, spelling
from seqserve.stages.annotate.linking.embedder import Embedder
from seqserve.stages.annotate.linking.linker import Linker
from seqserve.stages.annotate.ner import Tagger
from support.annotating import written, written_and_id
from support.server import SEQSERVE, Server, flags, run

TOWNS = """id,title,description
mexico-ph,Mexico,"Central Luzon, Philippines"
arizona-hn,Arizona,"Atlántida, Honduras"
oregon-oh,Oregon,"Ohio, United States"
london-ca,London,"Ontario, Canada"
london-gb,London,"England, United Kingdom"
diego-co,San Diego,"Cesar, Colombia"
diego-us,San Diego,"California, United States"
""" + "".join(f"{n},Zor{chr(97 + n % 26)}vath{n},Peru\n" for n in range(3000))
NAMES = """id,title,types
seoul,서울,city
samsung,삼성 전자,company
cairo,القاهرة,city
haifa,חיפה,city
kolkata,কলকাতা,city
a-plus,A+,grade
a-minus,A-,grade
iphone,iPhone,product
new-york,New York,city
york,York,city
mt,Maria Thomas,person
"""


@pytest.fixture(scope="module")
def cased():
    return Tagger({"folder": str(download.fetch("dslim/bert-base-NER"))})


@pytest.fixture(scope="module")
def linker(tmp_path_factory):
    """Makes a function that links a text to a table, and returns each link's text and id."""

    def make(table, tagger=None):
        path = tmp_path_factory.mktemp("table") / "t.csv"
        path.write_text(table)
        table_linker = Linker({"": open_catalog(path)}, tagger)

        def link(text):
            tags = tagger.annotate([text])[0] if tagger else []
            links = [mention for mention in table_linker.link(text, tags) if mention.id]
            return written_and_id(text, links)

        return link

    return make


def test_a_famous_name_is_not_its_lesser_namesake(linker, cased):
    link = linker(TOWNS, cased)
    assert link("Storms hit Mexico, and then Arizona and Oregon were flooded.") == []
    assert link("She flew to London.") == [("London", "london-gb")]
    assert link("She flew to London, Ontario.") == [("London", "london-ca")]
    assert link("He grew up in Oregon, Ohio.") == [("Oregon", "oregon-oh")]
    far = "San Diego is hot. " + "Nobody minds that at all. " * 30 + "I like San Diego, Colombia."
    assert link(far) == [("San Diego", "diego-co")] * 2
    both = link("From London, Ontario to London, England.")
    assert both == [("London", "london-ca"), ("London", "london-gb")]
    assert linker("id,title\nmx,Mexico\n", cased)("Storms hit Mexico.") == [("Mexico", "mx")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("저는 서울에서 일합니다.", [("서울", "seoul")]),
        ("삼성 전자의 주가", [("삼성 전자", "samsung")]),
        ("أعمل بالقاهرة", [("القاهرة", "cairo")]),
        ("אני גר בחיפה", [("חיפה", "haifa")]),
        ("আমি কলকাতার মানুষ", [("কলকাতা", "kolkata")]),
        ("A+ is better than A- is, on an A-list.", [("A+", "a-plus"), ("A-", "a-minus")]),
        ("She bought an iPhone XS Max today.", [("iPhone", "iphone")]),
        ("We flew to New\r\nYork today.", [("New\r\nYork", "new-york")]),
        ("Attendees\nMaria\nThomas\nHelen", []),
    ],
)
@pytest.mark.parametrize("is_tagged", [False, True])
def test_spans(linker, cased, is_tagged, text, expected):
    assert linker(NAMES, cased if is_tagged else None)(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Attendees\nMaria\nThomas\nHelen\nPeter", ["Maria", "Thomas", "Helen", "Peter"]),
        ("Present:\r\nMaria Lopez\r\nThomas Berg", ["Maria Lopez", "Thomas Berg"]),
        ("Maria\tThomas", ["Maria", "Thomas"]),
        ("We flew to New\nYork today.", ["New\nYork"]),
        ("New\nYork", ["New\nYork"]),
    ],
)
def test_the_tagger_parts_a_list_and_joins_a_wrapped_name(cased, text, expected):
    assert written(text, cased.annotate([text])[0]) == expected


@given(st.text("aB .:-\n\r\t\x0b\x1c\u2028"))
def test_lines_keep_their_offsets_and_plain_keys_are_those_of_any_other_text(text):
    assert len(lines.unwrap_lines(text)) == len(lines.mark_breaks_with_commas(text)[0]) == len(text)
    assert spaced_and_glued_keys(text) == [("", ""), *prefix_keys(split_words(text))][-1]


def test_several_catalogs_rules_and_linked_only(tagger, tmp_path):
    (tmp_path / "firms.csv").write_text("Symbol;Name\n1;Alphabet Inc.\n2;Jose\n")
    (tmp_path / "places.csv").write_text("id,title\n1,Lisbon\n2,Jose\n3,Mexico\n4,New Mexico\n")
    rules = "\ufeffRules\r\nText;ID;Near;Catalog\r\nGoogle;1;;firms\r\n\r\n"
    rules += "Mexico;;\r\nJose;2;San|city;places\r\n"
    (tmp_path / "rules.csv").write_text(rules)
    command = ["serve", "--catalog=firms.csv", "--catalog_columns=id=Symbol,title=Name"]
    command += ["--catalog=places.csv", "--link_rules=rules.csv"]
    command += flags(generator="none", annotator_model=tagger, http_port=0, grpc_port=0)
    with Server([SEQSERVE, *command], cwd=tmp_path) as server:

        def links(text, **parameters):
            entities = server.predict(text, **parameters)[0]["entities"]
            return [(entity["text"], entity.get("catalog"), entity["id"]) for entity in entities]

        assert links("Google is in Lisbon") == [("Google", "firms", "1"), ("Lisbon", "places", "1")]
        assert links("Ask Jose") == [("Jose", "firms", "2")]
        assert links("The city of Jose") == [("Jose", "places", "2")]
        both = "From Mexico to New Mexico"
        assert links(both) == [("Mexico", None, None), ("New Mexico", "places", "4")]
        assert links(both, linked_only=True) == links(both)[1:]
        (tmp_path / "rules.csv").write_text("text,id\nGoogle,1\n")
        server.process.send_signal(signal.SIGHUP)
        server.logged("line 2: several catalogs have the id 1")
        (tmp_path / "rules.csv").write_text("text,id\nGoogle,3\n")
        server.process.send_signal(signal.SIGHUP)
        server.logged("Reloaded the catalog")
        assert links("Google") == [("Google", "places", "3")]


def test_catalogs_as_a_list_and_settings_that_cannot_go_together(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"id,title\n{name},Zorvath {name.upper()}x\n")
    (tmp_path / "seqserve.toml").write_text(
        'version = 1\ngenerator = "none"\ncatalog = ["a.csv", "b.csv"]'
    )
    with seqserve.load(tmp_path) as runner:
        entities = runner.predict("Zorvath Bx")["entities"]
    assert [entity["catalog"] for entity in entities] == ["b"]
    with pytest.raises(seqserve.StartError, match="an entry for each catalog"):
        seqserve.load(tmp_path, catalog_columns=["id=id"])
    with pytest.raises(seqserve.StartError, match="need a catalog, and annotator ner"):
        seqserve.load(tmp_path, catalog=None, link_rules="a.csv")


ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
JAGUARS = """id,title,description
cars,Jaguar,British maker of luxury automobiles
team,Jaguar,American football franchise
"""


def test_the_encoder_gives_transformers_vectors():
    folder, texts = download.fetch(ENCODER), ["Who wrote Dune?", "a film of 1984 " * 5, ""]
    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for text, ours in zip(texts, Embedder(folder).embed(texts), strict=True):
        mean = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach()
        assert ours == pytest.approx((mean / mean.norm()).numpy(), abs=1e-4)


def test_a_link_model_chooses_by_meaning_with_or_without_stored_embeddings(tmp_path):
    table, index = tmp_path / "table.csv", tmp_path / "index"
    table.write_text(JAGUARS)
    done = run("catalog", "build", table, index, "--link_model", ENCODER)
    assert done.returncode == 0, done.stderr
    assert [entity.embedding.shape for entity in open_catalog(index)] == [(384,)] * 2
    texts = [
        "He drove his Jaguar sedan to the garage.",
        "The Jaguar quarterback threw a touchdown.",
    ]

    def entities_by_text(catalog):
        with seqserve.load(generator="none", catalog=catalog, link_model=ENCODER) as runner:
            return [runner.predict(text)["entities"] for text in texts]

    from_table = entities_by_text(table)
    assert [[entity["id"] for entity in entities] for entities in from_table] == [
        ["cars"],
        ["team"],
    ]
    assert entities_by_text(index) == from_table


def test_a_link_model_of_another_kind_is_refused(t5, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text(JAGUARS)
    done = run("catalog", "build", table, tmp_path / "index", "--link_model", t5)
    assert done.returncode
    assert "link_model should have safetensors" in done.stderr


def test_a_small_word_with_a_capital_is_part_of_the_name(linker):
    link = linker("id,title,aliases\nf,Five Dakafa,Dakafa\nd,Done Venemo,Venemo\n")
    links = link("Did Done Venemo ever meet Five Dakafa?")
    assert links == [("Done Venemo", "d"), ("Five Dakafa", "f")]


def test_an_abbreviation_is_not_a_code_of_its_letters():
    assert spelling.is_miscased("eg", "e.g", split_words("e.g"), is_cased=True)
    assert not spelling.is_miscased("eg", "EG", split_words("EG"), is_cased=True)


def test_a_row_of_another_region_age_or_medium_is_passed_over(linker, cased):
    link = linker(TOWNS + 'c,Cambridge,"city in Ontario, Canada"\n', cased)
    assert link("She studied in Cambridge, Massachusetts.") == []
    assert fame.is_former_country("France", "Kingdom of France", "state until 1792")
    assert not fame.is_former_country("France", "France", "a republic since 1958")
    link = linker("id,title,description\nf,Dune,1984 film\nb,Dune,1965 novel\n", cased)
    assert link("Who wrote Dune?") == [("Dune", "b")]


FIRMS = """id,title,aliases,types
oakden,Oakden and Vale,,company
gs,Goldman Sachs,,company
brk,Berkshire Hathaway,Berkshire,company
ford,Ford Motor Company,Ford,company
dis,Walt Disney Company (The),,company
cmg,Chipotle Mexican Grill,,company
fox,Fox Corporation,,company
txn,Texas Instruments,,company
nina,Nina Simone,,person
harbor,Pearl Harbor,,film
"""


@pytest.fixture(scope="module")
def link_firms(linker):
    return linker(FIRMS, Tagger({"folder": str(download.fetch(DEFAULT_TAGGER))}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("We hired Oakden & Vale.", [("Oakden & Vale", "oakden")]),
        ("Goldman and Berkshire reported earnings.", [("Goldman", "gs"), ("Berkshire", "brk")]),
        ("Ford and Wilson Holdings merged.", []),
        ("Disney's profits rose.", [("Disney", "dis")]),
        ("Chipotle opened a store.", [("Chipotle", "cmg")]),
        ("She appeared on Fox News Channel.", [("Fox", "fox")]),
        ("Walt saw Texas beat Oklahoma.", []),
        ("Christine Blasey Ford", []),
        ("Nina Simone مرحبا lived in Paris.", [("Nina Simone", "nina")]),
    ],
)
def test_names_as_people_write_them(link_firms, text, expected):
    assert link_firms(text) == expected


def test_a_state_or_a_country_is_no_town_of_about_that_name(linker, cased):
    link = linker(TOWNS + 'uy,Florida,"Florida, Uruguay"\nbr,Perus,"São Paulo, Brazil"\n', cased)
    assert link("Storms hit Florida and Nevada. Peru and Panama voted for the resolution.") == []
    assert link("I live in Florida, Uruguay.") == [("Florida", "uy")]


def test_a_table_gets_the_default_tagger_unless_it_is_turned_off(t5):
    assert load_settings(model=t5, catalog="t.csv").annotator_model == DEFAULT_TAGGER
    assert load_settings(model=t5, catalog="t.csv", annotator="catalog").annotator_model is None
