"""A real etcd and kube-apiserver on loopback, with KServe's CRDs and no controller."""

import contextlib
import gzip
import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest

from support.chart import call
from support.server import eventually, free_port

WHERE = (
    "KSERVE_CRDS should name a folder with serving.kserve.io_inferenceservices.yaml and "
    "serving.kserve.io_servingruntimes.yaml, from config/crd/full in github.com/kserve/kserve"
)


@pytest.fixture(scope="session")
def crds():
    outside = os.environ.get("REFERENCE_DATA")
    folder = os.environ.get("KSERVE_CRDS") or (outside and Path(outside, "kserve-crds"))
    if not folder:
        pytest.skip(WHERE)
    files = [
        next(Path(folder).glob(f"*_{plural}.yaml*"), None)
        for plural in ("inferenceservices", "servingruntimes")
    ]
    assert all(files), WHERE
    texts = [(gzip.open if f.suffix == ".gz" else open)(f, "rt").read() for f in files]
    return [*texts, open_crd("PodMonitor"), open_crd("PrometheusRule")]


def open_crd(kind):
    """Takes any fields: the Prometheus Operator's own schemas are not checked here."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return json.dumps(head | {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})


@contextlib.contextmanager
def daemon(folder, program, options):
    with (folder / f"{program}.log").open("w") as log:
        flags = [f"--{name}={value}" for name, value in options.items()]
        process = subprocess.Popen([program, *flags], stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def cluster(crds, tmp_path_factory):
    """Runs kubectl or helm, with a kubeconfig that knows no other cluster."""
    folder = tmp_path_factory.mktemp("cluster")
    env = os.environ | {"KUBECONFIG": f"{folder}/config", "KUBECACHEDIR": f"{folder}/cache"}

    def run(*command, stdin=None):
        return call(*command, stdin=stdin, env=env)

    def works(*command, stdin=None):
        with contextlib.suppress(RuntimeError):
            return run(*command, stdin=stdin)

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
    with daemon(folder, "etcd", etcd), daemon(folder, "kube-apiserver", apiserver):
        eventually(lambda: works("kubectl", "get", "--raw", "/readyz"), "the API server")
        run("kubectl", "create", "namespace", "voice")
        run("kubectl", "label", "ns", "voice", "pod-security.kubernetes.io/enforce=restricted")
        for crd in crds:
            run("kubectl", "apply", "--server-side", "-f", "-", stdin=crd)
        example = Path(__file__).parents[2] / "deploy" / "runtime.yaml"
        eventually(lambda: works("kubectl", "apply", "--dry-run=server", "-f", example), "the CRDs")
        yield run
