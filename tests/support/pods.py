"""The pods that KServe's controller made of the chart, which are kept in tests/deploy/pods.

Each file has a pod as it left KServe's webhook, its Service's ports, and a digest of what the chart
had rendered. `make pods` writes them again, and needs the controller.
"""

import hashlib
import json

import yaml

from support.chart import ROOT

FOLDER = ROOT / "tests" / "deploy" / "pods"
PEER = "http://127.0.0.1:9000"  # where a test puts a hub, a file server or a log sink

_PVC = {"model": {"pvc": {"claimName": "models", "path": "parser"}}}
_QUICK_STOP = {"rollout": {"preStopSeconds": 1}}
VALUES = {
    "default": {},
    "pvc": _PVC | _QUICK_STOP | {"runtime": {"enabled": True}, "state": {"size": "1Gi"}},
    "oci": {"model": {"storageUri": "oci://example.com/parser:1"}} | _QUICK_STOP,
    "download": {"model": {"storageUri": f"{PEER}/models/parser.tar.gz"}},
    "hub-token": {"model": {"storageUri": "hf://team/model", "tokenSecret": {"name": "hub"}}},
    "logger": _PVC | {"predictor": {"logger": {"mode": "all", "url": PEER}}},
    "tls": _PVC | {"tls": {"secretName": "certificate"}, "apiKeySecret": {"name": "keys"}},
    "tls-grpc": _PVC | {"tls": {"secretName": "certificate"}, "protocol": "grpc"},
}


def digest(resources):
    """Return a digest of the resources that the controller reads."""
    inputs = [resources.get(kind) for kind in ("InferenceService", "ServingRuntime")]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


def recorded(name):
    return yaml.safe_load((FOLDER / f"{name}.yaml").read_text())


def record(name, recording):
    header = "# What KServe's controller made of the chart. Written by `make pods`.\n"
    (FOLDER / f"{name}.yaml").write_text(header + yaml.safe_dump(recording))
