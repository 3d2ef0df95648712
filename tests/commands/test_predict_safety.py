"""`seqserve predict` loses no row, cell or file, and mixes no two kinds of answer."""

import csv
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.server import flags, run_main


@pytest.fixture
def predict(run_warm, bart, tmp_path):
    def run(*arguments, **more):
        settings = flags(model=bart, threads=1, max_new_tokens=2, **more)
        return run_warm("predict", *settings, *arguments, cwd=tmp_path)

    return run


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_only_an_untouched_output_is_replaced_unasked(predict, tmp_path, name):
    (tmp_path / "in.txt").write_text("hello\n")
    files = {"input": "in.txt", "output": name}
    assert predict(**files).returncode == predict(**files).returncode == 0
    edited = (tmp_path / name).read_bytes() + b"a row of my own\n"
    (tmp_path / name).write_bytes(edited)
    assert "changed since" in predict(**files).stderr
    predict("--resume", **files)
    assert (tmp_path / name).read_bytes() == edited
    assert predict("--overwrite", **files).returncode == 0


def test_a_run_does_not_resume_with_an_edited_glossary(copier, tmp_path):
    (tmp_path / "in.txt").write_text("the dog\n")
    terms = tmp_path / "terms.csv"
    command = flags(model=copier, translator=True, language_pairs="en-de", threads=1)
    command += flags(glossaries=json.dumps({"terms": str(terms)}), glossary="terms")
    command += flags(source_language="en", target_language="de")
    command += flags(input="in.txt", output="out.jsonl")
    terms.write_text("en,de\ndog,Hund\n")
    assert run_main("predict", *command, cwd=tmp_path).returncode == 0
    terms.write_text("en,de\ndog,Fox\n")
    assert "another glossary" in run_main("predict", *command, "--resume", cwd=tmp_path).stderr


def test_a_quote_in_a_tsv_is_text(predict, tmp_path):
    (tmp_path / "in.tsv").write_text('text\tshop\n"hello\ta\nword\tb\n5" dog\tc\n')
    assert predict(input="in.tsv", output="out.jsonl").returncode == 0
    assert [row["input"]["shop"] for row in rows_of(tmp_path / "out.jsonl")] == ["a", "b", "c"]


def test_a_workbooks_escapes_and_parquets_views_are_read(predict, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text"])
    book.active.append(["hello_x000D_\nthere"])
    book.save(tmp_path / "in.xlsx")
    texts = pa.array(["hello\r\nthere"], pa.string_view())
    pq.write_table(pa.table({"text": texts}), tmp_path / "in.parquet")
    for name in ("in.xlsx", "in.parquet"):
        assert predict(input=name, output="out.jsonl").returncode == 0
        assert rows_of(tmp_path / "out.jsonl")[0]["input"]["text"] == "hello\r\nthere"
    assert predict(input="in.parquet", output="out.parquet").returncode == 0


def test_a_workbook_cannot_take_more_columns_than_a_sheet_has(predict, tmp_path):
    row = {"text": "hello"} | {f"c{number}": 1 for number in range(17_000)}
    (tmp_path / "in.jsonl").write_text(json.dumps(row))
    assert "16,384" in predict(input="in.jsonl", output="out.xlsx").stderr


def test_a_table_says_that_a_row_was_truncated(predict, tmp_path):
    (tmp_path / "in.txt").write_text("word " * 2000)
    predict(input="in.txt", output="out.csv", overflow="truncate")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert "truncated" in next(csv.DictReader(file))["warnings"]
