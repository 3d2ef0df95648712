"""Writes the files that follow from others: the chart's schema and dashboard, and the manifests.

`make manifests` runs it. The schema's settings come from their declarations, and each manifest in
`deploy/` is the chart rendered with one of its examples.
"""

import json
import subprocess
from pathlib import Path
from typing import get_args

from pydantic import ByteSize

from charts.dashboard import dashboard
from seqserve.settings import Settings
from seqserve.settings.server import MODEL_NAME_PATTERN

CHART = Path(__file__).parent / "seqserve"
MANIFESTS = CHART.parents[1] / "deploy"

STRING, BOOLEAN = {"type": "string"}, {"type": "boolean"}
STRINGS = {"type": "object", "additionalProperties": STRING}
QUANTITIES = {"type": "object", "additionalProperties": {"type": ["string", "number", "null"]}}
SIZE = {"type": ["integer", "string"], "minimum": 1, "pattern": r"^[\d.]+ ?[A-Za-z]*$"}
# Kubernetes' own shapes, which the API server checks.
OBJECT = {"type": "object"}
OBJECTS = {"type": "array", "items": OBJECT}


def closed_object(**properties):
    """Return the schema of an object that may have these keys and no others."""
    return {"type": "object", "additionalProperties": False, "properties": properties}


def integer(minimum):
    return {"type": "integer", "minimum": minimum}


def settings_schema():
    """Return the schema of `settings`: pydantic's, with the other forms that validators accept."""
    schemas = Settings.model_json_schema()["properties"]
    for name, field in Settings.model_fields.items():
        schemas[name].pop("title", None)
        schemas[name].pop("default", None)
        if ByteSize in (field.annotation, *get_args(field.annotation)):
            schemas[name] = {"description": field.description} | SIZE
    del schemas["api_key"], schemas["former_api_key"]  # they would be in the open
    for name in ("tls_certificate", "tls_key"):  # the probes must follow: see tls
        del schemas[name]
    for name in ("choices", "json_schema", "preload"):  # as @file, or as text with commas
        schemas[name]["anyOf"].append(STRING)
    for name in ("devices", "language_pairs"):  # as text with commas
        schemas[name]["type"] = ["array", "string"]
    del schemas["translator"]["type"]
    schemas["translator"]["enum"] += [True, False]  # YAML reads the words as booleans
    for name in ("http_port", "grpc_port"):
        schemas[name]["minimum"] = 1  # a probe cannot find a port that was picked freely
    return closed_object(**schemas)


def models_schema():
    """Return the schema of `models`, whose entries are a hub id or one model's settings."""
    schemas = settings_schema()["properties"]
    per_model = {name: schemas[name] for name in schemas if name not in Settings.SERVER_ONLY}
    return {
        "type": ["object", "string", "null"],
        "propertyNames": {"pattern": MODEL_NAME_PATTERN},
        "additionalProperties": closed_object(**per_model) | {"type": ["string", "object"]},
    }


def values_schema():
    """Return the schema that Helm checks the chart's values against."""
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | closed_object(
        image=STRING | {"minLength": 1},
        imagePullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
        imagePullSecrets={"type": "array", "items": closed_object(name=STRING)},
        name=STRING,
        model=closed_object(
            id=STRING,
            storageUri=STRING,
            pvc=closed_object(claimName=STRING, path=STRING),
            tokenSecret=closed_object(name=STRING, key=STRING),
        ),
        models=models_schema(),
        cache=closed_object(claimName=STRING),
        state=closed_object(
            claimName=STRING,
            size=STRING,
            storageClassName=STRING,
            accessMode={"enum": ["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"]},
        ),
        settings=settings_schema(),
        args={"type": "array", "items": STRING},
        env={"type": "array", "items": closed_object(name=STRING, value=STRING, valueFrom=OBJECT)},
        files=STRINGS,
        extraVolumes=OBJECTS,
        extraVolumeMounts=OBJECTS,
        predictor=OBJECT,
        container=OBJECT,
        transformer=OBJECT,
        explainer=OBJECT,
        annotations={"type": "object", "additionalProperties": {"type": ["string", "null"]}},
        labels=STRINGS,
        commonLabels=STRINGS,
        tls=closed_object(secretName=STRING),
        networkPolicy=closed_object(
            enabled=BOOLEAN, egress=OBJECTS | {"type": ["array", "null"]}, **{"from": OBJECTS}
        ),
        protocol={"enum": ["rest", "grpc"]},
        mode={"enum": ["Standard", "Knative"]},
        runtime=closed_object(enabled=BOOLEAN),
        resources=closed_object(requests=QUANTITIES, limits=QUANTITIES),
        gpus=integer(0),
        gpusPerWorker=integer(1),
        apiKeySecret=closed_object(name=STRING, key=STRING),
        cluster=closed_object(
            checkKServe=BOOLEAN,
            modelcarUid=integer(1),
            knativeNamespace=STRING,
            knativeMaxTimeoutSeconds=integer(1),
        ),
        nodeSelector=STRINGS,
        tolerations=OBJECTS,
        affinity=OBJECT,
        serviceAccountName=STRING,
        podAnnotations=STRINGS,
        podLabels=STRINGS,
        replicas=integer(0),
        autoscaling=closed_object(
            enabled=BOOLEAN,
            maxReplicas=integer(1),
            target=integer(1),
            prometheusAddress=STRING,
            authentication=closed_object(name=STRING, modes=STRING),
        ),
        disruptionBudget=closed_object(
            enabled=BOOLEAN, maxUnavailable={"type": ["integer", "string"], "pattern": r"^\d+%$"}
        ),
        startupSeconds=integer(2),
        rollout=closed_object(
            surge={"type": ["boolean", "null"]},
            preStopSeconds=integer(0),
            canaryPercent={"type": ["integer", "null"], "minimum": 0, "maximum": 100},
        ),
        securityContext=OBJECT,
        podMonitor=closed_object(enabled=BOOLEAN, interval=STRING, labels=STRINGS),
        alerts=closed_object(
            enabled=BOOLEAN,
            labels=STRINGS,
            restarts=integer(0),
            errorRatio={"type": "number", "minimum": 0, "maximum": 1},
            latencySeconds={"type": "number", "minimum": 0},
        ),
        dashboard=closed_object(enabled=BOOLEAN, labels=STRINGS, annotations=STRINGS),
        **{"global": OBJECT},  # Helm adds it when this is a subchart
    )


def manifest(example):
    """Return the chart as rendered with one of its examples, without Helm's comments."""
    values = CHART / "examples" / f"{example}.yaml"
    command = ["helm", "template", "seqserve", CHART, "--skip-tests", "--values", values]
    rendered = subprocess.check_output(command, text=True).splitlines()
    title_comment = values.read_text().splitlines()[0]
    header = [title_comment, "# Written by `make manifests` from the chart."]
    body = [line for line in rendered if line and not line.startswith("#")]
    return "\n".join(header + body) + "\n"


def files():
    """Yield each generated file's path and text. The schema is first, since Helm reads it."""
    yield CHART / "values.schema.json", json.dumps(values_schema(), indent=2) + "\n"
    yield CHART / "files/dashboard.json", json.dumps(dashboard(), indent=2) + "\n"
    for example in ("cpu", "gpu", "runtime"):
        yield MANIFESTS / f"{example}.yaml", manifest(example)


if __name__ == "__main__":
    for path, text in files():
        path.write_text(text)
