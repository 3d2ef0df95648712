"""How a server ends."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.clients import over_grpc, request, strings
from support.server import Server, are_gone, error_of, eventually

CUSTOM = {"annotator": "support.annotators:Capitals", "stall_timeout": 100}
# `seqserve serve`, but it retries a failed start sooner. test_policies.py has the real delays.
SERVE_WITH_SHORT_DELAYS = """
import sys
from seqserve.commands.main import main
from seqserve.workers import restart

restart.FIRST_DELAY = 0.2
sys.exit(main(["serve", *sys.argv[1:]]))
"""


def test_sigterm_drains_rest_and_grpc(bart, tmp_path):
    hold = tmp_path / "hold"
    with Server(model=bart, **CUSTOM) as server, ThreadPoolExecutor() as callers:
        expected = server.answer(f"wait {hold}")
        family = server.descendants()
        hold.touch()
        by_rest = callers.submit(server.answer, f"wait {hold}")
        by_grpc = callers.submit(over_grpc, server, request([f"wait {hold}"]))
        eventually(lambda: server.metric("queue_depth") == 2)

        server.process.terminate()

        eventually(lambda: server.http.get("/v2/health/ready").status_code == 503)
        error_of(server.post("too late"), 503, "not_ready")
        hold.unlink()
        assert [by_rest.result(), *strings(by_grpc.result(), "answer")] == [expected] * 2
        assert server.process.wait() == 0
        assert are_gone(family)


@pytest.mark.parametrize("loaded", [False, True])
def test_ctrl_c_prints_no_traceback(bart, loaded):
    with Server(model=bart, wait=loaded) as server:
        family = eventually(server.descendants)
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait() == 0
        assert "Traceback" not in server.log
        assert are_gone(family)


def test_sigkill_while_loading_leaves_no_descendant(bart):
    with Server(model=bart, wait=False, **CUSTOM) as server:
        family = eventually(server.descendants)
        server.process.kill()
        eventually(lambda: are_gone(family), "the templates to go")


def test_sigkill_leaves_no_idle_busy_or_stopped_descendant(bart, tmp_path):
    """The standbys are idle, the annotator is busy, and the generator is stopped."""
    hold = tmp_path / "hold"
    hold.touch()
    with Server(model=bart, standby=True, **CUSTOM) as server:
        standbys = {server.pid(stage, "standby") for stage in ("annotate", "generate")}
        family = server.descendants()
        assert standbys < {process.pid for process in family}
        with server.unread({"instances": [f"wait {hold}"]}):
            eventually(lambda: server.metric("queue_depth") == 1)
            os.kill(server.pid("generate"), signal.SIGSTOP)
            server.process.kill()
            eventually(lambda: are_gone(family), "the workers to go")


def test_when_no_replacement_can_start(bart, tmp_path):
    broken = tmp_path / "broken"
    command = [sys.executable, "-c", SERVE_WITH_SHORT_DELAYS]
    settings = {"model": bart, "http_port": 0, "grpc_port": 0, "threads": 1} | CUSTOM
    with Server(command, env={"BREAK_START_WITH": str(broken)}, **settings) as server:

        def break_the_annotator():
            broken.touch()
            os.kill(server.pid("annotate"), signal.SIGKILL)
            eventually(lambda: server.http.get("/v2/health/ready").status_code == 503)

        break_the_annotator()
        error_of(server.post("hello"), 503, "not_ready")
        assert server.http.get("/v2/health/live").status_code == 200
        broken.unlink()
        eventually(lambda: server.post("hello").status_code == 200)

        break_the_annotator()
        assert server.process.wait() == 1
        assert server.log.splitlines()[-1] == (
            "seqserve: No annotate worker could start in 6 attempts: OSError: the disk has gone."
        )
        assert "Traceback" not in server.log
