"""Renders the chart, and stands in for what KServe's controller makes of the result."""

import json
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
    variables = [*container["env"], *model.get("env", [])]
    variables.append({"name": "INFERENCE_SERVICE_NAME", "value": name})
    container["env"] = list({variable["name"]: variable for variable in variables}.values())
    container["args"] = [*container.get("args", []), *model.get("args", [])]
    spec = {key: predictor[key] for key in POD_FIELDS if key in predictor}
    spec |= {"containers": [container], "volumes": holder["volumes"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
