"""One model that is split over two devices, through a real server."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import seqserve
from seqserve.contract.errors import StartError
from seqserve.stages.generate.stage import GenerateStage
from support import engines
from support.server import Server, are_gone, eventually, flags, run_main, together

TEXTS = ["hello", "find me a movie with chris pratt", "the lazy dog " * 60]
DECODINGS = [{}, {"num_beams": 3}, {"do_sample": True, "seed": 1}, {"choices": ["a", "the dog"]}]


def answers_of(predictions):
    return [prediction["answer"] for prediction in predictions]


def served_answers(server):
    return together(lambda decoding: answers_of(server.predict(*TEXTS, **decoding)), DECODINGS)


def rank_processes(server):
    def ready_workers():
        return [worker for worker in server.status()["workers"] if worker["state"] == "ready"]

    (worker,) = eventually(ready_workers)
    return [psutil.Process(pid) for pid in (worker["pid"], *worker["helpers"])]


def answers_across_a_signal(server, rank, number):
    """Return the answers to requests that are in the queue when one rank gets that signal."""
    ranks = rank_processes(server)
    os.kill(ranks[rank].pid, signal.SIGSTOP)  # so that no request ends before the signal
    with ThreadPoolExecutor(1) as caller:
        answers = caller.submit(served_answers, server)
        eventually(lambda: server.metric("queue_depth"))
        os.kill(ranks[rank].pid, number)
    eventually(lambda: are_gone(ranks))
    return answers.result()


@pytest.mark.parametrize(("name", "kernels"), [("bart", "off"), ("t5", "auto")])
def test_the_answers_of_one_device_whatever_happens_to_a_rank(request, name, kernels):
    model = request.getfixturevalue(name)
    with seqserve.load(model, threads=1) as one_device:
        expected = [answers_of(one_device.predict(TEXTS, **decoding)) for decoding in DECODINGS]
    with Server(model=model, kernels=kernels, devices="cpu+cpu", stall_timeout=2) as server:
        assert served_answers(server) == expected
        listening_addresses = {
            connection.laddr.ip
            for process in rank_processes(server)
            for connection in process.connections()
            if connection.status == "LISTEN"
        }
        assert listening_addresses == {"127.0.0.1"}
        for rank in (0, 1):
            for number in (signal.SIGKILL, signal.SIGSTOP):
                assert answers_across_a_signal(server, rank, number) == expected
        assert (server.restarts(), server.metric("quarantined_inputs")) == (4, 0)
        descendants = server.descendants()
    eventually(lambda: are_gone(descendants))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"devices": "cpu+cpu+cpu"}, "4 attention heads do not divide among 3"),
        ({"devices": "cpu+cuda:0"}, "devices should be"),
    ],
)
def test_refusals(bart, settings, cause):
    assert cause in run_main("predict", "a", *flags(model=bart, **settings)).stderr


def test_the_transformers_engine_is_refused(bart):
    with pytest.raises(StartError, match="only the native engine"):
        GenerateStage(engines.config(bart, devices=["cpu+cpu"], engine="transformers"))
