"""SIGHUP, after a model's files have changed."""

import asyncio
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from seqserve import Settings
from seqserve.front.service import Service
from support.cgroups import cgroup
from support.genie import GENIENLP
from support.server import SEQSERVE, Server, are_gone, eventually, flags

TEXT = "find me a movie with chris pratt"


def put(checkpoint, folder):
    """Over the old files, as `cp` does."""
    for path in folder.iterdir():
        if not (checkpoint / path.name).exists():
            path.unlink()
    shutil.copytree(checkpoint, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)


def reload(server, said="Reloaded the model"):
    before = server.log.count(said)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.log.count(said) > before, said)


def memory(server):
    processes = [psutil.Process(server.process.pid), *server.descendants()]
    return sum(one.memory_full_info().uss for one in processes) >> 20, len(processes)


def test_ten_reloads_under_load(bart, t5, tmp_path):
    shutil.copytree(bart, folder := tmp_path / "model")
    done, seen = threading.Event(), set()

    def ask():
        reply = server.post(TEXT, TEXT)
        assert reply.status_code == 200, reply.text
        first, second = reply.json()["predictions"]
        return reply.headers["x-model-revision"], first["answer"], second["answer"]

    def load():
        while not done.wait(0.01):
            seen.add(ask())

    with Server(model=folder) as server, ThreadPoolExecutor(3) as pool:
        clients, alone, levels = [pool.submit(load) for _ in range(3)], [], []
        try:
            for checkpoint in [t5, bart] * 5:
                put(checkpoint, folder)
                reload(server)
                alone.append(ask())
                levels.append(memory(server))
        finally:
            done.set()
        for client in clients:
            client.result()
        assert server.restarts() == 0
    assert alone == alone[:2] * 5
    assert seen == set(alone)
    assert alone[0][1] != alone[1][1]
    assert levels[-1][1] == levels[1][1]
    assert levels[-1][0] < levels[1][0] + 20


@pytest.mark.parametrize("engine", ["native", "transformers"])
def test_a_load_that_fails_leaves_the_old_model_serving(bart, t5, tmp_path, engine):
    shutil.copytree(bart, folder := tmp_path / "model")
    with Server(model=folder, engine=engine) as server:
        expected = server.answer(TEXT)
        reload(server, "has not changed")
        (folder / "model.safetensors").write_bytes(b"half a copy")
        reload(server, "not reloaded, so the old one serves")
        assert server.answer(TEXT) == expected
        assert server.status()["reload_error"]
        assert server.metric("reload_failed") == 1
        put(t5, folder)
        reload(server)
        assert server.answer(TEXT) != expected
        assert "reload_error" not in server.status()
        assert server.metric("reload_failed") == 0
        assert server.metric("model_info") == 1
        assert server.status()["limits"]["max_input_tokens"] == 512


def test_a_link_that_is_turned_to_another_checkpoint(bart, t5, tmp_path):
    (link := tmp_path / "current").symlink_to(bart)
    with Server(model=link) as server:
        before = server.status()["revision"]
        link.unlink()
        link.symlink_to(t5)
        reload(server)
        assert server.status()["revision"] != before


@pytest.mark.parametrize("fills_up_later", [False, True])
def test_a_model_that_does_not_fit_is_given_up(bart, t5, tmp_path, fills_up_later):
    shutil.copytree(bart, folder := tmp_path / "model")
    body, limit = {"instances": [TEXT]}, 1 << 40

    def children():
        return set(psutil.Process().children(recursive=True))

    async def main():
        async with Service(Settings(model=folder, threads=1)) as service:
            expected, before = await service.predict(body), children()
            files = {
                "pod/memory.max": limit,
                "pod/memory.stat": f"anon {limit * (not fills_up_later)}",
            }
            service.models.pools.supervisor.cgroup = cgroup(tmp_path, files)
            put(t5, folder)
            service.reload()
            while "reload_error" not in service.status():
                if children() != before:
                    (tmp_path / "pod/memory.stat").write_text(f"anon {limit}")
                await asyncio.sleep(0.01)
            assert "no room for both" in service.status()["reload_error"]
            assert await service.predict(body) == expected
            await asyncio.to_thread(eventually, lambda: are_gone(children() - before))

    asyncio.run(main())


@pytest.mark.parametrize("program", [(SEQSERVE, "serve"), (GENIENLP, "kfserver")])
def test_a_signal_before_there_is_anything_to_reload(bart, program):
    command = [*program, *flags(model=bart, http_port=0, grpc_port=0)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: "pandas" in Path(f"/proc/{process.pid}/maps").read_text())
            process.send_signal(signal.SIGHUP)  # KServe, which imports pandas, is still loading
            assert any("Ready" in line for line in process.stderr)
        finally:
            process.kill()
