"""One model on two devices, through a real server."""

import os
import signal

import psutil
import pytest

from support.server import Server, are_gone, eventually, flags, run, together

TEXTS = ["hello", "find me a movie with chris pratt", "the lazy dog " * 60]
WAYS = [{}, {"num_beams": 3}, {"do_sample": True, "seed": 1}, {"choices": ["a", "the dog"]}]


def answers(server):
    return together(lambda way: [one["answer"] for one in server.predict(*TEXTS, **way)], WAYS)


def group(server):
    (worker,) = eventually(lambda: [w for w in server.status()["workers"] if w["state"] == "ready"])
    return [psutil.Process(pid) for pid in (worker["pid"], *worker["helpers"])]


@pytest.mark.parametrize(("name", "kernels"), [("bart", "off"), ("t5", "auto")])
def test_the_answers_of_one_device_whatever_happens_to_a_rank(request, name, kernels):
    settings = {"model": request.getfixturevalue(name), "kernels": kernels, "stall_timeout": 3}
    with Server(**settings) as alone:
        expected = answers(alone)
    with Server(**settings, devices="cpu+cpu") as server:
        assert answers(server) == expected
        listening = [c for p in group(server) for c in p.connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
        for rank in (0, 1):
            for number in (signal.SIGKILL, signal.SIGSTOP):
                ranks = group(server)
                os.kill(ranks[rank].pid, signal.SIGSTOP)

                def meddle(pid=ranks[rank].pid, number=number):
                    eventually(lambda: server.metric("queue_depth"))
                    os.kill(pid, number)

                assert (
                    together(lambda call: call(), [lambda: answers(server), meddle])[0] == expected
                )
                eventually(lambda ranks=ranks: are_gone(ranks))
        assert (server.restarts(), server.metric("quarantined_inputs")) == (4, 0)
        everyone = server.descendants()
    eventually(lambda: are_gone(everyone))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"devices": "cpu+cpu+cpu"}, "4 attention heads do not divide among 3"),
        ({"devices": "cpu+cpu", "engine": "transformers"}, "only the native engine"),
        ({"devices": "cpu+cuda:0"}, "devices should be"),
    ],
)
def test_refusals(bart, settings, cause):
    assert cause in run("predict", "a", *flags(model=bart, **settings)).stderr
