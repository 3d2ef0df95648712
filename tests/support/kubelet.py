"""Runs a pod's containers as they are written, as a kubelet would, with bubblewrap.

Each container gets its own root, its mounts, its user and groups, no capabilities, and its own
process namespace unless the pod shares one. An image is this machine's system and Python under the
image's entry point, user and variables. The pod's network is the caller's. There are no cgroups, so
`resources` are not enforced. It needs root.
"""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psutil

from support.chart import ROOT, call
from support.server import PATIENCE, eventually

_SYSTEM = (
    "/usr",
    "/bin",
    "/lib",
    "/lib64",
    "/sbin",
    "/etc/ld.so.cache",
    "/etc/alternatives",
    "/sys",
)
_PYTHON = {sys.prefix: sys.prefix, sys.base_prefix: sys.base_prefix}


@dataclass
class Image:
    entrypoint: list = field(default_factory=list)
    user: int = 0
    group: int = 0
    env: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)  # this machine's paths, by their place in the image


def seqserve_image():
    """Return the image that the Dockerfile's `server` stage describes, made of this checkout."""
    stage = (ROOT / "Dockerfile").read_text().split("AS server\n")[1].split("\nFROM ")[0]
    lines = [line.split(" ", 1) for line in stage.replace("\\\n", "").splitlines() if " " in line]
    pairs = (pair for word, rest in lines if word == "ENV" for pair in shlex.split(rest))
    env = dict(pair.split("=", 1) for pair in pairs)
    env["PATH"] = env["PATH"].replace("$PATH", "/opt/bin:/usr/bin:/bin")
    user, group = map(int, dict(lines)["USER"].split(":"))
    files = {"/opt/venv": sys.prefix, "/opt/bin/entrypoint": ROOT / "docker" / "entrypoint"}
    files |= _PYTHON | {str(ROOT / name): ROOT / name for name in ("server", "models")}
    return Image(json.loads(dict(lines)["ENTRYPOINT"]), user, group, env, files)


def storage_initializer_image():
    """Return KServe's image for downloads, made of the library that its entry point calls."""
    script = (
        "import sys, kserve_storage as k; k.Storage.download_files(sys.argv[1::2], sys.argv[2::2])"
    )
    files = _PYTHON | {"/storage": ROOT / "build" / "kserve-storage"}
    return Image([sys.executable, "-c", script], 1000, 1000, {"PYTHONPATH": "/storage"}, files)


def write_projected(folder, contents):
    """Write a Secret's or a ConfigMap's files, and swap them all at once, as a kubelet does."""
    version = folder / f"..{time.time_ns()}"
    version.mkdir(parents=True)
    for name, data in contents.items():
        (version / name).write_bytes(data)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")


class Container:
    def __init__(self, pod, spec):
        self.spec, self._pod = spec, pod
        image = pod.images[spec["image"]]
        security = pod.spec.get("securityContext", {}) | spec.get("securityContext", {})
        user = security.get("runAsUser", image.user)
        assert user or not security.get("runAsNonRoot"), f"{spec['name']} would run as root"
        # A runtime gives a user whom the image does not know the group 0.
        group = security.get("runAsGroup", image.group if user == image.user else 0)
        groups = f"--groups={security['fsGroup']}" if "fsGroup" in security else "--clear-groups"
        self._as_user = ["/usr/bin/setpriv", f"--reuid={user}", f"--regid={group}", groups]
        self._as_user += ["--no-new-privs", "--bounding-set=-all", "--"]

        env = {"PATH": "/usr/bin:/bin", "HOME": "/"} | image.env | pod.cluster_env
        for variable in spec.get("env", ()):
            env[variable["name"]] = pod.value_of(variable, env)
        self._env = env
        command = [*spec.get("command", image.entrypoint), *spec.get("args", ())]

        sandbox = [
            "bwrap",
            "--die-with-parent",
            "--dev",
            "/dev",
            "--perms",
            "1777",
            "--dir",
            "/tmp",
        ]
        if not pod.spec.get("shareProcessNamespace"):
            sandbox += ["--unshare-pid", "--as-pid-1"]
        sandbox += ["--proc", "/proc", "--chdir", spec.get("workingDir", "/")]
        for place, source in (dict(zip(_SYSTEM, _SYSTEM, strict=True)) | image.files).items():
            sandbox += [
                "--perms",
                "0755",
                "--dir",
                Path(place).parent,
                "--ro-bind-try",
                source,
                place,
            ]
        for mount in spec.get("volumeMounts", ()):
            source, place = (
                pod.volumes[mount["name"]] / mount.get("subPath", ""),
                mount["mountPath"],
            )
            sandbox += ["--perms", "0755", "--dir", Path(place).parent]
            sandbox += ["--ro-bind" if mount.get("readOnly") else "--bind", source, place]
        if security.get("readOnlyRootFilesystem"):
            sandbox += ["--remount-ro", "/"]
        sandbox += ["--clearenv", *(word for pair in env.items() for word in ("--setenv", *pair))]

        self._log = pod.folder / f"{spec['name']}.log"
        words = [*sandbox, *self._as_user, *(_expand(word, env) for word in command)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(list(map(str, words)), stdout=log, stderr=log)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def main_process(self):
        (process,) = eventually(psutil.Process(self.process.pid).children, "the container")
        return process

    def execute(self, command):
        enter = ["nsenter", f"--target={self.main_process.pid}", "--mount", "--pid", "--root"]
        return call(*enter, *self._as_user, *command, env=self._env)

    def passes(self, probe):
        """Return whether the container passes this probe. Certificates are not checked."""
        assert self.process.poll() is None, self.log
        get = self.spec[probe]["httpGet"]
        url = f"{get['scheme'].lower()}://{self._pod.address}:{get['port']}{get['path']}"
        headers = {header["name"]: header["value"] for header in get.get("httpHeaders", ())}
        headers["User-Agent"] = "kube-probe/1.34"
        try:
            return httpx.get(url, headers=headers, verify=False, trust_env=False).is_success
        except httpx.TransportError:
            return False

    def stop(self):
        """Run any preStop hook, send SIGTERM, and return the exit code."""
        if hook := self.spec.get("lifecycle", {}).get("preStop"):
            self.execute(hook["exec"]["command"])
        self.main_process.send_signal(signal.SIGTERM)
        return self.process.wait(self._pod.spec["terminationGracePeriodSeconds"])

    def kill(self):
        if self.process.poll() is None:
            for process in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.kill()
        self.process.wait()


class Pod:
    """A pod from a recording. `claims` and `secrets` are by name, and so are other `images`."""

    def __init__(self, recording, folder, *, claims=(), secrets=(), images=(), cluster_env=()):
        self.spec, self.folder = recording["pod"], folder
        self.address = "127.0.0.1"
        self.service_port = next(
            p["targetPort"] for p in recording["service_ports"] if p["port"] == 80
        )
        self.images = {"seqserve:cpu": seqserve_image()} | dict(images)
        self.images["kserve/storage-initializer:latest"] = storage_initializer_image()
        self.cluster_env = dict(
            cluster_env
        )  # what a cluster gives every pod, such as a hub's mirror
        self._claims, self._secrets = dict(claims), dict(secrets)
        self.volumes = {volume["name"]: self._prepare(volume) for volume in self.spec["volumes"]}
        self.containers = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name, container in self.containers.items():
            container.kill()
            print(f"--- {name}\n{container.log[-4000:]}")  # pytest shows it when a test fails

    @property
    def server(self):
        return self.containers["kserve-container"]

    def start(self, *names):
        """Start these containers, or else all. The init containers run to their end first."""
        if not self.containers:
            for spec in self.spec.get("initContainers", ()):
                assert self._run(spec).process.wait(PATIENCE) == 0
        for spec in self.spec["containers"]:
            if spec["name"] in names or not names:
                self._run(spec)

    def wait_until_ready(self):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            for container in self.containers.values():
                if probe in container.spec:
                    eventually(lambda c=container, p=probe: c.passes(p) or time.sleep(0.2), probe)

    def value_of(self, variable, env):
        if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
            return self._secrets[reference["name"]][reference["key"]].decode()
        return _expand(variable.get("value", ""), env)

    def _run(self, spec):
        self.containers[spec["name"]] = Container(self, spec)
        return self.containers[spec["name"]]

    def _prepare(self, volume):
        folder = self.folder / "volumes" / volume["name"]
        if "secret" in volume:
            write_projected(folder, self._secrets[volume["secret"]["secretName"]])
        elif "emptyDir" in volume:
            folder.mkdir(parents=True)
            folder.chmod(0o777)
        else:
            folder = self._claims[volume["persistentVolumeClaim"]["claimName"]]
            if group := self.spec.get("securityContext", {}).get("fsGroup"):
                for path in (folder, *folder.rglob("*")):
                    os.chown(path, -1, group)
                    path.chmod(path.stat().st_mode | (0o2770 if path.is_dir() else 0o660))
        return folder


def _expand(text, env):
    """Replace $(NAME) by its variable and $$ by $, as Kubernetes does."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)
