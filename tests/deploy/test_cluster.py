"""The manifests and the chart, on a real API server."""

import json

import pytest
import yaml

from support.chart import CHART, ROOT, by_kind, check_as_the_webhook, pod, render
from support.cluster import api_server

EXTRAS = {
    name: {"enabled": True} for name in ("podMonitor", "alerts", "dashboard", "disruptionBudget")
}
SCALING = {"autoscaling": {"enabled": True}}
MODES = {
    "defaults": {},
    "standard": EXTRAS | SCALING | {"model": {"id": "a/b", "tokenSecret": {"name": "hub"}}},
    "grpc": {"protocol": "grpc", "model": {"pvc": {"claimName": "models", "path": "parser"}}},
    "knative": EXTRAS | SCALING | {"mode": "Knative", "replicas": 0},
    "knative-grpc": {"mode": "Knative", "protocol": "grpc", "model": {"storageUri": "s3://a/b"}},
    "fractions": {"resources": {"requests": {"cpu": 0.5}}, "nodeSelector": {"pool": "1"}},
} | {f"example-{file.stem}": yaml.safe_load(file.read_text()) for file in CHART.glob("examples/*")}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster("kubectl", "label", "ns", "voice", "pod-security.kubernetes.io/enforce=restricted")
        yield cluster


def dry_run(cluster, resource):
    options = ["--validate=strict", "--dry-run=server", "-f", "-"]
    return cluster("kubectl", "apply", *options, stdin=json.dumps(resource))


@pytest.mark.parametrize("name", ["cpu", "gpu", "runtime"])
def test_kubectl_apply(cluster, name):
    file = ROOT / "deploy" / f"{name}.yaml"
    assert "seqserve created" in cluster("kubectl", "apply", "--validate=strict", "-f", file)
    cluster("kubectl", "delete", "-f", file)
    assert "created" in dry_run(cluster, pod(by_kind(file.read_text())))


@pytest.mark.parametrize("mode", sorted(MODES))
def test_helm_install_upgrade_roll_back_and_uninstall(cluster, mode):
    def stored():
        return cluster("kubectl", "get", "inferenceservices", "-o", "json")

    values = json.dumps(MODES[mode])
    notes = cluster("helm", "install", "parser", CHART, "-f", "-", stdin=values)
    name = MODES[mode].get("settings", {}).get("model_name", "parser")
    assert f"/v1/models/{name}:predict" in notes
    cluster("helm", "upgrade", "parser", CHART, "--reuse-values", "--set", "settings.max_queue=7")
    assert "SEQSERVE_MAX_QUEUE" in stored()
    cluster("helm", "rollback", "parser")
    assert "SEQSERVE_MAX_QUEUE" not in stored()
    cluster("helm", "uninstall", "parser")
    assert json.loads(stored())["items"] == []

    resources = render(**MODES[mode])
    for resource in (*resources.values(), pod(resources)):
        assert "created" in dry_run(cluster, resource)


@pytest.mark.parametrize("file", sorted(CHART.glob("examples/*")), ids=lambda file: file.stem)
def test_every_example_in_both_modes_with_autoscaling_on_and_off(cluster, file):
    for mode in ("Standard", "Knative"):
        for enabled in (True, False):
            values = yaml.safe_load(file.read_text()) | {
                "mode": mode,
                "autoscaling": {"enabled": enabled},
            }
            service = render(**values)["InferenceService"]
            check_as_the_webhook(service)
            assert "created" in dry_run(cluster, service)


def test_an_older_kserve_is_refused(cluster):
    name = "crd/inferenceservices.serving.kserve.io"
    at = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/predictor/properties"

    def rename(old, new):
        patch = [{"op": "move", "from": f"{at}/{old}", "path": f"{at}/{new}"}]
        cluster("kubectl", "patch", name, "--type=json", "-p", json.dumps(patch))

    rename("storageUris", "hidden")
    try:
        with pytest.raises(RuntimeError, match=r"KServe 0\.16 or later"):
            cluster("helm", "install", "parser", CHART)
    finally:
        rename("hidden", "storageUris")


def test_knatives_feature_flags_are_checked(cluster):
    def install(*options):
        volumes = ["--set=mode=Knative", "--set=cache.claimName=downloads", "--dry-run=server"]
        return cluster("helm", "install", "parser", CHART, *volumes, *options)

    assert "podspec-persistent-volume-write, kubernetes.podspec-securitycontext." in install()
    cluster("kubectl", "create", "namespace", "knative-serving")
    flags = [
        f"--from-literal=kubernetes.podspec-persistent-volume-{kind}=Enabled"
        for kind in ("claim", "write")
    ]
    cluster("kubectl", "create", "configmap", "config-features", "-n", "knative-serving", *flags)
    try:
        with pytest.raises(
            RuntimeError, match=r"set kubernetes\.podspec-securitycontext to enabled"
        ):
            install()
        assert "fsGroup" not in install("--set=predictor.securityContext=null")
    finally:
        cluster("kubectl", "delete", "configmap", "config-features", "-n", "knative-serving")


def test_these_checks_can_fail(cluster):
    with pytest.raises(RuntimeError, match="restricted"):
        dry_run(cluster, pod(render(securityContext={"allowPrivilegeEscalation": True})))
    with pytest.raises(RuntimeError, match="unknown field"):
        dry_run(cluster, render(tolerations=[{"kye": "a"}])["InferenceService"])
