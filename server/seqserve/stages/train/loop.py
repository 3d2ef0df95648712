"""The training loop. It runs to a clock, and not to a number of steps.

The learning rate warms up and then falls to 0 as the time or the epochs run out, whichever is
first. At even intervals the model is validated and checkpointed, with the best weights so far.
Under `accelerate launch`, each process runs this, and the first one decides for all.
"""

import json
import math
import random
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count
from typing import Any

import torch
import transformers
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.utils import broadcast
from tqdm import tqdm

from seqserve.contract import wire
from seqserve.contract.errors import StartError
from seqserve.contract.training import TrainingJob, TrainingPair, WorkFolder
from seqserve.formats.atomic import open_atomically
from seqserve.stages.pretrained import load_model
from seqserve.stages.pretrained_tokenizer import load_tokenizer
from seqserve.stages.train import batches
from seqserve.stages.train.labels import with_label_tokens
from seqserve.stages.train.model import (
    choose_what_learns,
    default_learning_rate,
    parameter_groups,
    save,
)

WARM_UP_SHARE = 0.04
CHECKPOINTS = 6  # in a run, and more in a long one
MAX_CHECKPOINT_SECONDS = 180  # the most work that a kill can cost
DEFAULT_EPOCHS, TRANSLATOR_EPOCHS = 30, 4
MIN_STEPS = 300  # A few rows need more epochs than those.
_WAIT_FOR_FIRST_PROCESS = timedelta(hours=12)  # which prepares the rows and scores them first


@dataclass
class _TrainingProgress:
    """What a checkpoint keeps, besides the weights and the optimiser's state."""

    share_done: float = 0.0
    steps: int = 0
    rows: int = 0
    training_seconds: float = 0.0
    command_seconds: float = 0.0  # of all runs, up to the checkpoint
    best_step: int = 0
    best_scores: list[float] = field(default_factory=list)  # of each row of the validation


def train(work: WorkFolder) -> None:
    """Train as the folder's job says, and save the best model as its result."""
    accelerator = Accelerator(
        mixed_precision="bf16" if _has_fast_bfloat16() else "no",
        kwargs_handlers=[InitProcessGroupKwargs(timeout=_WAIT_FOR_FIRST_PROCESS)],
    )
    accelerator.wait_for_everyone()  # The first process has written the job once it is here.
    job: TrainingJob = wire.decode(work.job.read_bytes())
    torch.set_num_threads(max(1, job.threads // accelerator.num_processes))
    torch.set_flush_denormal(True)  # Tiny gradients are otherwise many times slower on a CPU.
    torch.manual_seed(job.seed)
    try:
        _Training(job, work, accelerator).run()
    except torch.OutOfMemoryError:
        raise StartError("The GPU ran out of memory. Lower --batch_size, or add --lora") from None
    accelerator.end_training()


def _has_fast_bfloat16() -> bool:
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class _Training:
    """One run of the loop, which may go on from a checkpoint."""

    def __init__(self, job: TrainingJob, work: WorkFolder, accelerator: Accelerator) -> None:
        model = load_model(transformers.AutoModelForSeq2SeqLM, job.model_folder)
        self._tokenizer = load_tokenizer(job.model_folder)
        job = with_label_tokens(job, model, self._tokenizer)
        self._job, self._work, self._accelerator = job, work, accelerator
        self._plain_model = choose_what_learns(model, job).to(accelerator.device)
        self._weights = {
            name: weight
            for name, weight in self._plain_model.named_parameters()
            if weight.requires_grad
        }
        self._peak_rate = job.learning_rate or default_learning_rate(self._plain_model, job)
        groups = parameter_groups(self._plain_model, self._peak_rate)
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True)
        self._model = accelerator.prepare(self._plain_model)
        self._progress = _TrainingProgress()
        self._pause_seconds = 0.0  # that a validation takes, as the last one will
        self._best_weights: dict[str, torch.Tensor] = {}
        if work.checkpoint.exists():
            self._resume()
        self._earlier_seconds = self._progress.command_seconds

    def run(self) -> None:
        """Train until the time or the epochs are used up, or the command asks it to stop."""
        job, progress = self._job, self._progress
        epochs = job.epochs or self._default_epochs()
        seconds_left = job.seconds - job.seconds_to_finish - self._command_seconds()
        began, share_at_start = time.monotonic(), progress.share_done
        interval = min(1 / CHECKPOINTS, MAX_CHECKPOINT_SECONDS / job.seconds)
        next_checkpoint = share_at_start + interval
        bar = tqdm(
            total=1.0,
            initial=share_at_start,
            bar_format="Training: {percentage:3.0f}%|{bar}| {remaining} left",
            disable=None if self._accelerator.is_main_process else True,
            leave=False,
        )
        for batch in self._batches() if progress.share_done < 1 else ():
            self._step(batch)
            by_time = (time.monotonic() - began) / max(seconds_left - self._pause_seconds, 1e-3)
            share_done = max(
                share_at_start + (1 - share_at_start) * by_time,
                progress.rows / (epochs * len(job.training)),
            )
            decision = torch.tensor([min(1.0, share_done), self._work.stop.exists()])
            progress.share_done, must_stop = broadcast(decision.to(self._device)).tolist()
            bar.update(progress.share_done - bar.n)
            if progress.share_done == 1 or must_stop:
                break
            if next_checkpoint <= progress.share_done < 1 - interval / 2:
                next_checkpoint += interval
                pace = (time.monotonic() - began) / (progress.share_done - share_at_start)
                self._validate(seconds_left=pace * (1 - progress.share_done))
                self._save_checkpoint()
        bar.close()
        self._validate(seconds_left=0)
        if self._accelerator.is_main_process:
            self._save_result()

    @property
    def _device(self) -> str:
        return str(self._accelerator.device)

    def _default_epochs(self) -> float:
        if self._job.translates:
            return TRANSLATOR_EPOCHS
        rows_in_a_step = min(self._job.batch_size, len(self._job.training))
        return max(DEFAULT_EPOCHS, MIN_STEPS * rows_in_a_step / len(self._job.training))

    def _command_seconds(self) -> float:
        return self._earlier_seconds + time.time() - self._job.started

    def _batches(self) -> Iterator[list[TrainingPair]]:
        """Yield this process's batches for ever, from the step that a checkpoint had reached."""
        job, accelerator = self._job, self._accelerator
        rng, numbers = random.Random(job.seed), count()
        first_step = self._progress.steps
        while True:
            for batch in batches.epoch_batches(job.training, job.batch_size, rng):
                step, process = divmod(next(numbers), accelerator.num_processes)
                if step >= first_step and process == accelerator.process_index:
                    yield batch

    def _forward(self, model: Any, batch: list[TrainingPair]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits, as [rows, tokens, vocabulary], and the labels, as [rows, tokens]."""
        arguments = batches.as_tensors(batch, self._plain_model.generation_config, self._device)
        labels = arguments.pop("labels")
        return model(**arguments, use_cache=False).logits, labels

    def _step(self, batch: list[TrainingPair]) -> None:
        progress, began = self._progress, time.monotonic()
        warmth = min(1.0, max(progress.share_done / WARM_UP_SHARE, 0.05))
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_rate"] * warmth * (1 - progress.share_done)
        logits, labels = self._forward(self._model, batch)
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        self._accelerator.backward(loss)
        norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), 1.0, foreach=True)
        if not math.isfinite(norm):
            raise StartError("Training has diverged. Lower --learning_rate, and add --overwrite")
        self._optimizer.step()
        self._optimizer.zero_grad()
        progress.steps += 1
        progress.rows += len(batch) * self._accelerator.num_processes
        progress.training_seconds += time.monotonic() - began

    @torch.no_grad()
    def _validate(self, seconds_left: float) -> None:
        """Score each held-out row by its share of tokens that are right, and keep the best weights.

        Later weights take the place of the best unless they are worse by more than noise.
        """
        if not self._accelerator.is_main_process:
            return
        progress, scores, began = self._progress, [], time.monotonic()
        for batch in batches.batches_by_length(self._job.validation, self._job.batch_size):
            logits, labels = self._forward(self._plain_model, batch)
            lengths = (labels != batches.IGNORED_LABEL).sum(dim=1)
            scores += ((logits.argmax(dim=-1) == labels).sum(dim=1) / lengths).tolist()
        changes = torch.tensor(scores) - torch.tensor(progress.best_scores or scores)
        standard_error = changes.std(correction=0) / math.sqrt(len(scores))
        if changes.mean() >= -1.5 * standard_error:
            progress.best_step, progress.best_scores = progress.steps, scores
            self._best_weights = {
                name: weight.to("cpu", copy=True) for name, weight in self._weights.items()
            }
        self._pause_seconds = time.monotonic() - began
        line = (
            f"{progress.share_done:4.0%}: {progress.rows / len(self._job.training):.1f} epochs, "
            f"{sum(scores) / len(scores):.1%} of held-out tokens right"
        )
        if seconds_left:
            line += f", {tqdm.format_interval(seconds_left)} left"
        tqdm.write(f"{line}.", sys.stderr)

    def _save_checkpoint(self) -> None:
        if not self._accelerator.is_main_process:
            return
        self._progress.command_seconds = self._command_seconds()
        is_best = self._progress.best_step == self._progress.steps
        checkpoint = {
            "progress": vars(self._progress),
            "weights": self._best_weights if is_best else self._weights,  # which is stored once
            "best_weights": self._best_weights,
            "optimizer": self._optimizer.state_dict(),
        }
        with open_atomically(self._work.checkpoint) as file:
            torch.save(checkpoint, file)

    def _resume(self) -> None:
        checkpoint = torch.load(self._work.checkpoint, map_location="cpu", weights_only=True)
        self._plain_model.load_state_dict(checkpoint["weights"], strict=False)
        self._optimizer.load_state_dict(checkpoint["optimizer"])
        self._best_weights = checkpoint["best_weights"]
        self._progress = _TrainingProgress(**checkpoint["progress"])
        if self._accelerator.is_main_process:
            print(f"Going on from {self._progress.share_done:.0%}.", file=sys.stderr)

    def _save_result(self) -> None:
        progress = self._progress
        self._plain_model.load_state_dict(self._best_weights, strict=False)
        save(self._plain_model, self._tokenizer, self._job, self._work.result)
        report = {
            "steps": progress.steps,
            "best_step": progress.best_step,
            "epochs": progress.rows / len(self._job.training),
            "seconds": progress.training_seconds,
            "rows_a_second": progress.rows / max(progress.training_seconds, 1e-9),
            "learning_rate": self._peak_rate,
            "device": self._accelerator.device.type,
        }
        self._work.report.write_text(json.dumps(report))
        # safetensors keeps its files from other users, such as the one that a pod runs as.
        for file in self._work.result.glob("*.safetensors"):
            shutil.copymode(self._work.report, file)
