"""The manifests and the chart, judged by KServe's real controller and its webhooks."""

import json
import os

import pytest
import yaml

from support import pods
from support.chart import CHART, ROOT, render
from support.cluster import api_server, configure_kserve, kserve_controller
from support.network import loopback_only
from support.server import eventually

EXAMPLES = {
    file.stem: yaml.safe_load(file.read_text()) for file in sorted(CHART.glob("examples/*"))
}
# With no controller manager, nothing collects what a deleted service owned.
OWNED = "deployments,services,ingresses,services.serving.knative.dev,scaledobjects,pvc"
OTHER_IMAGE = {"containers": [{"name": "kserve-container", "image": "other:1"}]}


@pytest.fixture(scope="module")
def controlled(tmp_path_factory):
    program = os.environ.get("KSERVE_CONTROLLER")
    if not program:
        pytest.skip("KSERVE_CONTROLLER should name KServe's controller, its program `manager`")
    with (
        loopback_only(),
        api_server(tmp_path_factory.mktemp("cluster")) as cluster,
        kserve_controller(cluster, program),
    ):
        yield cluster


@pytest.fixture
def cluster(controlled):
    yield controlled
    events = json.loads(controlled("kubectl", "get", "events", "-o", "json"))["items"]
    controlled("helm", "uninstall", "parser", "--ignore-not-found", "--wait")
    controlled("kubectl", "delete", "inferenceservices,servingruntimes,secrets", "--all")
    controlled("kubectl", "delete", f"{OWNED},events", "--all", "--wait=false")
    controlled.works(
        "kubectl", "patch", "pvc/parser-state", "-p", '{"metadata":{"finalizers":null}}'
    )
    warnings = [event["message"] for event in events if event["type"] == "Warning"]
    # The controller tries again after a race with its own cache, or with Helm.
    races = ("has been modified", "already exists", "not found", "No ServingRuntimes")
    assert [text for text in warnings if not any(race in text for race in races)] == []


def install(cluster, values, verb="install"):
    return cluster("helm", verb, "parser", CHART, "-f", "-", stdin=json.dumps(values))


def made(cluster, kind, name="parser-predictor"):
    return eventually(lambda: cluster.get(kind, name), f"the {kind} {name}")


def admitted_pod(cluster, name="parser-predictor"):
    """Return the Deployment's pod, as the API server and KServe's webhook would take it."""
    template = made(cluster, "deployment", name)["spec"]["template"]
    metadata = template["metadata"] | {"name": f"{name}-0"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    command = ["kubectl", "create", "--dry-run=server", "-o", "json", "-f", "-"]
    return json.loads(cluster(*command, stdin=json.dumps(pod)))


def becomes_ready(cluster, name="parser"):
    """Say that the service's Deployments are available, as a cluster would, and wait for KServe."""
    conditions = [
        {"type": kind, "status": "True", "reason": "NewReplicaSetAvailable"}
        for kind in ("Available", "Progressing")
    ]
    counts = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas", "updatedReplicas"), 1)
    patch = json.dumps({"status": counts | {"conditions": conditions}})
    for deployment in cluster("kubectl", "get", "deployments", "-o", "name").split():
        cluster("kubectl", "patch", deployment, "--subresource=status", "--type=merge", "-p", patch)
    cluster("kubectl", "wait", "--for=condition=Ready", f"inferenceservice/{name}", "--timeout=60s")


def variables(container):
    return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in container["env"]}


@pytest.mark.parametrize("name", ["cpu", "gpu", "runtime"])
def test_kubectl_apply(cluster, name):
    cluster("kubectl", "apply", "-f", ROOT / "deploy" / f"{name}.yaml")
    (container,) = admitted_pod(cluster, "seqserve-predictor")["spec"]["containers"]
    assert variables(container)["SEQSERVE_MODEL_NAME"] == "seqserve"
    assert ("nvidia.com/gpu" in container["resources"]["limits"]) == (name == "gpu")
    becomes_ready(cluster, "seqserve")


@pytest.mark.parametrize("mode", ["Standard", "Knative"])
@pytest.mark.parametrize("example", EXAMPLES)
def test_install_upgrade_roll_back_and_uninstall(cluster, example, mode):
    kind = "deployment" if mode == "Standard" else "services.serving.knative.dev"

    def max_queue():
        (container,) = made(cluster, kind)["spec"]["template"]["spec"]["containers"]
        return variables(container).get("SEQSERVE_MAX_QUEUE")

    extras = {name: {"enabled": True} for name in ("podMonitor", "alerts", "networkPolicy")}
    install(cluster, EXAMPLES[example] | extras | {"mode": mode})
    assert max_queue() is None
    if mode == "Standard":
        labels = admitted_pod(cluster)["metadata"]["labels"]
        policy = cluster.get("networkpolicy", "parser")["spec"]
        assert policy["podSelector"]["matchLabels"].items() <= labels.items()
        becomes_ready(cluster)
    cluster("helm", "upgrade", "parser", CHART, "--reuse-values", "--set", "settings.max_queue=7")
    eventually(lambda: max_queue() == "7", "the upgrade")
    cluster("helm", "rollback", "parser")
    eventually(lambda: max_queue() is None, "the rollback")
    cluster("helm", "uninstall", "parser", "--wait")
    assert cluster.get("inferenceservice", "parser") is None


@pytest.mark.parametrize("name", pods.VALUES)
def test_the_recorded_pods_are_what_it_makes(cluster, name):
    cluster("kubectl", "create", "secret", "generic", "hub", "--from-literal=HF_TOKEN=secret")
    install(cluster, pods.VALUES[name])
    recording = {
        "chart": pods.digest(render(**pods.VALUES[name])),
        "pod": admitted_pod(cluster)["spec"],
        "service_ports": made(cluster, "service")["spec"]["ports"],
    }
    if os.environ.get("RECORD_PODS"):
        pods.record(name, recording)
    assert recording == pods.recorded(name), "run `make pods`"


def test_a_hub_token_reaches_the_download_where_kserve_came_from_helm(cluster):
    cluster("kubectl", "create", "secret", "generic", "hub", "--from-literal=HF_TOKEN=secret")
    configure_kserve(cluster, secret_annotation="serving.kserve.io/secretName")
    try:
        install(cluster, pods.VALUES["hub-token"])
        (initializer,) = admitted_pod(cluster)["spec"]["initContainers"]
    finally:
        configure_kserve(cluster)
    assert variables(initializer)["HF_TOKEN"]["secretKeyRef"]["name"] == "hub"


@pytest.mark.parametrize("runtime", [False, True])
def test_kserves_own_fields_reach_the_pods(cluster, runtime):
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    predictor = {
        "priorityClassName": "system-cluster-critical",
        "topologySpreadConstraints": [spread],
        "initContainers": [{"name": "warm", "image": "warm:1"}],
        "securityContext": {"supplementalGroups": [7]},
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    }
    container = {"envFrom": [{"secretRef": {"name": "a"}}], "readinessProbe": {"periodSeconds": 9}}
    values = pods.VALUES["pvc"] | {"predictor": predictor, "container": container}
    values |= {
        "transformer": OTHER_IMAGE,
        "explainer": OTHER_IMAGE,
        "runtime": {"enabled": runtime},
    }
    values |= {"labels": {"a": "1"}, "commonLabels": {"b": "2"}, "annotations": {"c": "3"}}
    install(cluster, values | {"settings": {"prompt": "{{a}} $(HOME) {text}"}})

    pod = admitted_pod(cluster)
    spec, (server,) = pod["spec"], pod["spec"]["containers"]
    assert {"a": "1", "b": "2"}.items() <= pod["metadata"]["labels"].items()
    assert pod["metadata"]["annotations"]["c"] == "3"
    assert (spec["topologySpreadConstraints"], spec["initContainers"][0]["name"]) == (
        [spread],
        "warm",
    )
    assert {"supplementalGroups": [7], "runAsUser": 10001}.items() <= spec[
        "securityContext"
    ].items()
    assert {"scratch", "cache", "state"} <= {volume["name"] for volume in spec["volumes"]}
    probe = server["readinessProbe"]
    assert (probe["periodSeconds"], probe["httpGet"]["path"]) == (9, "/v2/health/ready")
    assert server["envFrom"] == container["envFrom"]
    assert variables(server)["SEQSERVE_PROMPT"] == "{{a}} $$(HOME) {text}"
    for component in ("transformer", "explainer"):
        (other,) = admitted_pod(cluster, f"parser-{component}")["spec"]["containers"]
        assert "parser-predictor.voice" in other["args"]
    becomes_ready(cluster)


def test_keda_gets_the_query_and_its_authentication(cluster):
    install(cluster, {"autoscaling": {"enabled": True, "authentication": {"name": "reader"}}})
    spec = made(cluster, "scaledobject")["spec"]
    (trigger,) = spec["triggers"]
    assert (spec["minReplicaCount"], spec["maxReplicaCount"]) == (1, 4)
    assert "seqserve_queue_depth" in trigger["metadata"]["query"]
    assert float(trigger["metadata"]["threshold"]) == 16
    assert (trigger["authenticationRef"]["name"], trigger["metadata"]["authModes"]) == (
        "reader",
        "bearer",
    )


def test_replicas_follow_the_values_without_an_autoscaler(cluster):
    install(cluster, {"replicas": 2})
    assert made(cluster, "deployment")["spec"]["replicas"] == 2
    install(cluster, {"replicas": 3}, verb="upgrade")
    eventually(lambda: made(cluster, "deployment")["spec"]["replicas"] == 3, "three replicas")


def test_knative_gets_its_scaling_and_its_group(cluster):
    values = {"mode": "Knative", "replicas": 0, "autoscaling": {"enabled": True}}
    install(cluster, values | {"cache": {"claimName": "downloads"}})
    template = made(cluster, "services.serving.knative.dev")["spec"]["template"]
    annotations = {
        name.split("/")[1]: text for name, text in template["metadata"]["annotations"].items()
    }
    expected = {"min-scale": "0", "max-scale": "4", "target": "16", "progress-deadline": "1800s"}
    assert expected.items() <= annotations.items()
    assert template["spec"]["securityContext"] == {"fsGroup": 10001}


def test_the_webhook_can_refuse(cluster):
    with pytest.raises(RuntimeError, match=r"denied the request.*PYTHONPATH"):
        install(cluster, {"env": [{"name": "PYTHONPATH", "value": "/a"}]})
