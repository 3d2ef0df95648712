"""Each fault of the drill: how it is caused, and when the server has got over it."""

import itertools
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from seqserve.commands.drill.target import Target
from seqserve.contract import fault_triggers
from seqserve.contract.devices import is_cpu, ranks

POLL_SECONDS = 0.01
_HUGE = "huge"  # a caller
_variants = itertools.count()  # an input that was sent before would be refused from quarantine


@dataclass(frozen=True)
class Scenario:
    stage: str
    name: str
    cause: Callable[[Target, str], bool]  # returns whether the server did what it should

    def run(self, target: Target) -> tuple[bool, float]:
        """Also the seconds from the fault until the stage has all its workers serving again."""
        limits = target.status()["limits"]
        patience = limits["start_timeout"] + limits["stall_timeout"]
        # Standbys too: a fault that comes before the last one's standby is warm waits for it.
        _wait(lambda: all(w["state"] != "starting" for w in target.status()["workers"]), patience)
        full = len(_serving(target, self.stage))
        began = time.monotonic()
        behaved = self.cause(target, self.stage)
        recovered = _wait(lambda: len(_serving(target, self.stage)) == full, patience)
        return behaved and recovered, time.monotonic() - began


def scenarios(status: Any) -> list[Scenario]:
    found = []
    for stage, device in {w["stage"]: w["device"] for w in status["workers"]}.items():
        broken = "broken context (stand-in)" if is_cpu(device) else "device-side assert"
        found += [
            Scenario(stage, "kill -9", partial(_signal, signal.SIGKILL)),
            Scenario(stage, "segfault", partial(_once, "segfault")),
            Scenario(stage, "abort", partial(_once, "abort")),
            Scenario(stage, "exit with code 0", partial(_once, "exit")),
            Scenario(stage, broken, partial(_once, "assert")),
            Scenario(stage, "SIGSTOP", partial(_signal, signal.SIGSTOP)),
            Scenario(stage, "hang that holds the GIL", partial(_once, "hang")),
            Scenario(stage, "out of memory", partial(_survived, "out_of_memory")),
            Scenario(stage, "fails everything for 100 ms", partial(_survived, "spell")),
            Scenario(stage, "busy, with no headway", partial(_once, "spin")),
            Scenario(stage, "a segfault in the replay of a kill", _during_replay),
            Scenario(stage, "a kill in the search for an input", _during_search),
            Scenario(stage, f"input: {broken}", partial(_guilty, "assert", "crash")),
            Scenario(stage, "input: exception", partial(_guilty, "exception", "exception")),
            Scenario(stage, "input: NaN", partial(_guilty, "nan", "not_a_number")),
        ]
        if len(ranks(device)) > 1:
            found += [
                Scenario(stage, f"{name}, second rank", partial(_signal_helper, number))
                for name, number in (("kill -9", signal.SIGKILL), ("SIGSTOP", signal.SIGSTOP))
            ]
    if len({scenario.stage for scenario in found}) > 1:
        found.append(Scenario("generate", "kill -9 of both stages at once", _kill_both))
    if status["engine"]:
        found += [
            Scenario("generate", "a huge legal request, then abandoned", _abandon),
            Scenario("generate", "the same, with a kill", partial(_abandon, kills=True)),
        ]
    return sorted(found, key=lambda scenario: scenario.stage)


def _serving(target: Target, stage: str) -> set[int]:
    workers = target.status()["workers"]
    return {w["pid"] for w in workers if w["stage"] == stage and w["state"] == "ready"}


def _wait(done: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def _one_goes(target: Target, stage: str, pids: set[int]) -> bool:
    patience = 2 * target.status()["limits"]["stall_timeout"] + 30
    return _wait(lambda: not pids <= _serving(target, stage), patience)


def _signal(number: int, target: Target, stage: str) -> bool:
    pid = min(_serving(target, stage))
    os.kill(pid, number)
    return _one_goes(target, stage, {pid})


def _signal_helper(number: int, target: Target, stage: str) -> bool:
    worker = next(w for w in target.status()["workers"] if w["helpers"] and w["state"] == "ready")
    os.kill(worker["helpers"][0], number)
    return _one_goes(target, stage, {worker["pid"]})


def _once(fault: str, target: Target, stage: str) -> bool:
    pids = _serving(target, stage)
    fault_triggers.arm(target.folder, stage, fault)
    return _one_goes(target, stage, pids)


def _survived(fault: str, target: Target, stage: str) -> bool:
    """A fault that need not end the worker. It is over once a request has passed after it."""
    armed = fault_triggers.arm(target.folder, stage, fault)
    return _wait(lambda: not armed.exists(), 30) and _answers(target)


def _during_replay(target: Target, stage: str) -> bool:
    killed = _signal(signal.SIGKILL, target, stage)
    armed = fault_triggers.arm(target.folder, stage, "segfault")
    return killed and _wait(lambda: not armed.exists(), 30) and _answers(target)


def _during_search(target: Target, stage: str) -> bool:
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(_guilty, "exception", "exception", target, stage)
        time.sleep(POLL_SECONDS)
        return _signal(signal.SIGKILL, target, stage) and search.result()


def _kill_both(target: Target, stage: str) -> bool:
    pids = {name: min(_serving(target, name)) for name in ("annotate", stage)}
    for pid in pids.values():
        os.kill(pid, signal.SIGKILL)
    return all(_one_goes(target, name, {pid}) for name, pid in pids.items()) and _answers(target)


def _abandon(target: Target, stage: str, kills: bool = False) -> bool:
    """Its caller hangs up once a worker has some of it. None of it may be left."""
    limits = target.status()["limits"]
    parameters = {"num_beams": limits["max_beams"], "do_sample": False}
    parameters |= {"max_new_tokens": limits["max_output_tokens"], "on_error": "fail"}
    texts = [f"count from {number} to a thousand" for number in range(limits["max_instances"])]

    def is_held() -> bool:
        held = (one for worker in target.status()["workers"] for one in worker["holds"])
        return any(one["caller"] == _HUGE for one in held)

    def is_generating() -> bool:
        return any(one["caller"] == _HUGE and one["running"] for one in target.status()["callers"])

    with target.unanswered(_HUGE, {"instances": texts, "parameters": parameters}):
        behaved = _wait(is_generating, 30) and (not kills or _signal(signal.SIGKILL, target, stage))
    return behaved and _wait(lambda: not is_held(), limits["stall_timeout"]) and _answers(target)


def _answers(target: Target) -> bool:
    return target.predict("hi", max_new_tokens=1).is_success


def _guilty(fault: str, reason: str, target: Target, stage: str) -> bool:
    text, seed = fault_triggers.trigger(stage, fault, next(_variants))
    reply = target.predict(text, seed=seed).json()
    return bool(reply.get("details") == [{"instance": 0, "stage": stage, "reason": reason}])
