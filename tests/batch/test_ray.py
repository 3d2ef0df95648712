"""`predict --ray` and BatchPredictor, on a real Ray cluster of two nodes on loopback."""

import contextlib
import json
import shlex
import subprocess
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
import yaml
from ray.cluster_utils import Cluster

import seqserve
from support.server import SEQSERVE, are_gone, eventually, flags, run, run_main

ROWS = 3000
NODE = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback, on any system
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        cluster = Cluster(True, head_node_args=NODE | {"include_dashboard": False})
        yield cluster
        cluster.shutdown()


def count_parts(folder):
    return len(list(folder.glob("part-*")))


def actors(node):
    """Return a list for each actor that has loaded its model: its process, and then its workers."""
    families = []
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    for process in raylet.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            workers = process.children(recursive=True)
            if workers and "PartActor" in process.cmdline()[0]:
                families.append([process, *workers])
    return families


def test_every_row_once_after_a_killed_actor_node_and_driver(cluster, bart, tmp_path):
    # Equal texts would run once, and the job could end before anything is killed.
    texts = [f"hello {n}" if n != 5 else None for n in range(ROWS)]
    (tmp_path / "in").mkdir()
    for name, rows in (("a", range(1000)), ("b", range(1000, ROWS))):
        table = pa.table({"n": rows, "text": [texts[n] for n in rows]})
        pq.write_table(table, tmp_path / f"in/{name}.parquet", row_group_size=700)
    output, second_node = tmp_path / "out", cluster.add_node(**NODE)
    settings = flags(model=bart, max_new_tokens=24, ray=cluster.address, input=tmp_path / "in")
    command = ["predict", *settings, f"--output=file://{output}"]

    def wait_for_more(driver):
        least = count_parts(output) + 3
        eventually(lambda: count_parts(output) >= least or driver.poll() is not None)
        assert driver.poll() is None

    with subprocess.Popen([SEQSERVE, *command]) as driver:
        try:
            wait_for_more(driver)
            (actor, *workers), *_ = eventually(lambda: actors(cluster.head_node))
            actor.kill()
            eventually(lambda: are_gone(workers))
            wait_for_more(driver)
            cluster.remove_node(second_node, allow_graceful=False)
            wait_for_more(driver)
        finally:
            driver.kill()
    assert "Add --resume" in run_main(*command).stderr
    assert "another set of parameters" in run_main(*command, "--resume", "--num_beams=2").stderr
    done = run(*command, "--resume")
    assert f"{ROWS - 1} answered, 1 failed" in done.stderr
    assert done.returncode == 1
    allowed = run(*command, "--resume", "--allow_failed_rows")
    assert (allowed.returncode, "1 failed" in allowed.stderr) == (0, True)

    table = pq.read_table(output).sort_by("n")
    assert table["n"].to_pylist() == list(range(ROWS))
    assert table["source_row"].to_pylist() == [*range(1, 1001), *range(1, ROWS - 999)]
    with seqserve.load(bart, threads=1, max_new_tokens=24) as runner:
        sent = [text for text in texts if text]
        answers = {
            text: row["answer"] for text, row in zip(sent, runner.predict(sent), strict=True)
        }
    assert table["answer"].to_pylist() == [answers.get(text) for text in texts]
    assert (output / "_SUCCESS").exists()


def test_in_ray_datas_map_batches(cluster, bart):
    def read_limits(_):
        limits = seqserve.BatchPredictor(bart).runner().status()["limits"]
        return limits["threads"], limits["max_model_memory"]

    with ray.init(cluster.address, log_to_driver=False):
        rows = ray.data.from_items([{"text": "hello"}, {"text": ""}], override_num_blocks=1)
        predictor = seqserve.BatchPredictor(bart, {"max_new_tokens": 2})
        for kind in ("pyarrow", "numpy"):
            results = rows.map_batches(predictor, batch_format=kind).take_all()
            assert [row["error_code"] for row in results] == [None, "invalid_request"]
        as_task = ray.remote(
            num_cpus=1, memory=800 << 20, max_calls=1, runtime_env={"env_vars": {"A": "1"}}
        )
        assert ray.get(as_task(read_limits).remote(0)) == (1, 800 << 20)


def test_with_a_gpu_the_class_loads_once_an_actor(cluster, bart):
    class WithProcess(seqserve.BatchPredictor):
        def __call__(self, batch):
            return super().__call__(batch) | {"pid": [self.runner().status()["workers"][0]["pid"]]}

    node = cluster.add_node(**NODE, num_gpus=1)  # Ray only counts them
    try:
        with ray.init(cluster.address, log_to_driver=False):
            rows = ray.data.from_items([{"text": "hello"}] * 4, override_num_blocks=4)
            options = {"fn_constructor_args": [bart], "fn_constructor_kwargs": {"devices": "cpu"}}
            results = rows.map_batches(WithProcess, num_gpus=1, batch_size=1, **options).take_all()
    finally:
        cluster.remove_node(node)
    assert [row["error_code"] for row in results] == [None] * 4
    assert len({row["pid"] for row in results}) == 1


def test_on_this_machine_from_a_sheet(tmp_path):
    (tmp_path / "in.csv").write_text(
        "Export\r\nID;Text\r\n1;Paris and Lisbon\r\n2;a;b\r\n3;none\r\n"
    )
    (tmp_path / "names.csv").write_text("id,title\np,Paris\nl,Lisbon\n")
    settings = flags(
        generator="none", annotator="catalog", catalog="names.csv", input="in.csv", output="out"
    )
    assert run("predict", "--ray=local", "--entity_rows", *settings, cwd=tmp_path).returncode == 1
    table = pq.read_table(tmp_path / "out", columns=["ID", "entity_id", "source_row", "error_code"])
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        ("1", "p", 3, None),
        ("1", "l", 3, None),
        (None, None, 4, "invalid_request"),
        ("3", None, 5, None),
    ]
    assert json.loads((tmp_path / "out/_seqserve.json").read_text())["version"] == 1


def test_json_lines_whose_first_row_has_no_text(cluster, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"id": 1}\n{"id": 2, "text": "Paris"}\n')
    (tmp_path / "names.csv").write_text("id,title\np,Paris\n")
    settings = flags(generator="none", annotator="catalog", catalog=tmp_path / "names.csv")
    files = flags(input=tmp_path / "in.jsonl", output=tmp_path / "out")
    assert run("predict", f"--ray={cluster.address}", *settings, *files).returncode == 1
    first, second = pq.read_table(tmp_path / "out").to_pylist()
    assert (first["error_code"], second["entities"][0]["id"]) == ("invalid_request", "p")


def test_the_rayjobs_command_is_one_that_we_take(tmp_path):
    job = yaml.safe_load((Path(__file__).parents[2] / "deploy/rayjob.yaml").read_text())
    _, *arguments = shlex.split(job["spec"]["entrypoint"].replace("s3://", f"file://{tmp_path}/"))
    assert "has no files of rows" in run_main(*arguments).stderr
