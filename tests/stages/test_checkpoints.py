"""Folders as a training run leaves them are served, or are refused with what to do."""

import shutil

import pytest

from support import models
from support.server import SEQSERVE, Server, run_main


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
    """Return the line with which `seqserve predict` fails."""
    result = run_main("predict", "hello", *arguments, **options)
    _loading, line = result.stderr.splitlines()
    assert result.returncode == 1
    return line


def test_a_checkpoint_with_no_tokenizer(base, checkpoint):
    assert "Set tokenizer" in refusal("--model", checkpoint)
    model, tokenizer = models.load(base)
    (ids,) = models.generated(model, tokenizer("hello there").input_ids)
    command = [SEQSERVE, "serve", checkpoint, "--http-port", 0, "--enable-grpc=false"]
    with Server(command, tokenizer=base) as server:
        (prediction,) = server.predict("hello there", details=True)
        status = server.status()
        assert "float32; max_new_tokens 16" in server.log
    assert [token["id"] for token in prediction["tokens"]] == ids
    assert (status["source"], status["dtype"]) == (str(checkpoint), "float32")
    assert status["defaults"]["max_new_tokens"] == 16


def test_a_runs_folder_lists_its_checkpoints(tmp_path):
    for name in ("checkpoint-1000", "checkpoint-500", "runs"):
        (tmp_path / name).mkdir()
    assert "checkpoint-500, checkpoint-1000." in refusal("--model", tmp_path)
