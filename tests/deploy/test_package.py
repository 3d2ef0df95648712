"""The installed package, away from the checkout."""

import shutil
import sys
import sysconfig
import venv

import pytest

from support.chart import ROOT, call
from support.server import Server


@pytest.mark.parametrize(("card", "is_light"), [("exit 9", True), ("echo GPU 0", False)])
def test_make_takes_torchs_cpu_build_where_there_is_no_card(tmp_path, monkeypatch, card, is_light):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{card}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    steps = call("make", "--dry-run", "--directory", ROOT, "run", f"VENV={tmp_path}/venv")
    assert ("/whl/cpu torch" in steps) == is_light
    assert "[dev]" not in steps


@pytest.mark.parametrize(
    ("route", "compiler"), [("wheel", "missing-c++"), ("sdist", "c++"), ("git", "missing-c++")]
)
def test_it_serves_the_default_model(tmp_path, monkeypatch, route, compiler):
    """pip makes a wheel of the sdist, so a wheel with kernels is tested too."""
    monkeypatch.setenv("CXX", compiler)
    source = tmp_path / "source"
    for name in ("server", "kernels", "models/default"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip"]
    if route == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    elif route == "sdist":
        call(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path, source)
        (package,) = tmp_path.glob("*.tar.gz")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for step in (["init"], ["add", "."], ["commit", "--message", "test"]):
            call(*git, *step)
        package = f"git+file://{source}"
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    call(*pip, "--python", home / "bin/python", "install", "--no-deps", package)
    shutil.rmtree(source)
    # Borrow the dependencies. The editable install stays behind, since its .pth is not read.
    (site,) = home.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    with Server([home / "bin/seqserve", "serve"], cwd=tmp_path, http_port=0, grpc_port=0) as server:
        (prediction,) = server.predict("find me a movie with chris pratt")
        assert [entity["text"] for entity in prediction["entities"]] == ["chris pratt"]
        assert all(str(site) in process.cmdline()[1] for process in server.descendants())
        assert server.http.get("/playground/main.js").status_code == 200
        was_built = compiler == "c++"
        assert bool(server.status()["kernels"]) == was_built
        assert ("The CPU kernels were not built" in server.log) != was_built
