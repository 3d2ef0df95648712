"""Writes the files that follow from others: the chart's schema and dashboard, and the manifests."""

import json
import subprocess
from pathlib import Path

from charts.dashboard import dashboard
from seqserve.settings import Settings

CHART = Path(__file__).parent / "seqserve"
MANIFESTS = CHART.parents[1] / "deploy"

STRING, BOOLEAN = {"type": "string"}, {"type": "boolean"}
STRINGS = {"type": "object", "additionalProperties": STRING}
QUANTITIES = {"type": "object", "additionalProperties": {"type": ["string", "number", "null"]}}
# Kubernetes' own shapes, which the API server checks.
OBJECT = {"type": "object"}
OBJECTS = {"type": "array", "items": OBJECT}


def only(**properties):
    return {"type": "object", "additionalProperties": False, "properties": properties}


def integer(minimum):
    return {"type": "integer", "minimum": minimum}


def settings_schema():
    fields = Settings.model_json_schema()["properties"]
    for field in fields.values():
        for key in ("title", "default"):
            field.pop(key, None)
    del fields["api_key"]  # it would be in the open: see apiKeySecret
    for name in ("choices", "json_schema"):  # or @file
        fields[name]["anyOf"].append(STRING)
    for name in ("devices", "language_pairs"):
        fields[name]["type"] = ["array", "string"]
    fields["preload"]["anyOf"].append(STRING)
    del fields["translator"]["type"]
    fields["translator"]["enum"] += [True, False]
    for name in ("http_port", "grpc_port"):
        fields[name]["minimum"] = 1  # a probe cannot find a port that was picked freely
    for name in (
        "max_buffered_bytes",
        "max_model_memory",
        "max_request_bytes",
        "max_worker_memory",
    ):
        size = {"type": ["integer", "string"], "minimum": 1, "pattern": r"^[\d.]+ ?[A-Za-z]*$"}
        fields[name] = {"description": fields[name]["description"]} | size
    return only(**fields)


def models_schema():
    own = settings_schema()["properties"]
    entry = only(**{name: own[name] for name in own if name not in Settings.SERVER_ONLY})
    names = {"pattern": r"^[\w.-]+$"}
    each = entry | {"type": ["string", "object"]}
    return {
        "type": ["object", "string", "null"],
        "propertyNames": names,
        "additionalProperties": each,
    }


def values_schema():
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | only(
        image=STRING | {"minLength": 1},
        imagePullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
        imagePullSecrets={"type": "array", "items": only(name=STRING)},
        name=STRING,
        model=only(
            id=STRING,
            storageUri=STRING,
            pvc=only(claimName=STRING, path=STRING),
            tokenSecret=only(name=STRING, key=STRING),
        ),
        models=models_schema(),
        cache=only(claimName=STRING),
        state=only(
            claimName=STRING,
            size=STRING,
            storageClassName=STRING,
            accessMode={"enum": ["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"]},
        ),
        settings=settings_schema(),
        args={"type": "array", "items": STRING},
        env={"type": "array", "items": only(name=STRING, value=STRING, valueFrom=OBJECT)},
        files=STRINGS,
        extraVolumes=OBJECTS,
        extraVolumeMounts=OBJECTS,
        protocol={"enum": ["rest", "grpc"]},
        mode={"enum": ["Standard", "Knative"]},
        runtime=only(enabled=BOOLEAN),
        resources=only(requests=QUANTITIES, limits=QUANTITIES),
        gpus=integer(0),
        gpusPerWorker=integer(1),
        apiKeySecret=only(name=STRING, key=STRING),
        cluster=only(
            checkKServe=BOOLEAN, modelcarUid=integer(1), knativeMaxTimeoutSeconds=integer(1)
        ),
        nodeSelector=STRINGS,
        tolerations=OBJECTS,
        affinity=OBJECT,
        serviceAccountName=STRING,
        podAnnotations=STRINGS,
        podLabels=STRINGS,
        replicas=integer(0),
        autoscaling=only(
            enabled=BOOLEAN, maxReplicas=integer(1), target=integer(1), prometheusAddress=STRING
        ),
        disruptionBudget=only(
            enabled=BOOLEAN, maxUnavailable={"type": ["integer", "string"], "pattern": r"^\d+%$"}
        ),
        startupSeconds=integer(2),
        rollout=only(
            surge={"type": ["boolean", "null"]},
            preStopSeconds=integer(0),
            canaryPercent={"type": ["integer", "null"], "minimum": 0, "maximum": 100},
        ),
        securityContext=OBJECT,
        podMonitor=only(enabled=BOOLEAN, interval=STRING, labels=STRINGS),
        alerts=only(enabled=BOOLEAN, labels=STRINGS),
        dashboard=only(enabled=BOOLEAN, labels=STRINGS, annotations=STRINGS),
        **{"global": OBJECT},  # Helm adds it when this is a subchart
    )


def manifest(name):
    values = CHART / "examples" / f"{name}.yaml"
    command = ["helm", "template", "seqserve", CHART, "--skip-tests", "--values", values]
    lines = subprocess.check_output(command, text=True).splitlines()
    about = values.read_text().splitlines()[0]
    head = [about, "# Written by `make manifests` from the chart."]
    return "\n".join(head + [line for line in lines if line and line[0] != "#"]) + "\n"


def files():
    yield CHART / "values.schema.json", json.dumps(values_schema(), indent=2) + "\n"
    yield CHART / "files/dashboard.json", json.dumps(dashboard(), indent=2) + "\n"
    for name in ("cpu", "gpu", "runtime"):
        yield MANIFESTS / f"{name}.yaml", manifest(name)


if __name__ == "__main__":
    for path, text in files():
        path.write_text(text)
