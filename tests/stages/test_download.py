"""A model is downloaded by its hub id, from a mock hub on loopback."""

import os
import socket
import subprocess
import sys

import torch
import transformers

from support import hub, models
from support.server import Server, flags, run_main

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
