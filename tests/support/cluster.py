"""A real etcd and kube-apiserver on loopback, and KServe's own controller against them."""

import base64
import contextlib
import gzip
import json
import os
import re
import secrets
import subprocess
from pathlib import Path

import pytest
import trustme

from support.chart import ROOT, call
from support.server import eventually, free_port

WHERE = (
    "KSERVE_CRDS should name a folder with serving.kserve.io_inferenceservices.yaml and "
    "serving.kserve.io_servingruntimes.yaml, from config/crd/full in github.com/kserve/kserve"
)
# Unless KSERVE_CRDS has the real CRD of one of these, it gets one that takes any fields.
_OTHER_KINDS = [
    ("serving.kserve.io", "v1alpha1", "TrainedModel", "Namespaced"),
    ("serving.kserve.io", "v1alpha1", "InferenceGraph", "Namespaced"),
    ("serving.kserve.io", "v1alpha1", "ClusterServingRuntime", "Cluster"),
    ("serving.kserve.io", "v1alpha1", "ClusterStorageContainer", "Cluster"),
    ("serving.knative.dev", "v1", "Service", "Namespaced"),
    ("keda.sh", "v1alpha1", "ScaledObject", "Namespaced"),
    ("monitoring.coreos.com", "v1", "PodMonitor", "Namespaced"),
    ("monitoring.coreos.com", "v1", "PrometheusRule", "Namespaced"),
]


def _crds():
    """Return the text of each CRD that the cluster gets."""
    outside = os.environ.get("REFERENCE_DATA")
    folder = os.environ.get("KSERVE_CRDS") or (outside and Path(outside, "kserve-crds"))
    if not folder:
        pytest.skip(WHERE)
    texts = []
    for file in sorted(Path(folder).glob("*.yaml*")):
        data = file.read_bytes()
        text = (gzip.decompress(data) if file.suffix == ".gz" else data).decode()
        if "openAPIV3Schema" in text:
            texts.append(text)
    names = {name for text in texts for name in re.findall(r"^  name: (\S+)", text, re.M)}
    assert {"inferenceservices.serving.kserve.io", "servingruntimes.serving.kserve.io"} <= names, (
        WHERE
    )
    open_crds = [_open_crd(*kind) for kind in _OTHER_KINDS]
    return texts + [json.dumps(crd) for crd in open_crds if crd["metadata"]["name"] not in names]


def _open_crd(group, version, kind, scope):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return head | {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}


@contextlib.contextmanager
def _daemon(folder, program, options, env=None):
    with (folder / f"{Path(program).name}.log").open("w") as log:
        flags = [f"--{name}={value}" for name, value in options.items()]
        process = subprocess.Popen([program, *flags], stdout=log, stderr=log, env=env)
    try:
        yield
    finally:
        process.kill()
        process.wait()


class Cluster:
    """Runs kubectl or helm, with a kubeconfig that knows no other cluster."""

    def __init__(self, folder):
        self.folder = folder
        self.env = os.environ | {
            "KUBECONFIG": f"{folder}/config",
            "KUBECACHEDIR": f"{folder}/cache",
        }

    def __call__(self, *command, stdin=None):
        return call(*command, stdin=stdin, env=self.env)

    def works(self, *command, stdin=None):
        """Return the command's output, or None if it fails."""
        with contextlib.suppress(RuntimeError):
            return self(*command, stdin=stdin)

    def apply(self, resource, *options):
        """Return the resource as the API server took it."""
        command = ["kubectl", "apply", "--validate=strict", "-o", "json", "-f", "-", *options]
        return json.loads(self(*command, stdin=json.dumps(resource)))

    def get(self, kind, name):
        """Return a resource, or None if there is none."""
        return json.loads(self.works("kubectl", "get", kind, name, "-o", "json") or "null")


@contextlib.contextmanager
def api_server(folder):
    """Give a Cluster with the CRDs and no controller. Its namespace is `voice`."""
    crds, run = _crds(), Cluster(folder)
    token, key, port = secrets.token_hex(), folder / "key", free_port()
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", key, "2048")
    store, api = f"http://127.0.0.1:{free_port()}", f"https://127.0.0.1:{port}"
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": f"http://127.0.0.1:{free_port()}",
    }
    apiserver = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "cert-dir": folder,
        "token-auth-file": folder / "tokens",
        "authorization-mode": "RBAC",
        "service-account-issuer": api,
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.0.0.0/24",
        "disable-admission-plugins": "ServiceAccount",
    }
    authority = f"--certificate-authority={folder}/apiserver.crt"
    run("kubectl", "config", "set-cluster", "t", f"--server={api}", authority)
    run("kubectl", "config", "set-credentials", "t", f"--token={token}")
    run("kubectl", "config", "set-context", "t", "--cluster=t", "--user=t", "--namespace=voice")
    run("kubectl", "config", "use-context", "t")
    with _daemon(folder, "etcd", etcd), _daemon(folder, "kube-apiserver", apiserver):
        eventually(lambda: run.works("kubectl", "get", "--raw", "/readyz"), "the API server")
        run("kubectl", "create", "namespace", "voice")
        for crd in crds:
            run("kubectl", "apply", "--server-side", "-f", "-", stdin=crd)
        example = ROOT / "deploy" / "runtime.yaml"
        eventually(lambda: run.works("kubectl", "apply", "--dry-run=server", "-f", example), "CRDs")
        yield run


def configure_kserve(cluster, secret_annotation="serving.kserve.io/storageSecretName"):
    """Give KServe the parts of its configuration that it needs, with the values that it ships."""
    sizes = {"cpuRequest": "100m", "cpuLimit": "1", "memoryRequest": "100Mi", "memoryLimit": "1Gi"}
    agent = sizes | {"image": "kserve/agent:latest"}
    storage = sizes | {"image": "kserve/storage-initializer:latest"}
    sections = {
        "storageInitializer": storage | {"enableModelcar": True, "uidModelcar": 1010},
        "credentials": {"storageSecretNameAnnotation": secret_annotation},
        "ingress": {
            "ingressGateway": "knative-serving/knative-ingress-gateway",
            "ingressClassName": "istio",
            "ingressDomain": "example.com",
            "disableIstioVirtualHost": True,  # this cluster has no Istio
        },
        "logger": agent,
        "batcher": agent,
        "agent": agent,
        "deploy": {"defaultDeploymentMode": "Serverless"},
        "metricsAggregator": {"enableMetricAggregation": "false"},
        "inferenceService": {"resource": dict.fromkeys(("cpuRequest", "cpuLimit"), "1")},
    }
    data = {name: json.dumps(section) for name, section in sections.items()}
    metadata = {"name": "inferenceservice-config", "namespace": "kserve"}
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})


@contextlib.contextmanager
def kserve_controller(cluster, program):
    """Run the controller, and have the API server call its webhooks.

    Its webhooks listen on every address, with no flag to change that, so this needs a network that
    has only loopback.
    """
    for namespace in ("kserve", "knative-serving"):
        cluster("kubectl", "create", "namespace", namespace)
    cluster("kubectl", "create", "serviceaccount", "default")
    cluster("kubectl", "create", "configmap", "config-autoscaler", "--namespace=knative-serving")
    configure_kserve(cluster)

    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    folder = cluster.folder / "k8s-webhook-server" / "serving-certs"  # under its TMPDIR
    folder.mkdir(parents=True)
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    port = free_port()

    def webhook(path, group, resource, operations=("CREATE", "UPDATE")):
        bundle = base64.b64encode(authority.cert_pem.bytes()).decode()
        rule = {"apiGroups": [group], "apiVersions": ["*"], "resources": [resource]}
        return {
            "name": f"{resource}.kserve.test",
            "clientConfig": {"url": f"https://127.0.0.1:{port}/{path}", "caBundle": bundle},
            "rules": [rule | {"operations": operations}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1beta1"],
        }

    group, service = "serving.kserve.io", "serving-kserve-io-v1beta1-inferenceservice"
    has_service = {"key": "serving.kserve.io/inferenceservice", "operator": "Exists"}
    pods = webhook("mutate-pods", "", "pods", ["CREATE"])
    pods["objectSelector"] = {"matchExpressions": [has_service]}
    webhooks = {
        "Mutating": [webhook(f"mutate-{service}", group, "inferenceservices"), pods],
        "Validating": [
            webhook(f"validate-{service}", group, "inferenceservices"),
            webhook("validate-serving-kserve-io-v1alpha1-servingruntime", group, "servingruntimes"),
        ],
    }
    options = {"webhook-port": port, "metrics-addr": 0, "health-probe-addr": 0}
    with _daemon(cluster.folder, program, options, cluster.env | {"TMPDIR": str(cluster.folder)}):
        for kind, hooks in webhooks.items():
            head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "kserve"}}
            cluster.apply(head | {"kind": f"{kind}WebhookConfiguration", "webhooks": hooks})
        log = cluster.folder / f"{Path(program).name}.log"
        eventually(lambda: "Starting workers" in log.read_text(), "the controller")
        yield
