"""A model is downloaded by its hub id, from a mock hub on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import torch
import transformers

from support import hub, models
from support.server import Server, flags, run, run_main

FETCH = "import sys; from seqserve.stages.download import fetch; print(fetch(sys.argv[1], {}))"


def fetch(name, env, arguments=""):
    """Call `fetch` in a new process, since huggingface_hub reads its variables at import."""
    command = [sys.executable, "-c", FETCH.format(arguments), name]
    return subprocess.check_output(command, env=os.environ | env, text=True).strip()


def refusal(name, env):
    """Return the line with which `seqserve serve` fails."""
    settings = flags(model=name, http_port=0, enable_grpc=False, start_timeout=1)
    result = run_main("serve", *settings, env=os.environ | env)
    assert result.returncode == 1
    (line,) = [line for line in result.stderr.splitlines() if " INFO " not in line]
    return line


def prophetnet(folder):
    """Save a tiny ProphetNet, whose vocabulary is only in the file `prophetnet.tokenizer`."""
    words = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", "[X_SEP]", *models.WORDS]
    sizes = {}
    for side in ("encoder", "decoder"):
        sizes[f"num_{side}_layers"] = 1
        sizes[f"num_{side}_attention_heads"] = 2
        sizes[f"{side}_ffn_dim"] = 16
    config = transformers.ProphetNetConfig(
        vocab_size=len(words), hidden_size=16, init_std=0.5, decoder_start_token_id=2, **sizes
    )
    torch.manual_seed(0)
    transformers.ProphetNetForConditionalGeneration(config).save_pretrained(folder)
    (folder / "prophetnet.tokenizer").write_text("\n".join(words) + "\n")
    return folder


def test_a_revision_is_served_and_prophetnet_gets_its_vocabulary(bart, tmp_path):
    model, tokenizer = models.load(prophetnet(tmp_path / "v2"))
    (output,) = models.generated(model, tokenizer("hello there")["input_ids"], max_new_tokens=6)
    with (
        hub.serving(tmp_path, main=bart, v2=tmp_path / "v2") as env,
        Server(model=f"{hub.NAME}@v2", env=env) as server,
    ):
        answer = server.answer("hello there", max_new_tokens=6)
    assert answer == tokenizer.decode(output, skip_special_tokens=True) != ""


def test_a_revision_that_the_hub_lacks(bart, tmp_path):
    with hub.serving(tmp_path, main=bart) as env:
        assert "the hub has no such revision" in refusal(f"{hub.NAME}@v9", env)


def test_with_a_hub_that_hangs_only_a_whole_earlier_download_serves(bart, tmp_path):
    with (
        hub.serving(tmp_path, main=bart) as working,
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        hanging = hub.environment(silent.getsockname()[1], tmp_path)
        assert "timed out" in refusal(hub.NAME, hanging)
        fetch(hub.NAME, working, "weights=False")
        assert f"the cached {hub.NAME} has no weights" in refusal(hub.NAME, hanging)
        assert fetch(hub.NAME, working) == fetch(hub.NAME, hanging, "patience=0.2")


def test_a_busy_hub_is_asked_again_and_a_failed_update_leaves_the_old_model(bart, t5, tmp_path):
    with hub.Hub({hub.NAME: {"main": bart}}) as busy:
        env, refusals = hub.environment(busy.server_port, tmp_path), [429]
        busy.intercept = lambda method, path: refusals.pop() if refusals else None
        first = fetch(hub.NAME, env)

        busy.repositories[hub.NAME]["main"] = t5
        busy.intercept = lambda method, path: 403 if path.endswith(".safetensors") else None
        assert fetch(hub.NAME, env) == first


def test_a_push_during_a_download_mixes_no_commits(bart, t5, tmp_path):
    with hub.Hub({hub.NAME: {"main": bart}}) as changing:

        def push(method, path):
            if "/resolve/" in path:
                changing.repositories[hub.NAME]["main"] = t5

        changing.intercept = push
        folder = Path(fetch(hub.NAME, hub.environment(changing.server_port, tmp_path)))
    for name in ("config.json", "model.safetensors"):
        assert (folder / name).read_bytes() == (bart / name).read_bytes()


def test_a_model_that_began_to_load_gives_way_to_the_hubs_newer_one(bart, copier, tmp_path):
    def answer():
        settings = flags(model=hub.NAME, threads=1)
        return run("predict", *settings, "hello", env=os.environ | env).stdout.strip()

    with hub.Hub({hub.NAME: {"main": bart}}) as changing:
        env = hub.environment(changing.server_port, tmp_path)
        assert answer() != "hello"
        changing.repositories[hub.NAME]["main"] = copier
        assert answer() == "hello"
