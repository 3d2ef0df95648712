"""`seqserve predict` with Parquet, workbooks, several files, and a row for each mention."""

import csv
import datetime
import decimal
import gzip
import io
import json
import re
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqserve.batch import arrow
from seqserve.commands.predict.inputs import InputRows
from seqserve.commands.predict.writers import workbook
from seqserve.formats.tables import Row
from support.server import SEQSERVE, eventually, flags, run_main

TYPED = pa.table(
    {
        "n": pa.array([1, None, 3], pa.int16()),
        "Text": pa.array(["Chris Pratt in Lisbon, Lisbon", None, "hello"]).dictionary_encode(),
        "at": pa.array([1, 2, None], pa.timestamp("ns", "Europe/Paris")),
        "price": [decimal.Decimal("1.50"), None, decimal.Decimal("2.25")],
        "blob": [b"\xff", b"", None],
        "tags": [[{"a": float("nan")}], [], None],
        "answer": ["mine"] * 3,
    }
)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    catalog = tmp_path_factory.mktemp("catalog") / "names.tbl"
    catalog.write_text("id,title,since\ncp,Chris Pratt,1979\nlx,Lisbon,\n")
    return flags(generator="none", annotator="catalog", catalog=catalog, catalog_columns="fields=*")


@pytest.fixture
def predict(run_warm, settings, tmp_path):
    return lambda *arguments: run_warm("predict", *settings, *arguments, cwd=tmp_path)


def test_parquet_keeps_its_columns_and_types_and_has_one_schema(predict, tmp_path):
    pq.write_table(TYPED, tmp_path / "in.parquet", row_group_size=2)
    assert predict("--input=in.parquet", "--output=out.parquet").returncode == 1
    output = pq.read_table(tmp_path / "out.parquet")
    assert str(output.select(range(7)).to_pydict()) == str(
        pq.read_table(tmp_path / "in.parquet").to_pydict()
    )
    assert output.schema.types[:7] == pq.read_schema(tmp_path / "in.parquet").types
    assert output.schema.names[7:] == [
        "seqserve_answer",
        *list(arrow.output_file_columns(False))[1:],
    ]
    assert output["error_code"].to_pylist() == [None, "invalid_request", None]
    assert [entity["id"] for entity in output["entities"][0].as_py()] == ["cp", "lx", "lx"]
    assert output["source_row"].to_pylist() == [1, 2, 3]

    (tmp_path / "in.jsonl").write_text(
        '{"text": "a", "n": 1, "x": 1}\n{"text": "b", "n": 1.5, "x": "y"}'
    )
    assert predict("--input=in.jsonl", "--output=other.parquet").returncode == 0
    other = pq.read_table(tmp_path / "other.parquet")
    assert other.schema.types[3:] == output.schema.types[7:]
    assert other.select(["n", "x"]).to_pydict() == {"n": [1, 1.5], "x": ["1", "y"]}
    assert not list(tmp_path.glob(".*.rows"))

    predict("--input=in.parquet", "--output=out.jsonl.gz")
    first = json.loads(gzip.open(tmp_path / "out.jsonl.gz").readline())["input"]  # noqa: SIM115
    assert [first[name] for name in ("price", "blob", "tags")] == ["1.50", "/w==", [{"a": None}]]


def test_files_folders_and_patterns_are_one_input(predict, tmp_path):
    (tmp_path / "in/day=1").mkdir(parents=True)
    pq.write_table(pa.table({"text": ["a"], "n": [1]}), tmp_path / "in/day=1/a.parquet")
    pq.write_table(pa.table({"m": [2.5], "text": ["b"]}), tmp_path / "in/b.parquet")
    (tmp_path / "in/_SUCCESS").touch()
    (tmp_path / "c.csv").write_text("text\n\nc\n")
    assert predict("--input=in", "--output=out.parquet").returncode == 0
    assert pq.read_table(
        tmp_path / "out.parquet", columns=["n", "m", "source_file"]
    ).to_pydict() == {
        "n": [None, 1],
        "m": [2.5, None],
        "source_file": ["in/b.parquet", "in/day=1/a.parquet"],
    }
    printed = predict("--input=in/**/a.*", "--input", "c.csv", "./c.csv").stdout
    results = map(json.loads, printed.splitlines())
    sources = [(result["input"]["text"], result["source_row"]) for result in results]
    assert sources == [("a", 1), ("c", 3)]


def test_a_bad_file_is_named_before_any_model_loads(tmp_path):
    pq.write_table(
        pa.table({"text": [f"{n}" for n in range(9999)], "n": range(9999)}), tmp_path / "a.pq"
    )
    data = (tmp_path / "a.pq").read_bytes()
    (tmp_path / "cut.pq").write_bytes(data[:-100])
    (tmp_path / "torn.pq").write_bytes(data[:50] + bytes(5000) + data[5050:])
    pq.write_table(pa.table({"text": ["a"], "n": ["b"]}), tmp_path / "other.pq")
    for arguments, cause in (
        (["cut.pq"], "cut.pq: it cannot be read as Parquet"),
        (["a.pq", "torn.pq"], "torn.pq: it is damaged"),
        (["a.pq", "other.pq"], "other.pq does not fit"),
        (["a.pq", "--text_column=body"], "it has no body. Its columns are text, n"),
        (["a.pq", "--text_column=n"], "its column n holds int64"),
        (["*.csv"], "*.csv has no files"),
        (["a.pq", "--output=a.pq"], "is the input"),
    ):
        done = run_main("predict", "--input", *arguments, cwd=tmp_path)
        assert cause in done.stderr
        assert "Loading" not in done.stderr


def test_parquet_without_its_extra_says_what_to_install(tmp_path):
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "a.pq")
    script = (
        "import sys; sys.modules['pyarrow'] = None; from seqserve.commands.main import main; main()"
    )
    command = [sys.executable, "-c", script, "predict", "--input=a.pq"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "'.[parquet]'" in done.stderr


@pytest.mark.parametrize("name", ["out.parquet", "out.xlsx"])
def test_resume_after_a_kill(predict, settings, tmp_path, name):
    count = 6000
    table = pa.table({"text": ["Lisbon"] * count, "n": range(count)})
    pq.write_table(table, tmp_path / "in.parquet")
    files = flags(input="in.parquet", output=name)
    spool, journal = tmp_path / f".{name}.rows", tmp_path / f".{name}.resume"

    def has_two_chunks():
        rows = journal.exists() and re.search(rb'"rows": (\d+)', journal.read_bytes())
        return rows and int(rows[1]) >= 2048

    with subprocess.Popen([SEQSERVE, "predict", *settings, *files], cwd=tmp_path) as process:
        eventually(has_two_chunks)
        process.kill()
    spool.write_bytes(spool.read_bytes() + b"torn")
    assert "did not finish" in predict(*files).stderr
    assert "Going on after" in predict(*files, "--resume").stderr
    if name.endswith("xlsx"):
        _, *rows = openpyxl.load_workbook(tmp_path / name, read_only=True).active.values
        numbers = [row[1] for row in rows]
    else:
        numbers = pq.read_table(tmp_path / name)["n"].to_pylist()
    assert numbers == list(range(count))
    assert f"has all its {count} rows" in predict(*files, "--resume").stderr


def test_a_sheet_for_a_person(predict, tmp_path):
    long = "😀 word " * 6000
    rows = [("007", "1.50", "2024-02-29", "=Chris Pratt, Lisbon and Lisbon"), ("12", "3", "", long)]
    with (tmp_path / "in.csv").open("w") as file:
        csv.writer(file).writerows([("code", "price", "day", "text"), *rows])
    assert "1 cell(s) are over Excel's" in predict("--input=in.csv", "--output=out.xlsx").stderr
    sheet, rest = openpyxl.load_workbook(tmp_path / "out.xlsx")
    header, first, second = sheet.values
    assert header == ("code", "price", "day", "text", "entities", "entity_ids")
    day = datetime.datetime(2024, 2, 29)
    assert first == ("007", 1.5, day, rows[0][3], "Chris Pratt; Lisbon", "cp; lx")
    assert (sheet["D2"].data_type, sheet["D2"].quotePrefix, sheet.freeze_panes) == ("s", True, "A2")
    assert sheet.column_dimensions["A"].width < 12 < sheet.column_dimensions["D"].width < 62
    assert second[3].endswith("Long cells]")
    assert "".join(row[3] for row in list(rest.values)[1:]) == long


def test_rows_past_a_sheets_limit_go_on_in_another(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(workbook, "MAX_SHEET_ROWS", 3)
    rows = [Row(n, {"text": f"<r>{n}</r>"}) for n in range(3)]
    writer = workbook.WorkbookWriter(InputRows.from_stream(iter(rows), []), entity_rows=False)
    spool = io.BytesIO(writer.encode([(row, {"input": row.cells}) for row in rows]))
    with (tmp_path / "a.xlsx").open("wb") as file:
        writer.convert_spool(spool, file)
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    sheets = [[text.strip() for (text,) in sheet.values] for sheet in book]
    assert sheets == [["text", "<r>0</r>", "<r>1</r>"], ["text", "<r>2</r>"]]
    assert "so there are 2" in capsys.readouterr().err


def test_a_row_for_each_mention(predict, tmp_path):
    (tmp_path / "in.txt").write_text("Chris Pratt in Lisbon\nnobody\n")
    for name in ("out.csv", "out.parquet", "out.xlsx"):
        predict("--input=in.txt", f"--output={name}", "--entity_rows")
    header, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    sheet = [dict(zip(header, row, strict=True)) for row in rows]
    table = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    for written in (sheet, table, pq.read_table(tmp_path / "out.parquet").to_pylist()):
        assert [(row["text"][:3], row["entity_id"] or None) for row in written] == [
            ("Chr", "cp"),
            ("Chr", "lx"),
            ("nob", None),
        ]
        assert "entities" not in written[0]
    assert sheet[0]["entity_since"] == 1979
