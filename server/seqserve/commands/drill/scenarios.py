"""Each fault of the drill: how it is caused, and how to tell that the server has got over it.

A fault is caused by a signal, by a file that arms the stage's next step, or by a special input.
Each function that causes one returns whether the server then did what it should.
"""

import contextlib
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from seqserve.commands.drill import surroundings
from seqserve.commands.drill.target import PrivateServer
from seqserve.contract import fault_triggers
from seqserve.contract.devices import is_cpu, ranks

POLL_SECONDS = 0.01
PATIENCE_SECONDS = 30  # for something that should happen at once
_HUGE_CALLER = "huge"
# Each bad input is new, since one that was sent before would be refused from quarantine.
_input_variants = itertools.count()


@dataclass(frozen=True)
class Scenario:
    """One fault in one stage."""

    stage: str
    name: str
    cause: Callable[[PrivateServer, str], bool]  # takes the stage's name

    def run(self, target: PrivateServer) -> tuple[bool, float]:
        """Cause the fault, and return whether the server handled it and recovered.

        Also return the seconds from the fault until all the stage's workers were serving again.
        """
        limits = target.status()["limits"]
        patience = limits["start_timeout"] + limits["stall_timeout"]
        # A fault that came before the last one's standby was warm would have to wait for it.
        _wait_until(lambda: not _has_starting_worker(target), patience)
        worker_count = len(_ready_pids(target, self.stage))
        began = time.monotonic()
        handled = self.cause(target, self.stage)
        recovered = _wait_until(
            lambda: len(_ready_pids(target, self.stage)) == worker_count, patience
        )
        return handled and recovered, time.monotonic() - began


def scenarios(target: PrivateServer) -> list[Scenario]:
    """Return the scenarios for a server, stage by stage."""
    status = target.status()
    device_of_stage = {worker["stage"]: worker["device"] for worker in status["workers"]}
    causes = {stage: _causes_in_stage(device) for stage, device in device_of_stage.items()}
    if len(causes) > 1:
        causes["generate"]["kill -9 of both stages at once"] = _kill_both_stages
    if status["engine"]:  # it has a generator
        causes["generate"] |= {
            "a huge legal request, then abandoned": _abandon_huge_request,
            "the same, with a kill": partial(_abandon_huge_request, with_kill=True),
            "memory taken by something else": surroundings.blames_nothing_for_pressure,
        }
        if target.predict("hi", regex="[a-z]").is_success:  # its tokenizer allows constraints
            causes["helper"] = {
                "kill -9": partial(_signal_helpers, signal.SIGKILL),
                "SIGSTOP": partial(_signal_helpers, signal.SIGSTOP),
            }
    causes["front"] = {"nobody reads the log": surroundings.answers_with_stuck_log}
    if target.language_pair():
        causes["front"]["a full disk, under a document"] = surroundings.document_outlasts_full_disk
    return [
        Scenario(stage, name, cause)
        for stage in sorted(causes)
        for name, cause in causes[stage].items()
    ]


def _causes_in_stage(device: str) -> dict[str, Callable[[PrivateServer, str], bool]]:
    """Return the faults that any stage on this device can have, by their names in the report."""
    broken_context = "broken context (stand-in)" if is_cpu(device) else "device-side assert"
    causes: dict[str, Callable[[PrivateServer, str], bool]] = {
        "kill -9": partial(_signal_worker, signal.SIGKILL),
        "segfault": partial(_arm_fatal_fault, "segfault"),
        "abort": partial(_arm_fatal_fault, "abort"),
        "exit with code 0": partial(_arm_fatal_fault, "exit"),
        broken_context: partial(_arm_fatal_fault, "assert"),
        "SIGSTOP": partial(_signal_worker, signal.SIGSTOP),
        "hang that holds the GIL": partial(_arm_fatal_fault, "hang"),
        "out of memory": partial(_arm_fault, "out_of_memory"),
        "fails everything for 100 ms": partial(_arm_fault, "spell"),
        "busy, with no headway": partial(_arm_fatal_fault, "spin"),
        "a segfault in the replay of a kill": _segfault_during_replay,
        "a kill in the search for an input": _kill_during_search,
        f"input: {broken_context}": partial(_send_bad_input, "assert", "crash"),
        "input: exception": partial(_send_bad_input, "exception", "exception"),
        "input: NaN": partial(_send_bad_input, "nan", "not_a_number"),
    }
    if len(ranks(device)) > 1:
        causes["kill -9, second rank"] = partial(_signal_second_rank, signal.SIGKILL)
        causes["SIGSTOP, second rank"] = partial(_signal_second_rank, signal.SIGSTOP)
    return causes


def _signal_worker(signal_number: int, target: PrivateServer, stage: str) -> bool:
    pid = min(_ready_pids(target, stage))
    os.kill(pid, signal_number)
    return _wait_for_loss(target, stage, {pid})


def _signal_helpers(signal_number: int, target: PrivateServer, _stage: str) -> bool:
    """Signal every worker that checks constraints. A request with a new one must still pass."""
    helpers = [helper for helper in target.status()["helpers"] if helper["stage"] == "constraints"]
    pids = [helper["pid"] for helper in helpers if helper["state"] == "ready"]
    for pid in pids:
        os.kill(pid, signal_number)
    # Only the first stays stopped, or the job would wait for each of them in turn.
    resuming = threading.Timer(target.status()["limits"]["stall_timeout"] / 2, _resume, [pids[1:]])
    resuming.start()
    reply = target.predict("hi", regex=f"[a-z]|a{{{next(_input_variants) + 1}}}", max_new_tokens=4)
    resuming.cancel()
    _resume(pids)
    return reply.is_success


def _resume(pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def _signal_second_rank(signal_number: int, target: PrivateServer, stage: str) -> bool:
    """Signal a helper of a worker that is split over devices. The whole worker must go."""
    workers = target.status()["workers"]
    worker = next(worker for worker in workers if worker["helpers"] and worker["state"] == "ready")
    os.kill(worker["helpers"][0], signal_number)
    return _wait_for_loss(target, stage, {worker["pid"]})


def _arm_fatal_fault(fault: str, target: PrivateServer, stage: str) -> bool:
    """Cause a fault in the stage's next step, which must end one of its workers."""
    pids = _ready_pids(target, stage)
    fault_triggers.arm(target.folder, stage, fault)
    return _wait_for_loss(target, stage, pids)


def _arm_fault(fault: str, target: PrivateServer, stage: str) -> bool:
    """Cause a fault that need not end a worker. It is over once a later request is answered."""
    trigger_file = fault_triggers.arm(target.folder, stage, fault)
    has_fired = _wait_until(lambda: not trigger_file.exists(), PATIENCE_SECONDS)
    return has_fired and _is_answering(target)


def _segfault_during_replay(target: PrivateServer, stage: str) -> bool:
    """Kill a worker, and crash the next step, which runs the dead worker's jobs again."""
    was_killed = _signal_worker(signal.SIGKILL, target, stage)
    return was_killed and _arm_fault("segfault", target, stage)


def _kill_during_search(target: PrivateServer, stage: str) -> bool:
    """Kill a worker while the supervisor searches a failed batch for the input to blame."""
    with ThreadPoolExecutor(1) as pool:
        is_blamed = pool.submit(_send_bad_input, "exception", "exception", target, stage)
        time.sleep(POLL_SECONDS)
        return _signal_worker(signal.SIGKILL, target, stage) and is_blamed.result()


def _kill_both_stages(target: PrivateServer, stage: str) -> bool:
    pid_of_stage = {name: min(_ready_pids(target, name)) for name in ("annotate", stage)}
    for pid in pid_of_stage.values():
        os.kill(pid, signal.SIGKILL)
    are_gone = all(_wait_for_loss(target, name, {pid}) for name, pid in pid_of_stage.items())
    return are_gone and _is_answering(target)


def _abandon_huge_request(target: PrivateServer, stage: str, with_kill: bool = False) -> bool:
    """Send the largest legal request, and hang up once it runs. No worker may keep any of it."""
    limits = target.status()["limits"]
    parameters = {
        "num_beams": limits["max_beams"],
        "do_sample": False,
        "max_new_tokens": limits["max_output_tokens"],
        "on_error": "fail",
    }
    texts = [f"count from {number} to a thousand" for number in range(limits["max_instances"])]

    def is_running() -> bool:
        callers = target.status()["callers"]
        return any(caller["caller"] == _HUGE_CALLER and caller["running"] for caller in callers)

    def is_released() -> bool:
        holdings = (held for worker in target.status()["workers"] for held in worker["holds"])
        return all(held["caller"] != _HUGE_CALLER for held in holdings)

    with target.unanswered(_HUGE_CALLER, {"instances": texts, "parameters": parameters}):
        if not _wait_until(is_running, PATIENCE_SECONDS):
            return False
        if with_kill and not _signal_worker(signal.SIGKILL, target, stage):
            return False
    return _wait_until(is_released, limits["stall_timeout"]) and _is_answering(target)


def _send_bad_input(fault: str, reason: str, target: PrivateServer, stage: str) -> bool:
    """Send an input that causes the fault whenever it runs. It must be refused with `reason`."""
    text, seed = fault_triggers.trigger(stage, fault, next(_input_variants))
    reply = target.predict(text, seed=seed).json()
    return bool(reply.get("details") == [{"instance": 0, "stage": stage, "reason": reason}])


def _ready_pids(target: PrivateServer, stage: str) -> set[int]:
    return {
        worker["pid"]
        for worker in target.status()["workers"]
        if worker["stage"] == stage and worker["state"] == "ready"
    }


def _has_starting_worker(target: PrivateServer) -> bool:
    return any(worker["state"] == "starting" for worker in target.status()["workers"])


def _is_answering(target: PrivateServer) -> bool:
    return target.predict("hi", max_new_tokens=1).is_success


def _wait_for_loss(target: PrivateServer, stage: str, pids: set[int]) -> bool:
    """Return whether the server stops counting any one of these workers as ready, in time."""
    patience = 2 * target.status()["limits"]["stall_timeout"] + PATIENCE_SECONDS
    return _wait_until(lambda: not pids <= _ready_pids(target, stage), patience)


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """Return whether the condition comes true within this time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True
