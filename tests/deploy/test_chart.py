"""What the chart renders and refuses. No cluster is needed."""

import pytest
from charts import generate

from support.chart import render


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
        ({"name": "1.toy"}, "starts with a letter"),
        ({"model": {"id": "a", "storageUri": "s3://b"}}, "only one"),
        ({"runtime": {"enabled": True}}, "needs model.storageUri"),
        ({"replicas": 9, "autoscaling": {"enabled": True}}, "maxReplicas"),
        ({"protocol": "grpc", "settings": {"enable_grpc": False}}, "enable_grpc"),
    ],
)
def test_bad_values_are_refused(values, said):
    with pytest.raises(RuntimeError, match=said):
        render(**values)


def test_a_rollout_surges_unless_the_old_pod_may_hold_the_only_gpu():
    def surge(**values):
        return predictor(**values)["deploymentStrategy"]["rollingUpdate"]

    assert surge() == surge(gpus=1, rollout={"surge": True}) == {"maxSurge": 1, "maxUnavailable": 0}
    assert surge(gpus=1) == {"maxSurge": 0, "maxUnavailable": 1}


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
