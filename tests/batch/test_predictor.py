"""BatchPredictor, by itself and in real Spark, and the runner on Arrow and Polars."""

import os
import pickle
import shutil
import subprocess
import sys
from functools import partial
from unittest import mock

import numpy as np
import pandas
import polars
import psutil
import pyarrow as pa
import pytest

import seqserve
from seqserve.batch.arrow import PREDICTION_COLUMNS
from support.server import are_gone, eventually

TEXTS = ["hello there", None, "word " * 2000, "who wrote it"]
SHORT = {"max_new_tokens": 4}


@pytest.fixture(scope="module")
def predictor(bart):
    unpickled = pickle.loads(pickle.dumps(seqserve.BatchPredictor(bart, SHORT, text_column="Body")))
    yield unpickled
    unpickled.close()


@pytest.fixture(scope="module")
def expected(predictor):
    first, last = (predictor.runner().predict(TEXTS[row], **SHORT)["answer"] for row in (0, 3))
    return [first, None, None, last]


@pytest.mark.parametrize(
    "kind",
    [pa.table, pa.record_batch, polars.DataFrame, dict, partial(pandas.DataFrame, index=[7] * 4)],
)
def test_each_kind_of_batch_comes_back_as_that_kind(predictor, expected, kind):
    batch = kind({"body": np.array(TEXTS, object).tolist(), "n": np.arange(4)})
    output = predictor(batch)
    assert type(output) is type(batch)
    table = output.to_arrow() if isinstance(output, polars.DataFrame) else pa.table(output)
    assert table.schema.names[: 2 + len(PREDICTION_COLUMNS)] == ["body", "n", *PREDICTION_COLUMNS]
    assert table["answer"].to_pylist() == expected
    assert table["error_code"].to_pylist() == [None, "invalid_request", "input_too_long", None]


def test_its_schema_is_fixed_and_a_wrong_column_is_named_before_a_load(predictor):
    table = pa.table({"body": TEXTS})
    for part in (table, table[:0], table[1:2]):
        assert predictor(part).schema == predictor.schema(table.schema)
    with pytest.raises(seqserve.PredictionError, match=r"no text.*Its columns are body"):
        seqserve.BatchPredictor("no/such-model")(table)


def test_it_plans_a_batch_once_and_not_row_by_row(predictor, monkeypatch):
    planner = predictor.runner()._service.model.planner
    monkeypatch.setattr(planner, "plan", mock.Mock(wraps=planner.plan))
    assert len(predictor(pa.table({"body": ["hello"] * 200}))) == 200
    assert 1 <= planner.plan.call_count <= 5


def test_the_runner_takes_arrow_and_polars(predictor, expected):
    texts = [TEXTS[0], TEXTS[3]]
    for container in (
        pa.array(texts),
        pa.chunked_array([texts[:1], texts[1:]]),
        pa.table({"Text": texts, "other": [1, 2]}),
        polars.DataFrame({"text": texts}),
        polars.Series(texts),
    ):
        predictions = predictor.runner().predict(container, **SHORT)
        assert [prediction["answer"] for prediction in predictions] == [expected[0], expected[3]]


def test_it_keeps_to_its_share_and_ends_with_its_host(bart):
    code = f"""import seqserve, time
limits = seqserve.BatchPredictor({str(bart)!r}).runner().status()["limits"]
print(limits["threads"], limits["max_model_memory"] >> 20, flush=True)
time.sleep(500)"""
    env = os.environ | {"OMP_NUM_THREADS": "1", "PYSPARK_EXECUTOR_MEMORY_MB": "900"}
    with subprocess.Popen([sys.executable, "-c", code], env=env, stdout=subprocess.PIPE) as host:
        printed, workers = host.stdout.readline(), psutil.Process(host.pid).children(recursive=True)
        host.kill()
    assert (printed, len(workers)) == (b"1 900\n", 2)
    eventually(lambda: are_gone(workers))


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
def test_in_spark(predictor, expected, tmp_path, monkeypatch):
    from pyspark.sql import SparkSession

    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with (
        SparkSession.builder.master("local[1]")
        .config("spark.ui.enabled", False)
        .getOrCreate() as spark
    ):
        frame = spark.createDataFrame(list(enumerate(TEXTS)), "n int, body string").repartition(2)
        rows = frame.mapInArrow(predictor, predictor.schema(frame.schema)).sort("n").collect()
    assert [row.answer for row in rows] == expected
