"""The public interface as lines of text, read from outside as a user's program would see it.

After a release, `python tests/released/surface.py` adds that release's lines to `interface.txt`.
"""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

HERE = Path(__file__).parent
RECORD = HERE / "interface.txt"
CHART = HERE.parents[1] / "charts/seqserve"
DOCUMENTED = {
    "Predictor": "__init__ __call__ __aenter__ __aexit__",
    "Runner": "predict map status close __enter__ __exit__",
}
COMMANDS = [
    "seqserve",
    "seqserve serve",
    "seqserve predict",
    "seqserve evaluate",
    "seqserve calibrate",
    "seqserve drill",
    "seqserve catalog build",
    "seqserve-genienlp kfserver",
    "seqserve-genienlp server",
]


def flags():
    for command in COMMANDS:
        program, *words = command.split()
        text = subprocess.check_output([Path(sys.executable).with_name(program), *words, "--help"])
        for line in re.findall(r"^  (-.*?)(?:  |$)", text.decode(), re.MULTILINE):
            yield from (f"flag {command} {flag}" for flag in re.findall(r"--\w+", line))


def settings():
    """Each is a TOML key and a variable too."""
    from seqserve import Settings

    schema = Settings.model_json_schema()
    for name, field in Settings.model_fields.items():
        yield f"variable {Settings.model_config['env_prefix']}{name.upper()}"
        yield f"setting {name} = {field.default!r}"
    yield from shapes("setting", schema, schema)


def python_names():
    import seqserve

    yield from (f"python Mention.{field.name}" for field in dataclasses.fields(seqserve.Mention))
    yield from signature("Mention", seqserve.Mention)
    yield f"python Predictor is a {seqserve.Predictor.__base__.__name__}"
    for error in (seqserve.StartError, seqserve.PredictionError):
        yield f"python {error.__name__} is a {error.__base__.__name__}"
    yield from signature("load", seqserve.load)
    for kind, names in DOCUMENTED.items():
        for name in names.split():
            yield from signature(f"{kind}.{name}", getattr(getattr(seqserve, kind), name))


def signature(name, function):
    yield f"python {name} is {'async' if inspect.iscoroutinefunction(function) else 'plain'}"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        needed = parameter.default is parameter.empty and parameter.kind < parameter.VAR_KEYWORD
        yield f"python {name} takes {place} {parameter.name}{'' if needed else ', optional'}"


def routes(server):
    document = server.http.get("/openapi.json").json()
    for path, item in document["paths"].items():
        for method, operation in item.items():
            route = f"{method.upper()} {path}"
            yield f"route {route}"
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield from shapes(f"takes {route} ", content["schema"], document)
            for status, response in operation["responses"].items():
                for kind, content in response["content"].items():
                    found = shapes(f"gives {route} {status} {kind} ", content["schema"], document)
                    is_told = status == "200" or path in ("/generate", "/v2/models/{model_name}")
                    yield from (line for line in found if is_told or ".code is " in line)


def shapes(path, schema, document):
    """A line for each type and each listed value, at each key."""
    if reference := schema.get("$ref"):
        schema = document
        for step in reference.split("/")[1:]:
            schema = schema[step]
    values = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    yield from (f"{path} is {value!r}" for value in values)
    kinds = schema.get("type", [])
    yield from (f"{path}: {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds))
    for other in (*schema.get("anyOf", ()), *schema.get("allOf", ())):
        yield from shapes(path, other, document)
    for name, inner in schema.get("properties", {}).items():
        yield from shapes(f"{path}.{name}", inner, document) if inner else [f"{path}.{name}"]
    for key, mark in (("items", "[]"), ("contentSchema", "")):
        if schema.get(key):
            yield from shapes(path + mark, schema[key], document)


def replies(server):
    """The keys that are really sent, where the document leaves them open."""
    status = server.status()
    yield from (f"status limits.{name}" for name in status["limits"])
    for instance in ("word " * 2000, "a" * 100_001, ""):
        error = server.post(instance).json()
        yield from (f"error {error['code']} details.{key}" for key in error["details"][0])


def metrics(server):
    server.predict("hello")
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for sample in family.samples:
            if re.match("seqserve_|request_", sample.name) and "_created" not in sample.name:
                own = sorted(
                    pair for pair in sample.labels.items() if pair[0] not in ("le", "model")
                )
                labels = ",".join(map("=".join, own))
                if "cancelled" not in labels:  # it appears with its first event
                    yield f"metric {family.type} {sample.name}{{{labels}}}"


def chart():
    def defaults(path, value):
        if isinstance(value, dict) and value:
            return [line for key in value for line in defaults(f"{path}.{key}", value[key])]
        return [f"{path} = {json.dumps(value)}"]

    schema = json.loads((CHART / "values.schema.json").read_text())
    yield from shapes("chart ", schema, schema)
    yield from defaults("chart ", yaml.safe_load((CHART / "values.yaml").read_text()))


def lines(server):
    parts = flags(), settings(), python_names(), chart()
    parts += routes(server), replies(server), metrics(server)
    return {line for part in parts for line in part}


if __name__ == "__main__":
    import tempfile

    sys.path.insert(0, str(HERE.parent))
    from support import models
    from support.server import Server

    with tempfile.TemporaryDirectory() as scratch:
        bart, tagger = models.bart(Path(scratch, "bart")), models.tagger(Path(scratch, "tagger"))
        with Server(model=bart, annotator="ner", annotator_model=tagger) as running:
            found = lines(running) | set(RECORD.read_text().splitlines())
    RECORD.write_text("".join(f"{line}\n" for line in sorted(found)))
