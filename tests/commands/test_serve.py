"""Starting, and refusing to start."""

import asyncio
import json
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import transformers

import seqserve
from support import models
from support.server import (
    SEQSERVE,
    ForkedServer,
    Server,
    error_of,
    eventually,
    flags,
    run,
    run_main,
    together,
)


def refusal(run=run_main, **settings):
    """Return the one line that `seqserve serve` ends with."""
    done = run("serve", *flags(**{"http_port": 0, "grpc_port": 0} | settings))
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    assert "Ready" not in done.stderr
    (line,) = [line for line in done.stderr.splitlines() if " INFO " not in line]
    assert line.startswith("seqserve")
    return line


def test_the_default_model_answers_the_printed_curl_line():
    with Server([SEQSERVE, "serve"], http_port=0, grpc_port=0) as server:
        printed = server.logged(r"curl .*")[0]
        (prediction,) = json.loads(subprocess.check_output(shlex.split(printed)))["predictions"]
        assert prediction["answer"] == "Nina Simone lebte in Paris."
        assert [one["id"] for one in prediction["entities"] if one["id"]] == [
            "nina-simone",
            "paris",
        ]
        assert server.answer("translate English to German: Thank you.") == "Danke."


def test_probes_tell_the_truth_while_loading(bart):
    with Server(model=bart, wait=False) as server:
        template = eventually(server.descendants)[0]
        template.suspend()
        assert server.http.get("/v2/health/live").status_code == 200
        for probe in ("/v2/health/ready", "/v2/models/model/ready", "/v1/models/model"):
            error_of(server.http.get(probe), 503, "not_ready")
        assert error_of(reply := server.post("hello"), 503, "not_ready")
        assert reply.headers["retry-after"]
        template.resume()
        server.logged("Ready")
        assert server.http.get("/v2/health/ready").status_code == 200


def test_two_workers_share_the_jobs_and_too_many_threads_get_a_warning(bart):
    with ForkedServer(model=bart, devices="cpu,cpu", threads=160) as server:
        assert "above the quota" in server.log
        assert [worker["state"] for worker in server.status()["workers"]] == ["ready"] * 2
        assert len(set(together(lambda _: server.answer("a", max_new_tokens=2), range(2)))) == 1


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"model": "/no/such/folder"}, "/no/such/folder is not a folder"),
        ({"max_queue": 0}, "max_queue"),
        ({"dtype": "float8"}, "dtype"),
        ({"max_beam": 3}, "--max_beam"),
        ({"annotator": "bootleg", "model": "/tmp"}, "needs annotator_model"),
        ({"prompt": "no placeholder"}, "{text}"),
    ],
)
def test_a_bad_setting(settings, said):
    assert said in refusal(**settings)


@pytest.mark.parametrize("setting", ["http_port", "grpc_port"])
def test_a_busy_port(bart, setting):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        line = refusal(run, model=bart, **{setting: busy.getsockname()[1]})
    assert "already in use" in line
    assert setting in line


def test_a_limit_above_the_position_table(bart):
    assert "1024 positions" in refusal(model=bart, max_input_tokens=1025)


def test_markers_that_the_tokenizer_cannot_spell(t5):
    settings = {"annotator": "support.annotators:Capitals", "entity_markup": "insert"}
    assert "cannot spell entity_start" in refusal(model=t5, **settings)


def test_weights_cut_in_half(bart, tmp_path):
    weights = shutil.copytree(bart, tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[: weights.stat().st_size // 2])
    assert "no usable model" in refusal(run, model=weights.parent)


def test_a_model_that_gives_only_nan_never_becomes_ready(t5, tmp_path):
    model, tokenizer = models.load(t5)
    model.decoder.block[0].layer[-1].DenseReluDense.wi_0.weight.data *= 1e6  # overflows float16
    assert "not finite" in refusal(model=models.save(tmp_path, model, tokenizer), dtype="float16")


def test_the_predictor_runs_without_a_server(bart, server):
    async def predict():
        async with seqserve.Predictor(seqserve.Settings(model=bart)) as predictor:
            reply, _ = await predictor({"instances": ["hello"]})
            return reply["predictions"][0]["answer"]

    assert asyncio.run(predict()) == server.answer("hello")


def test_a_tokenizer_with_no_rust_backend_keeps_torch_out_of_the_front(tmp_path):
    model, _ = models.load(models.t5(tmp_path / "t5", vocabulary=384))
    tokenizer = transformers.ByT5Tokenizer()
    with Server(model=models.save(tmp_path / "byt5", model, tokenizer)) as server:
        (output,) = models.generated(model, tokenizer("héllo")["input_ids"])
        assert server.answer("héllo") == tokenizer.decode(output, skip_special_tokens=True)
        assert "libtorch" not in Path(f"/proc/{server.process.pid}/maps").read_text()
