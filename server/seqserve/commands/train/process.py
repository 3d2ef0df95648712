"""Runs the torch side of training in a process of its own, which ends if this one does."""

import os
import signal
import subprocess
import sys
from types import FrameType

from seqserve.contract import wire
from seqserve.contract.errors import StartError
from seqserve.contract.training import TrainingJob, VocabularyJob, WorkFolder
from seqserve.formats.atomic import write_atomically
from seqserve.workers import linux


def extend_vocabulary(job: VocabularyJob, work: WorkFolder) -> None:
    """Give the model the characters that it lacks. Raises StartError."""
    write_atomically(work.job, wire.encode(job))
    _run("vocabulary", work, {})


def train(job: TrainingJob, work: WorkFolder) -> bool:
    """Train, and return whether Ctrl-C ended it early. A second Ctrl-C ends the command."""

    def ask_to_stop(_signal: int, _frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        work.stop.touch()
        print("\nStopping, to keep the best model so far.", file=sys.stderr)

    write_atomically(work.job, wire.encode(job))
    work.stop.unlink(missing_ok=True)
    previous_handler = signal.signal(signal.SIGINT, ask_to_stop)
    try:
        join_training(work, job.uses_cpu)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    return work.stop.exists()


def join_training(work: WorkFolder, uses_cpu: bool) -> None:
    """Run this process's part of the training. Raises StartError."""
    on_cpu = {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": ""}
    _run("train", work, on_cpu if uses_cpu else {})


def _run(step: str, work: WorkFolder, variables: dict[str, str]) -> None:
    parent = os.getpid()
    done = subprocess.run(
        [sys.executable, "-P", "-m", "seqserve.stages.train", step, str(work.path)],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # so that Ctrl-C reaches only the command
        preexec_fn=lambda: linux.die_with(parent),
    )
    if done.returncode == -signal.SIGKILL:
        raise StartError(
            "Training was killed, most likely for want of memory. The same command goes on from "
            "the last checkpoint. If it is killed again, lower --batch_size or add --lora"
        )
    if done.returncode:
        raise StartError("Training failed. Once its cause is mended, the same command goes on")
