"""The public interface, as a set of lines of text that each state one fact.

`interface.txt` records the lines that have been released. After a release,
`python tests/released/surface.py` adds that release's lines to it.
"""

import dataclasses
import inspect
import json
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

import seqserve
from seqserve.commands import genienlp, main

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
RECORD = HERE / "interface.txt"
CHART = ROOT / "charts/seqserve"
USER_DOCS = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if page.name not in ("contributing.md", "request.md")
]
DOCUMENTED_METHODS = {
    "BatchPredictor": "__init__ close",
    "Predictor": "__init__ __call__ __aenter__ __aexit__",
    "Runner": "predict map translate translate_file status close __enter__ __exit__",
}
# A line about a key of a body, in two parts: which route's body it is, and the fact.
_BODY_LINE = re.compile(r"(takes \w+ \S+|gives \w+ \S+ \w+ \S+) (.*)")
_INDENT = "    "


def read_record():
    """Return the recorded lines, with each block of `write_record` spelt out."""
    recorded = set()
    for block in RECORD.read_text().split("\n\n"):
        rows = block.splitlines()
        heads = [row for row in rows if not row.startswith(_INDENT)]
        facts = [row.removeprefix(_INDENT) for row in rows if row.startswith(_INDENT)]
        if facts:
            recorded.update(f"{head} {fact}" for head in heads for fact in facts)
        else:
            recorded.update(heads)
    return recorded


def write_record(recorded):
    """Write the lines. Facts that hold for the same bodies are one block, under their names."""
    plain_lines, bodies_of_fact = [], defaultdict(list)
    for line in sorted(recorded):
        if match := _BODY_LINE.fullmatch(line):
            bodies_of_fact[match[2]].append(match[1])
        else:
            plain_lines.append(line)
    facts_of_bodies = defaultdict(list)
    for fact, bodies in sorted(bodies_of_fact.items()):
        facts_of_bodies[tuple(bodies)].append(_INDENT + fact)
    blocks = [[*bodies, *facts] for bodies, facts in sorted(facts_of_bodies.items())]
    RECORD.write_text("\n\n".join(map("\n".join, [plain_lines, *blocks])) + "\n")


def command_parsers():
    """Return each command's parser, by the words that run it."""
    parsers = {}

    def add(words, parser):
        parsers[words] = parser
        for name, subcommand in parser.commands.items():
            add(f"{words} {name}", subcommand)

    add("seqserve", main.build_parser())
    add("seqserve-genienlp", genienlp.build_parser())
    return parsers


def flags():
    for command, parser in command_parsers().items():
        yield from (f"flag {command} {flag}" for flag in parser.flags())


def documented_flags():
    """Yield those of `flags()` whose flag is shown on a page that also shows its command."""
    for page in USER_DOCS:
        text = page.read_text()
        shown = {"--" + name.replace("-", "_") for name in re.findall(r"--(\w[\w-]*)", text)}
        for command, parser in command_parsers().items():
            if command in text:
                yield from (f"flag {command} {flag}" for flag in parser.flags() if flag in shown)


def settings():
    """Each setting is also a flag of `serve`, a variable with this prefix, and a TOML key."""
    schema = seqserve.Settings.model_json_schema()
    yield f"variable prefix {seqserve.Settings.model_config['env_prefix']}"
    for name, field in seqserve.Settings.model_fields.items():
        yield f"setting {name} = {field.default!r}"
    yield from shapes("setting", schema, schema)


def python_names():
    yield from (f"python Mention.{field.name}" for field in dataclasses.fields(seqserve.Mention))
    yield from signature("Mention", seqserve.Mention)
    yield f"python Predictor is a {seqserve.Predictor.__base__.__name__}"
    for error in (seqserve.StartError, seqserve.PredictionError):
        yield f"python {error.__name__} is a {error.__base__.__name__}"
    yield from signature("load", seqserve.load)
    for class_name, methods in DOCUMENTED_METHODS.items():
        for name in methods.split():
            method = getattr(getattr(seqserve, class_name), name)
            yield from signature(f"{class_name}.{name}", method)


def signature(name, function):
    yield f"python {name} is {'async' if inspect.iscoroutinefunction(function) else 'plain'}"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        needed = parameter.default is parameter.empty and parameter.kind < parameter.VAR_KEYWORD
        yield f"python {name} takes {place} {parameter.name}{'' if needed else ', optional'}"


def routes(server):
    document = server.http.get("/openapi.json").json()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield f"route {route}"
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield from shapes(f"takes {route} ", content["schema"], document)
            for status, response in operation["responses"].items():
                # The errors of two routes stand for all. Of the others', only the codes count.
                is_whole = status == "200" or path in ("/generate", "/v2/models/{model_name}")
                for media_type, content in response["content"].items():
                    prefix = f"gives {route} {status} {media_type} "
                    for line in shapes(prefix, content["schema"], document):
                        if is_whole or ".code is " in line:
                            yield line


def shapes(path, schema, document):
    """Yield a line for each type and each listed value, at each key of a JSON schema."""
    if reference := schema.get("$ref"):
        schema = document
        for step in reference.split("/")[1:]:
            schema = schema[step]
    values = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    values = values or schema.get("examples", [])  # the known values of a key that takes any
    yield from (f"{path} is {value!r}" for value in values)
    kinds = schema.get("type", [])
    yield from (f"{path}: {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds))
    for alternative in (*schema.get("anyOf", ()), *schema.get("allOf", ())):
        yield from shapes(path, alternative, document)
    for name, inner in schema.get("properties", {}).items():
        if inner:
            yield from shapes(f"{path}.{name}", inner, document)
        else:  # it may be anything
            yield f"{path}.{name}"
    for key, mark in (("items", "[]"), ("contentSchema", "")):
        if schema.get(key):
            yield from shapes(path + mark, schema[key], document)


def replies(server):
    """Yield the keys that are really sent, where the OpenAPI document leaves them open."""
    yield from (f"status limits.{name}" for name in server.status()["limits"])
    for instance in ("word " * 2000, "a" * 100_001, ""):
        error = server.post(instance).json()
        yield from (f"error {error['code']} details.{key}" for key in error["details"][0])


def metrics(server):
    server.predict("hello")
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for sample in family.samples:
            if not re.match("seqserve_|request_", sample.name) or "_created" in sample.name:
                continue
            labels = ",".join(
                f"{name}={value}"
                for name, value in sorted(sample.labels.items())
                if name not in ("le", "model")
            )
            if "cancelled" not in labels:  # it appears with its first event
                yield f"metric {family.type} {sample.name}{{{labels}}}"


def chart():
    def defaults(path, value):
        if isinstance(value, dict) and value:
            for key in value:
                yield from defaults(f"{path}.{key}", value[key])
        else:
            yield f"{path} = {json.dumps(value)}"

    schema = json.loads((CHART / "values.schema.json").read_text())
    yield from shapes("chart ", schema, schema)
    yield from defaults("chart ", yaml.safe_load((CHART / "values.yaml").read_text()))


def lines(server):
    """Return every line that holds now, but for the flags."""
    in_code = {*settings(), *python_names(), *chart()}
    return in_code | {*routes(server), *replies(server), *metrics(server)}


def record_release():
    sys.path.insert(0, str(HERE.parent))
    from support import models
    from support.server import Server

    with tempfile.TemporaryDirectory() as scratch:
        bart, tagger = models.bart(Path(scratch, "bart")), models.tagger(Path(scratch, "tagger"))
        with Server(model=bart, annotator="ner", annotator_model=tagger) as server:
            write_record(read_record() | lines(server) | set(documented_flags()))


if __name__ == "__main__":
    record_release()
