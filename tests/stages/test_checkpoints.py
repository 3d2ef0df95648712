"""Folders as a training run leaves them."""

import json
import shutil

import pytest

from support import hub, models
from support.server import SEQSERVE, Server, run

GPT2 = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}


@pytest.fixture(params=["bart", "t5"])
def base(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def checkpoint(base, tmp_path):
    folder = tmp_path / "run/checkpoint-500"
    shutil.copytree(base, folder, ignore=shutil.ignore_patterns("tokenizer*"))
    for name in ("optimizer.pt", "rng_state.pth", "scheduler.pt", "training_args.bin"):
        (folder / name).write_bytes(b"never read")
    return folder


def refusal(*arguments, **options):
    done = run("predict", "hello", *arguments, **options)
    _loading, line = done.stderr.splitlines()
    assert done.returncode == 1
    return line


def test_a_checkpoint_with_no_tokenizer(base, checkpoint):
    assert "Set tokenizer" in refusal("--model", checkpoint)
    model, tokenizer = models.load(base)
    (ids,) = models.generated(model, tokenizer("hello there").input_ids)
    command = [SEQSERVE, "serve", checkpoint, "--http-port", 0, "--enable-grpc=false"]
    with Server(command, tokenizer=base) as server:
        (found,) = server.predict("hello there", details=True)
        status = server.status()
        assert "float32; max_new_tokens 16" in server.log
    assert [token["id"] for token in found["tokens"]] == ids
    assert (status["source"], status["dtype"]) == (str(checkpoint), "float32")
    assert status["defaults"]["max_new_tokens"] == 16


def test_a_runs_folder_lists_its_checkpoints(tmp_path):
    for name in ("checkpoint-1000", "checkpoint-500", "runs"):
        (tmp_path / name).mkdir()
    assert "checkpoint-500, checkpoint-1000." in refusal("--model", tmp_path)


def test_a_decoder_only_model_is_refused_before_its_weights_are_fetched(tmp_path, monkeypatch):
    (folder := tmp_path / "gpt2").mkdir()
    (folder / "config.json").write_text(json.dumps(GPT2))
    (folder / "model.safetensors").write_bytes(b"weights")
    assert "decoder-only models are not served" in refusal("--model", folder)
    with hub.serving(tmp_path / "home", main=folder) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        assert "decoder-only models are not served" in refusal("--model", hub.NAME)
    assert not list((tmp_path / "home").rglob("*.safetensors"))
