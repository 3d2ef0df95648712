"""Input files, as people save them."""

import gzip
import tracemalloc

import pytest

from seqserve.batch.columns import InputColumns
from seqserve.batch.reader import RowReader
from seqserve.contract.errors import StartError

TEXTS = [{"text": "hello, José"}, {"text": 'say "hi"'}]
CSV = 'id,text\n1,"hello, José"\n2,"say ""hi"""\n'
TSV = 'id\ttext\n1\thello, José\n2\tsay "hi"\n'
JSONL = '{"text": "hello, José"}\n\n{"Text": "say \\"hi\\""}'


def instances(folder, name, content, file_format=None, **column_names):
    """Write a file, and return each of its rows' instance or problem."""
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    columns = InputColumns(**column_names)
    rows = RowReader(columns, file_format).read(folder / name)
    return [row.problem or columns.instance(row.cells) for row in rows]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", '\ufeffhello, José\r\n\r\n  \r\nsay "hi"'),
        ("a", 'hello, José\rsay "hi"\r'),
        ("a.csv", CSV),
        ("A.CSV", "\ufeff" + CSV.replace("text", " TEXT ").replace("\n", "\r\n")),
        ("a.csv", 'Test sentences;\n;\nid;Text\n1;hello, José\n;\n2;"say ""hi"""\n'),
        # No timestamp: the bytes are in the test's id, on which xdist's workers must agree.
        ("a.csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("a.tsv", TSV),
        ("a.tsv", 'text\nhello, José\nsay "hi"\n'),
        ("excel.txt", TSV),
        ("a.jsonl", JSONL),
        ("piped", JSONL),
        ("piped", CSV),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_each_form_gives_the_same_instances(tmp_path, name, content):
    assert instances(tmp_path, name, content) == TEXTS


def test_columns_by_name_and_by_flag(tmp_path):
    table = "Context,QUESTION,Utterance\na,b,c\n"
    assert instances(tmp_path, "a.csv", table) == [{"context": "a", "question": "b"}]
    assert instances(tmp_path, "a.csv", table, text="utterance") == [{"text": "c"}]
    assert instances(tmp_path, "a", table, question="Utterance") == [
        {"context": "a", "question": "c"}
    ]
    assert instances(tmp_path, "a.csv", "text\n", file_format="text") == [{"text": "text"}]


def test_a_bad_row_costs_only_itself(tmp_path):
    content = b'id,text\n1,caf\xe9\n2,"open\n3,a,b\n4,fine\n'
    undecodable, unclosed, too_wide, fine = instances(tmp_path, "a.csv", content)
    assert "UTF-8" in undecodable
    assert "quotation" in unclosed
    assert "more cells" in too_wide
    assert fine == {"text": "fine"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "id,sentence\n1,a\n", "no header with text.*--text_column"),
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.csv", "id,text\n,\n", "has no rows"),
        ("a.txt", "", "has no rows"),
        ("a.xlsx", "PK", "as a workbook.*not a zip file"),
        ("a.txt.gz", "plain", "Not a gzipped file"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(StartError, match=cause):
        instances(tmp_path, name, content)


@pytest.mark.parametrize("name", ["a.csv", "piped"])
def test_rows_are_not_kept(tmp_path, name):
    (tmp_path / name).write_text("id,text\n" + f"1,{'a' * 500}\n" * 10_000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in RowReader(InputColumns()).read(tmp_path / name)) == 10_000
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()
