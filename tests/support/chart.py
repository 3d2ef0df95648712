"""Renders the chart, and stands in for what KServe's controller makes of the result."""

import json
import re
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "seqserve"
POD_FIELDS = (
    "automountServiceAccountToken",
    "enableServiceLinks",
    "securityContext",
    "nodeSelector",
    "tolerations",
    "terminationGracePeriodSeconds",
)


def call(*command, stdin=None, env=None):
    done = subprocess.run(
        list(map(str, command)), input=stdin, env=env, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def by_kind(text):
    return {found["kind"]: found for found in yaml.safe_load_all(text) if found}


def render(**values):
    options = ["--namespace", "voice", "--values", "-"]
    return by_kind(call("helm", "template", "parser", CHART, *options, stdin=json.dumps(values)))


def pod(resources):
    service = resources["InferenceService"]
    name, predictor = service["metadata"]["name"], service["spec"]["predictor"]
    holder = resources["ServingRuntime"]["spec"] if "model" in predictor else predictor
    (container,) = json.loads(json.dumps(holder["containers"]).replace("{{.Name}}", name))
    model = predictor.get("model", {})
    variables = [
        *container["env"],
        *json.loads(json.dumps(model.get("env", [])).replace("{{`{{`}}", "{{")),
    ]
    variables.append({"name": "INFERENCE_SERVICE_NAME", "value": name})
    container["env"] = list({variable["name"]: variable for variable in variables}.values())
    container["args"] = [*container.get("args", []), *model.get("args", [])]
    spec = {key: predictor[key] for key in POD_FIELDS if key in predictor}
    spec |= {"containers": [container], "volumes": holder["volumes"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def check_as_the_webhook(service):
    """The rules of KServe's pkg/apis/serving/v1beta1/inference_service_validation.go."""
    notes, predictor = service["metadata"]["annotations"], service["spec"]["predictor"]
    scaler = notes.get("serving.kserve.io/autoscalerClass")
    assert re.fullmatch("[a-z]([-a-z0-9]*[a-z0-9])?", service["metadata"]["name"])
    assert scaler in (None, "hpa", "keda", "external", "none")
    assert 0 <= predictor["minReplicas"] <= predictor["maxReplicas"]
    assert ("model" in predictor) != ("containers" in predictor)
    assert "name" not in predictor.get("model", {})
    for holder in predictor.get("containers") or [predictor["model"]]:
        assert "PYTHONPATH" not in [variable["name"] for variable in holder["env"]]
    if notes["serving.kserve.io/deploymentMode"] != "Standard":
        assert "deploymentStrategy" not in predictor
        assert predictor.get("scaleMetric", "concurrency") in ("concurrency", "rps")
    elif scaler == "keda":
        assert "scaleMetric" not in predictor
        for metric in predictor["autoScaling"]["metrics"]:
            target = metric["external"]["target"]
            assert metric["external"]["metric"]["query"]
            assert "value" in target
            assert target["type"] != "AverageValue" or "averageValue" in target
