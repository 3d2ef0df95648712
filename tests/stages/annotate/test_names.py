"""What tells names apart, and what a document says about them, with a team's own tables."""

import pytest

from seqserve.catalog.names import name_variants
from seqserve.catalog.sources import open_catalog
from seqserve.contract.mention import Mention
from seqserve.stages import download
from seqserve.stages.annotate.linking.linker import Linker
from seqserve.stages.annotate.ner import Tagger
from support.annotating import written_and_id

TABLE = """id,title,aliases,types,description,popularity
c,C,,language,,
cpp,C++,,language,,
cs,C#,,language,,
fs,F#,,language,,
net,.NET,,framework,,
lodz,Łódź,,city,,
tromso,Tromsø,,city,,
danang,Đà Nẵng,,city,,
leon-fr,Leon,,city,,1
leon-es,León,,city,,2
apple,Apple Inc.,AAPL,company,,
alphabet,Alphabet Inc. (Class A),,company,,
all,Allstate,ALL,company,,
jj,Johnson & Johnson,,company,,
senegal,Senegal,SEN,country,,
mauritania,Mauritania,MR,country,,
usa,United States,U.S.,country,,
pm,Philip Morris,PM|MS|L,company,,
friday,Friday,,film,,
gerald,Gerald Ford,,person,,10
motor,Ford,,company,,90
paris-fr,Paris,,city,"Île-de-France, France",100
paris-tx,Paris,,city,"Texas, United States",5
"""


@pytest.fixture(scope="module")
def catalogs(tmp_path_factory):
    path = tmp_path_factory.mktemp("names") / "table.csv"
    path.write_text(TABLE)
    return {"": open_catalog(path)}


def linked(linker, text, tags=()):
    """Link a text. Each of the `tags` is a name in it, and a tagger's label for that."""
    tagged = []
    for name, label in tags:
        start = text.index(name)
        tagged.append(Mention(start, start + len(name), types=(label,)))
    return written_and_id(text, linker.link(text, tagged))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I moved from C# to C++ for net gains", {"C#": "cs", "C++": "cpp"}),
        ("We use C, F# and .NET at example.net", {"C": "c", "F#": "fs", ".NET": "net"}),
        ("teach me c sharp or c++", {"c sharp": "cs", "c++": "cpp"}),
        (
            "trains to Lodz, Tromso or Da Nang",
            {"Lodz": "lodz", "Tromso": "tromso", "Da Nang": "danang"},
        ),
        ("from Leon to León and Łódź", {"Leon": "leon-fr", "León": "leon-es", "Łódź": "lodz"}),
        ("Shares of Apple and Alphabet Inc. rose", {"Apple": "apple", "Alphabet Inc.": "alphabet"}),
        ("Tom ate an apple with Ann, and that was all", {}),
        (
            "how are apple and johnson and johnson doing",
            {"apple": "apple", "johnson and johnson": "jj"},
        ),
        ("Buy ALL and aapl", {"ALL": "all", "aapl": "apple"}),
        ("On Friday, Sen. Lee met Mr Ng in the U.S. today", {"U.S.": "usa"}),
        ("Gerald Ford spoke. Later Ford left.", {"Gerald Ford": "gerald", "Ford": "gerald"}),
        ("At 3 p.m. we met L'Oreal and M&S", {}),
        ("We saw Harrison Ford there", {}),
        ("We flew to Paris, Texas", {"Paris": "paris-tx"}),
        ("We flew to Paris", {"Paris": "paris-fr"}),
    ],
)
def test_with_no_tagger(catalogs, text, expected):
    assert linked(Linker(catalogs), text) == list(expected.items())


class SilentTagger:
    """It finds nothing, so that a test can give the tags itself."""

    def annotate(self, texts):
        return [[] for _ in texts]


def test_a_namesake_that_is_not_in_the_catalog_has_no_id(catalogs):
    tags = [("Tom Ford", "PER"), ("U.S", "LOC")]
    text = "Tom Ford left the U.S. and then Ford slept"
    assert linked(Linker(catalogs, SilentTagger()), text, tags) == [
        ("Tom Ford", None),
        ("U.S.", "usa"),
        ("Ford", None),
    ]


def test_below_the_least_probability_a_mention_keeps_its_span(catalogs):
    assert linked(Linker(catalogs, min_probability=0.9999), "We flew to Paris") == [("Paris", None)]


@pytest.mark.parametrize(
    ("name", "shortest"),
    [
        ("Coca-Cola Company (The)", "Coca-Cola"),
        ("Merck & Co., Inc.", "Merck"),
        ("Nestlé S.A.", "Nestlé"),
        ("Amcor plc", "Amcor"),
        ("Limited", "Limited"),
        ("Costa del Sol", "Costa del Sol"),
    ],
)
def test_legal_endings(name, shortest):
    assert name_variants(name)[-1] == shortest


@pytest.mark.parametrize(
    ("tag", "expected"),
    [("Apple rose", ("Apple", "apple")), ("Apple Records", ("Apple Records", None))],
)
def test_a_tag_that_runs_on_into_lower_case_hides_no_name(catalogs, tag, expected):
    linker = Linker(catalogs, SilentTagger())
    assert linked(linker, f"Shares of {tag}.", [(tag, "ORG")]) == [expected]


def test_a_word_that_the_tagger_passes_over_is_no_ticker(tmp_path):
    (tmp_path / "table.csv").write_text("id,title,aliases\nagilent,Agilent,A\n")
    linker = Linker({"": open_catalog(tmp_path / "table.csv")}, SilentTagger())
    assert linked(linker, 'She told the Senate "A vote is a vote."') == []
    assert linked(linker, "Shares of A rose.", [("A", "ORG")]) == [("A", "agilent")]


@pytest.fixture(scope="module")
def real_tagger():
    return Tagger({"folder": str(download.fetch("dslim/bert-base-NER-uncased"))})


TOWNS = "Adams Kim Rosa Wayne Melrose Sinsheim Strumica Tarapoto Ikot Baraki Nandura Kasuga".split()
FIRST_NAMES = "Ann Omar Mei Lars Priya Tom Ines Kofi Yuki Sara Ivan Noor".split()


@pytest.mark.parametrize(
    ("titles", "kind"),
    [
        (TOWNS, "LOC"),
        ([f"{name} {town}" for name, town in zip(FIRST_NAMES, TOWNS, strict=True)], "PER"),
        ([f"{town} Holdings" for town in TOWNS], "ORG"),
    ],
    ids=["towns", "people", "companies"],
)
def test_the_kind_of_a_table_with_no_types(tmp_path, real_tagger, titles, kind):
    # Each title comes four times, since only one row in four is put to the tagger.
    rows = [f"{n},{titles[n // 4]}" for n in range(4 * len(titles))]
    (tmp_path / "table.csv").write_text("\n".join(["id,title", *rows]))
    linker = Linker({"": open_catalog(tmp_path / "table.csv")}, real_tagger)
    assert linker.scorers[0].profile.default_types == {kind}
    if kind == "LOC":
        text = "Mr. Adams said that he grew up in Melrose."
        (tags,) = real_tagger.annotate([text])
        assert [mention.title for mention in linker.link(text, tags)] == [None, "Melrose"]
