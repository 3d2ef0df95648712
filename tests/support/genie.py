"""A genienlp folder made from a transformers one, and ways to talk to `seqserve-genienlp`."""

import json
import shutil
import subprocess

import torch

from seqserve.front.planning.planner import Planner
from seqserve.request.schema import parse_instance, parse_request
from seqserve.settings import load_settings
from support import engines, models
from support.server import BIN

GENIENLP = str(BIN / "seqserve-genienlp")


def folder(path, base, **config):
    shutil.copytree(base, path, ignore=shutil.ignore_patterns("*.safetensors", "generation_*"))
    weights = {f"model.{name}": w for name, w in models.load(base)[0].state_dict().items()}
    torch.save({"model_state_dict": weights}, path / "best.pth")
    trained = {"model": "TransformerSeq2Seq", "pretrained_model": str(base)}
    trained |= {"add_entities_to_text": "off", "preprocess_special_tokens": True}
    (path / "config.json").write_text(json.dumps(trained | config))
    pairs = [["@com.bing", "@ bing"], ["STRING_0", "STRING 0"], ["^^tt:url", "^^ url"]]
    (path / "special-token-preprocessing.json").write_text(json.dumps(pairs))
    return path


def changed(source, path, without=(), **config):
    shutil.copytree(source, path)
    trained = json.loads((path / "config.json").read_text())
    kept = {key: value for key, value in trained.items() if key not in without}
    (path / "config.json").write_text(json.dumps(kept | config))
    return path


def facts(path, base):
    return engines.stage(path, base=str(base), checkpoint="best.pth").info


def gate(facts, body, **settings):
    """The gate of this request, as the front builds it, and its instances' fields."""
    return gate_of(Planner(load_settings(**settings), facts), body)


def gate_of(planner, body):
    request = parse_request(body, 256)
    plan = planner.plan(request)
    return plan.gate, [parse_instance(0, instance, 10**5) for instance in request.instances]


def model_text(gate, fields, mentions=()):
    return "".join(part.text for part in gate.rules.input_parts(fields, list(mentions)))


def as_lines(bodies):
    return "".join((body if isinstance(body, str) else json.dumps(body)) + "\n" for body in bodies)


def over_stdin(bodies, *flags, **options):
    command = [GENIENLP, "server", "--stdin", "--threads=1", *map(str, flags)]
    done = subprocess.run(
        command, input=as_lines(bodies), capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
