"""What the chart renders and refuses. No cluster is needed."""

import json

import pytest

from charts import generate
from support.chart import pod, render


def predictor(**values):
    return render(**values)["InferenceService"]["spec"]["predictor"]


def test_generated_files_are_current():
    for path, text in generate.files():
        assert path.read_text() == text, "run `make manifests`"


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"replica": 2}, "replica"),
        ({"replicas": "two"}, "replicas"),
        ({"mode": "Serverless"}, "mode"),
        ({"settings": {"max_que": 1}}, "max_que"),
        ({"settings": {"max_queue": 0}}, "max_queue"),
        ({"settings": {"dtype": "float8"}}, "dtype"),
        ({"gpus": 3, "gpusPerWorker": 2}, "multiple"),
        ({"rollout": {"canaryPercent": 10}}, "Knative mode"),
        ({"settings": {"api_key": "a"}}, "api_key"),
        ({"settings": {"choices": ["a"], "split": "sentences"}}, "choices cannot go with"),
        ({"settings": {"choices": ["a"], "regex": "a"}}, "choices cannot go with settings.regex"),
        ({"settings": {"num_beams": 0}}, "num_beams"),
        ({"replicas": 2, "state": {"size": "1Gi"}}, "must share state_dir"),
        ({"autoscaling": {"enabled": True}, "state": {"claimName": "a"}}, "must share state_dir"),
        ({"replicas": 2, "settings": {"state_dir": "/cache/state"}}, "must share state_dir"),
        ({"state": {"size": "1Gi", "claimName": "a"}}, "only one"),
        ({"name": "1.toy"}, "starts with a letter"),
        ({"model": {"id": "a", "storageUri": "s3://b"}}, "only one"),
        ({"model": {"id": "s3://bucket/parser"}}, "Give a URI as model.storageUri"),
        ({"tls": {"secretName": "a"}, "mode": "Knative"}, "tls cannot go with"),
        ({"tls": {"secretName": "a"}, "predictor": {"logger": {}}}, "tls cannot go with"),
        ({"predictor": {"maxReplicas": 2}, "state": {"size": "1Gi"}}, "must share state_dir"),
        ({"model": {"id": "a"}, "models": {"a": "b"}}, "only one"),
        ({"models": {"a": {"model": "b", "http_port": 1}}}, "http_port"),
        ({"runtime": {"enabled": True}}, "needs model.storageUri"),
        ({"replicas": 9, "autoscaling": {"enabled": True}}, "maxReplicas"),
        ({"protocol": "grpc", "settings": {"enable_grpc": False}}, "enable_grpc"),
    ],
)
def test_bad_values_are_refused(values, said):
    with pytest.raises(RuntimeError, match=said):
        render(**values)


def test_uploads_are_kept_on_a_volume_or_refused():
    def state_dir(resources):
        (container,) = pod(resources)["spec"]["containers"]
        return {one["name"]: one.get("value") for one in container["env"]}["SEQSERVE_STATE_DIR"]

    assert state_dir(render(replicas=3)) == "none"
    shared = render(replicas=3, state={"size": "2Gi", "accessMode": "ReadWriteMany"})
    claim = shared["PersistentVolumeClaim"]
    volume = {"name": "state", "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}}
    assert (state_dir(shared), claim["spec"]["accessModes"]) == ("/state", ["ReadWriteMany"])
    assert volume in pod(shared)["spec"]["volumes"]
    assert predictor(state={"claimName": "mine"})["deploymentStrategy"] == {"type": "Recreate"}
    own = {"extraVolumes": [{"name": "a", "nfs": {"server": "files", "path": "/"}}]}
    own["extraVolumeMounts"] = [{"name": "a", "mountPath": "/files"}]
    assert state_dir(render(replicas=2, settings={"state_dir": "/files/a"}, **own)) == "/files/a"


def test_models_a_cache_and_labels():
    models = {"b": "x/y", "a": {"model": "x/y", "prompt": "a {text}"}}
    spec = predictor(models=models, cache={"claimName": "kept"}, podLabels={"team": "x"})
    env = {one["name"]: one["value"] for one in spec["containers"][0]["env"]}
    assert (json.loads(env["SEQSERVE_MODELS"]), env["SEQSERVE_MODEL_NAME"]) == (models, "a")
    assert {"name": "downloads", "persistentVolumeClaim": {"claimName": "kept"}} in spec["volumes"]
    assert (env["HF_HOME"], spec["labels"]) == ("/downloads/huggingface", {"team": "x"})


def test_a_rollout_surges_unless_the_old_pod_may_hold_the_only_gpu():
    def surge(**values):
        return predictor(**values)["deploymentStrategy"]["rollingUpdate"]

    assert surge() == surge(gpus=1, rollout={"surge": True}) == {"maxSurge": 1, "maxUnavailable": 0}
    assert surge(gpus=1, replicas=2) == {"maxSurge": 0, "maxUnavailable": 1}
    assert predictor(gpus=1)["deploymentStrategy"] == {"type": "Recreate"}


def test_the_grace_period_outlasts_the_delay_and_the_drain():
    spec = predictor(settings={"request_timeout": 120.5}, rollout={"preStopSeconds": 20})
    assert spec["terminationGracePeriodSeconds"] > 140.5
    assert spec["timeout"] > 120.5


def test_knative_gets_only_what_it_accepts():
    spec = predictor(mode="Knative", protocol="grpc")
    (container,) = spec["containers"]
    assert [port["name"] for port in container["ports"]] == ["h2c"]
    assert not {"deploymentStrategy", "terminationGracePeriodSeconds", "lifecycle"} & {
        *spec,
        *container,
    }
    assert container["livenessProbe"]["tcpSocket"] == {"port": 8081}


def test_knatives_defaults_and_canary():
    values = {
        "mode": "Knative",
        "settings": {"request_timeout": 900},
        "rollout": {"canaryPercent": 0},
    }
    service = render(**values)["InferenceService"]
    assert service["metadata"]["annotations"]["serving.knative.dev/progress-deadline"] == "1800s"
    assert (predictor(**values)["timeout"], predictor(**values)["canaryTrafficPercent"]) == (600, 0)


def variables(**values):
    (container,) = pod(render(**values))["spec"]["containers"]
    return {one["name"]: one.get("value", one.get("valueFrom")) for one in container["env"]}


def test_gpus_are_named_so_that_a_pod_cannot_fall_back_to_the_cpu():
    assert variables(gpus=2)["SEQSERVE_DEVICES"] == "cuda:0,cuda:1"
    assert variables(gpus=4, gpusPerWorker=2)["SEQSERVE_DEVICES"] == "cuda:0+cuda:1,cuda:2+cuda:3"


def test_settings_arrive_as_they_were_written():
    values = {"settings": {"prompt": "{{a}} {text}", "choices": ["a, b", "c"]}}
    through_a_runtime = values | {"runtime": {"enabled": True}, "model": {"storageUri": "s3://a"}}
    assert "{{a" not in str(predictor(**through_a_runtime))
    for found in (variables(**values), variables(**through_a_runtime)):
        assert (found["SEQSERVE_PROMPT"], found["SEQSERVE_CHOICES"]) == (
            "{{a}} {text}",
            '["a, b","c"]',
        )


def test_parameters_have_defaults_and_files_are_mounted():
    values = {"files": {"fit.json": "{}"}, "settings": {"num_beams": 4, "stop": ["a"]}}
    values |= {"extraVolumes": [{"name": "own", "emptyDir": {}}]}
    values |= {"extraVolumeMounts": [{"name": "own", "mountPath": "/own"}]}
    resources = render(**values)
    spec = pod(resources)["spec"]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    assert volumes["files"]["configMap"]["name"] == resources["ConfigMap"]["metadata"]["name"]
    assert resources["ConfigMap"]["data"] == values["files"]
    mounts = {one["mountPath"]: one["name"] for one in spec["containers"][0]["volumeMounts"]}
    assert (mounts["/etc/seqserve"], mounts["/own"], "own" in volumes) == ("files", "own", True)
    found = variables(**values)
    assert (found["SEQSERVE_NUM_BEAMS"], found["SEQSERVE_STOP"]) == ("4", '["a"]')


def test_a_mounted_module_can_be_imported():
    def container(files):
        return pod(render(files=files))["spec"]["containers"][0]

    assert container({"fit.json": "{}", "shop.py": ""})["workingDir"] == "/etc/seqserve"
    assert "workingDir" not in container({"fit.json": "{}"})


def test_secrets_modelcars_and_no_cpu_limit():
    assert variables(apiKeySecret={"name": "k"})["SEQSERVE_API_KEY"]["secretKeyRef"]["name"] == "k"
    service = render(model={"storageUri": "hf://a/b", "tokenSecret": {"name": "hub"}})[
        "InferenceService"
    ]
    assert service["metadata"]["annotations"]["serving.kserve.io/storageSecretName"] == "hub"
    assert service["metadata"]["annotations"]["serving.kserve.io/autoscalerClass"] == "none"
    spec = predictor(model={"storageUri": "oci://a/b"}, resources={"limits": {"cpu": None}})
    (container,) = spec["containers"]
    assert spec["securityContext"]["runAsUser"] == container["securityContext"]["runAsUser"] == 1010
    assert container["resources"]["limits"] == {"cpu": "1024", "memory": "3Gi"}


def test_kserves_own_fields_are_merged_by_name():
    overrides = {
        "containers": [
            {"name": "kserve-container", "env": [{"name": "SEQSERVE_STATE_DIR", "value": "/a"}]},
            {"name": "sidecar", "image": "sidecar:1"},
        ],
        "volumes": [{"name": "cache", "hostPath": {"path": "/a"}}],
        "deploymentStrategy": {"type": "Recreate"},
        "enableServiceLinks": None,
        "timeout": 3_000_000,
    }
    spec = predictor(predictor=overrides, container={"livenessProbe": {"tcpSocket": {"port": 1}}})
    server, sidecar = spec["containers"]
    assert [variable["value"] for variable in server["env"]] == ["parser", "/a"]
    assert (server["image"], sidecar) == ("seqserve:cpu", overrides["containers"][1])
    assert "httpGet" not in server["livenessProbe"]
    for key in ("volumes", "deploymentStrategy", "enableServiceLinks", "timeout"):
        assert spec.get(key) == overrides[key]


def test_common_labels_are_on_everything():
    on = {
        name: {"enabled": True} for name in ("podMonitor", "alerts", "dashboard", "networkPolicy")
    }
    resources = render(commonLabels={"team": "voice"}, state={"size": "1Gi"}, **on)
    assert len(resources) == 7
    assert {resource["metadata"]["labels"]["team"] for resource in resources.values()} == {"voice"}


def test_a_cluster_may_choose_the_user_itself():
    spec = predictor(securityContext={"runAsUser": None, "runAsGroup": None}, state={"size": "1Gi"})
    assert spec["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}


def test_in_knative_mode_a_modelcar_and_the_server_share_a_group():
    spec = predictor(mode="Knative", model={"storageUri": "oci://a/b"})
    assert "securityContext" not in spec
    assert spec["containers"][0]["securityContext"]["runAsGroup"] == 0
