"""Entity tables as people save them, and the index of one."""

import gc
import gzip
import json

import pytest

from seqserve.catalog.entity import CatalogEntity
from seqserve.catalog.sources import open_catalog
from seqserve.commands.catalog import build
from seqserve.contract.errors import StartError
from support.server import run

CLEAN = """id,title,aliases,types,description,popularity
1,Beyoncé,Queen B|Bey,person|singer,"singer, dancer",9.5
2,Lisbon,,city,,
"""
ENTITIES = [
    CatalogEntity(
        "1",
        "Beyoncé",
        ("person", "singer"),
        "singer, dancer",
        {"Beyoncé": 9.5, "Queen B": 9.5, "Bey": 9.5},
    ),
    CatalogEntity("2", "Lisbon", ("city",), "", {"Lisbon": 0}),
]
SEMICOLONS = CLEAN.replace(",", ";").replace('"singer; dancer"', "singer, dancer")
FIRST_ROW = {"id": 1, "Title": "Beyoncé", "aliases": ["Queen B", "Bey"], "popularity": 9.5}
FIRST_ROW |= {"types": ["person", "singer"], "description": "singer, dancer"}
JSON_LINES = json.dumps(FIRST_ROW) + '\n\n{"id": "2", "title": "Lisbon", "types": "city"}\n'
PROFILE = "".join(
    json.dumps(
        {
            "entity_id": entity.id,
            "title": entity.title,
            "description": entity.description,
            "relations": [],
            "mentions": list(entity.aliases.items()),
            "types": {"wiki": entity.types},
        }
    )
    + "\n"
    for entity in ENTITIES
)


def saved(path, text):
    data = text.encode() if isinstance(text, str) else text
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def build_in_process(table, folder):
    try:
        build(table, folder, None, None, None)
    finally:
        gc.enable()  # the command leaves it off, since its process ends


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.csv", CLEAN),
        ("excel.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("old-mac.csv", CLEAN.replace("\n", "\r")),
        ("german.csv", "sep=;\n" + SEMICOLONS),
        ("tabs.tsv", SEMICOLONS.replace(";", "\t")),
        ("titled.csv", "Our entities,,\n\n" + CLEAN.replace("\n", ",,\n,,,\n")),
        ("header.csv", CLEAN.replace("id,title", " ID , Title")),
        ("packed.csv.gz", CLEAN),
        ("rows.jsonl", "\ufeff" + JSON_LINES),
        ("profile.jsonl.gz", PROFILE),
    ],
)
def test_every_form_gives_the_same_entities(tmp_path, name, text):
    assert list(open_catalog(saved(tmp_path / name, text))) == ENTITIES


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", CLEAN + "3,,x\n", "line 4: it has no title"),
        ("a.csv", CLEAN + "1,Again\n", "line 4: line 2 has the same id"),
        ("a.csv", CLEAN + '3,Porto,,,,"1,234"\n', "line 4: popularity '1,234'"),
        ("a.csv", CLEAN + "3,Washington, D.C.,,,,5\n", "line 4: it has more cells"),
        ("a.csv", CLEAN + '3,"Porto\n4,Faro\n', "line 4: a quotation mark"),
        ("a.csv", CLEAN.encode("cp1252"), "line 2: it is not UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        (
            "a.csv",
            "key,label\n1,a\n",
            "columns id and title. Its columns are key, label. .*--catalog_columns",
        ),
        ("a.csv", "id,title\n", "no entities"),
        ("a.jsonl", JSON_LINES + "{", "line 4: it is not a JSON object"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, name, text, message):
    with pytest.raises(StartError, match=message):
        open_catalog(saved(tmp_path / name, text))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("1280,5", 1280.5),
        ("n/a", 0),
        ("1.280,5", 1280.5),
        ("1,280,000", 1280000),
        ("0,125", 0.125),
        ("1 280", 1280),
    ],
)
def test_popularity_as_spreadsheets_write_it(tmp_path, written, meant):
    (entity,) = open_catalog(saved(tmp_path / "a.csv", f"id;title;popularity\n1;Porto;{written}\n"))
    assert entity.aliases == {"Porto": meant}


def test_columns_by_other_names_through_an_index(tmp_path):
    table = saved(
        tmp_path / "a.csv", "Towns\nKey,First,Last,Land,Region,Size\n7,Vila,Nova,Portugal,North,5\n"
    )
    columns = "ID=key,title=First+LAST,description=region+land,fields=size"
    done = run("catalog", "build", table, tmp_path / "index", f"--catalog_columns={columns}")
    assert done.returncode == 0, done.stderr
    expected = CatalogEntity(
        "7", "Vila Nova", (), "North, Portugal", {"Vila Nova": 0}, {"Size": "5"}
    )
    assert list(open_catalog(tmp_path / "index")) == [expected]
    with pytest.raises(StartError, match=r"column name\. Its columns are Key, First"):
        open_catalog(table, "id=Key,title=Name")


def test_an_index_is_replaced_only_by_a_whole_one(tmp_path):
    table, index = saved(tmp_path / "table.csv", CLEAN), tmp_path / "index"
    build_in_process(table, index)
    serving = open_catalog(index)
    assert list(serving) == ENTITIES

    done = run("catalog", "build", saved(table, CLEAN + "3\n"), index)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "line 4" in done.stderr
    assert list(open_catalog(index)) == ENTITIES

    build_in_process(saved(table, CLEAN + "3,Porto\n"), index)
    assert (len(open_catalog(index)), len(list(index.iterdir()))) == (3, 2)
    assert list(serving) == ENTITIES


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    with pytest.raises(StartError, match="has other files"):
        build_in_process(saved(tmp_path / "table.csv", CLEAN), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_a_cut_or_newer_index_is_refused(tmp_path):
    index = tmp_path / "index"
    build_in_process(saved(tmp_path / "table.csv", CLEAN), index)
    next(index.glob("*/keys.marisa")).write_bytes(b"cut")
    with pytest.raises(StartError, match="has been cut"):
        open_catalog(index)
    (index / "index.json").write_text('{"version": 4}')
    with pytest.raises(StartError, match="version 4"):
        open_catalog(index)
