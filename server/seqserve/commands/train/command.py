"""The flow of `seqserve train`: read, encode, score, train, score again, and write the folder."""

import argparse
import json
import os
import random
import signal
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import uvloop

from seqserve.commands.cli import INTERRUPTED
from seqserve.commands.evaluate import report
from seqserve.commands.evaluate.command import load_and_answer
from seqserve.commands.evaluate.examples import Example, answer_examples
from seqserve.commands.predict.answering import RowAnswerer
from seqserve.commands.predict.config import RunConfig
from seqserve.commands.train import card, confidence, folders, process
from seqserve.commands.train.encoding import (
    characters_to_write,
    encode_examples,
    labels_in_no_input,
)
from seqserve.commands.train.rows import Problems, TrainingData, read_training_data, require_enough
from seqserve.contract.annotation import is_custom
from seqserve.contract.errors import StartError
from seqserve.contract.training import TrainingJob, TrainingPair, VocabularyJob, WorkFolder
from seqserve.contract.wire import fingerprint
from seqserve.front.models.stage_specs import generator_spec
from seqserve.settings import load_batch_settings
from seqserve.workers.cgroup import Cgroup

CALIBRATION_FILE = "calibration.json"
# Scoring must leave most of the time for training.
HELD_OUT_ROWS_A_MINUTE, MAX_HELD_OUT_ROWS, MAX_VALIDATION_PAIRS = 100, 2000, 256
FEW_ROWS = 3000  # which need more steps more than they need larger ones
BASE_SCORING_SHARE, MIN_BASE_SCORING_SECONDS, BASE_ROWS_AT_ONCE = 0.02, 10.0, 32
SECONDS_TO_SAVE = 6.0  # for writing the weights, the calibration and the report
_ONLY_FOR_THIS_RUN = ("threads", "devices", "engine", "kernels", "dtype")


def train(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    """Run the command, and return its exit code. Raises StartError."""
    started = time.time()
    config = RunConfig.from_flags(args, flags)
    work = folders.work_folder_of(args.output)
    if int(os.environ.get("RANK", 0)):  # one of `accelerate launch`'s other processes
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The first one stops them all.
        process.join_training(work, config.settings.devices == ("cpu",))
        return 0
    if config.settings.genie or not config.settings.generates:
        raise StartError("--model should be a transformers seq2seq model")
    needed = [Path(name) for name in (*args.input, args.validation) if name]
    if args.lora:
        needed.append(Path(config.settings.source))
    folders.check_output(args.output, args.overwrite, needed)
    if args.resume and not work.checkpoint.exists():
        raise StartError(f"{work.path} has no checkpoint to go on from. Leave out --resume")

    problems = Problems()
    max_held_out = min(MAX_HELD_OUT_ROWS, int(HELD_OUT_ROWS_A_MINUTE * max(1, args.minutes)))
    try:
        data = read_training_data(args, config, problems, max_held_out)
    finally:
        problems.report()
    require_enough(len(data.training), len(data.held_out))
    run = _Run(args, config, data, work, started)
    try:
        with folders.opened(work, run.identity(), args.overwrite):
            return run.run()
    except OSError as error:
        raise StartError(f"Cannot write {error.filename or work.path}: {error.strerror}") from None


@dataclass
class _Run:
    """One run of the command, on rows that have been read."""

    args: argparse.Namespace
    given: RunConfig
    data: TrainingData
    work: WorkFolder
    started: float
    _loading_seconds: float = field(init=False)  # of the base, as is the next
    _seconds_for_a_row: float = field(init=False)

    def __post_init__(self) -> None:
        # The settings of the result. The base model is prepared and scored under them too.
        self.served = folders.settings_to_keep(self.given.settings, self.given.parameters)
        for name in ("choices", "min_confidence"):  # of a router that is trained further
            if name not in self.given.settings.from_operator | self.given.parameters:
                self.served.pop(name, None)
        if self.data.labels:
            self.served["choices"] = self.data.labels
        elif self.data.language_pair:
            source, target = self.data.language_pair
            self.served |= {"source_language": source, "target_language": target}
            self.served["language_pairs"] = [f"{source}-{target}"]
        else:
            # A summariser's habits, such as never repeating itself, would spoil a program.
            unforced = {"no_repeat_ngram_size": 0, "min_new_tokens": 0}
            self.served = {"clean_up_tokenization_spaces": False} | unforced | self.served

    def identity(self) -> str:
        """Return a hash of all that a resumed run must share with the one that was killed."""
        args = self.args
        rows = [(example.instance, example.target) for example in self.data.training]
        flags = [args.lora, args.batch_size, args.learning_rate, args.epochs]
        return fingerprint([self.given.settings.source, self.served, flags, repr(rows)])

    def run(self) -> int:
        """Train, write the output, and return the exit code."""
        base_folder, new_tokens = self._prepare_base()
        # Untrained tokens spoil a model's free text, which would flatter the training.
        scores_original = bool(new_tokens) and not self.data.labels
        training, validation, before = uvloop.run(
            self._encode_and_score(base_folder, scores_original)
        )
        settings, args = self.given.settings, self.args
        labels_as_tokens = [] if args.lora else labels_in_no_input(self.data, settings)
        can_be_adapter = args.lora and not self.work.base.exists()
        job = TrainingJob(
            model_folder=base_folder,
            lora_base=_absolute_or_hub_id(settings.source) if can_be_adapter else None,
            new_token_ids=list(new_tokens.values()),
            training=training,
            validation=validation[:MAX_VALIDATION_PAIRS],
            labels=self.data.labels or [],
            labels_as_tokens=labels_as_tokens,
            translates=bool(self.data.language_pair),
            uses_lora=args.lora,
            seconds=60 * args.minutes,
            seconds_to_finish=self._seconds_to_finish(validation, labels_as_tokens),
            started=self.started,
            batch_size=args.batch_size or (16 if len(training) < FEW_ROWS else 32),
            epochs=args.epochs,
            learning_rate=args.learning_rate,
            threads=settings.threads or Cgroup().cpus(),
            uses_cpu=settings.devices == ("cpu",),
            seed=self.given.parameters.get("seed", 0),
        )
        if args.lora and not can_be_adapter:
            print("The adapter will be merged, since its base had to change.", file=sys.stderr)
        was_stopped = process.train(job, self.work)
        self._finish(before)
        return INTERRUPTED if was_stopped else 0

    def _seconds_to_finish(
        self, validation: list[TrainingPair], labels_as_tokens: list[str]
    ) -> float:
        """Return how long it should take to save, load and score the result, by the base's pace."""
        scoring_seconds = self._seconds_for_a_row * len(validation)
        if self.data.labels:
            # Each of `labels_as_tokens` will be one token and the end token, however long it is.
            shortened_share = len(labels_as_tokens) / len(self.data.labels)
            tokens_now = fmean(len(pair.target_ids) + 1 for pair in validation)
            scoring_seconds *= 1 - shortened_share + shortened_share * 2 / tokens_now
        return SECONDS_TO_SAVE + 1.2 * (self._loading_seconds + scoring_seconds)

    def _prepare_base(self) -> tuple[str, dict[str, int]]:
        """Return the folder of the model to start from, and the ids of its new characters."""
        generator = uvloop.run(generator_spec(self.given.settings)).config
        job = VocabularyJob(
            model_folder=generator["folder"],
            tokenizer_folder=generator.get("tokenizer") or generator["folder"],
            adapter_folder=generator.get("merged"),
            characters=characters_to_write(self.data, self.given.settings),
        )
        process.extend_vocabulary(job, self.work)
        new_tokens: dict[str, int] = json.loads(self.work.new_tokens.read_bytes())
        if new_tokens:
            shown = " ".join(repr(character)[1:-1] for character in list(new_tokens)[:60])
            print(f"The tokenizer gains {len(new_tokens)} characters: {shown}", file=sys.stderr)
        return str(self.work.base) if self.work.base.exists() else job.model_folder, new_tokens

    def _config_for(self, folder: str, tokenizer: str | None = None) -> RunConfig:
        """Return what runs a model's folder as the result will be served."""
        given = self.given.settings
        of_machine = given.model_dump(include=given.model_fields_set & {*_ONLY_FOR_THIS_RUN})
        values = {"int8_drafts": False, "calibration": None} | self.served | of_machine
        if tokenizer:
            values["tokenizer"] = tokenizer
        parameters: dict[str, Any] = {"details": True}  # for a calibration
        if self.data.are_messages:
            parameters["text_format"] = "message"
        if self.data.labels:
            parameters |= {"min_confidence": 0, "fallback": ""}  # The model's own picks are judged.
        settings = load_batch_settings(model=folder, **values)
        return RunConfig(settings, parameters, self.data.columns, self.given.settings.source)

    async def _encode_and_score(
        self, folder: str, scores_original: bool
    ) -> tuple[list[TrainingPair], list[TrainingPair], list[Example]]:
        """Return the pairs for training and validation, and the base's held-out answers."""
        data, problems, began = self.data, Problems(), time.time()
        random.Random(0).shuffle(data.held_out)  # so that its first rows are a fair sample
        async with self._config_for(folder).load_model() as answerer:
            self._loading_seconds = time.time() - began
            data.training, training = await encode_examples(answerer, data.training, problems)
            data.held_out, validation = await encode_examples(answerer, data.held_out, problems)
            problems.report()
            require_enough(len(data.training), len(data.held_out))
            kind = f", with {len(data.labels)} labels" if data.labels else ""
            counts = f"{len(data.training)} rows to train on, and {len(data.held_out)} held out"
            print(f"{counts}{kind}.", file=sys.stderr)
            if not data.labels and not data.language_pair:
                longest = max(len(pair.target_ids) for pair in (*training, *validation))
                limit = answerer.service.model.planner.limits()["max_output_tokens"]
                self.served.setdefault("max_new_tokens", min(limit, 16 + longest * 5 // 4))
                length = {"max_new_tokens": self.served["max_new_tokens"]}
                answerer = replace(answerer, parameters=answerer.parameters | length)
            if not scores_original:
                return training, validation, await self._score_base(answerer)
        given = self.given.settings
        async with self._config_for(given.source, given.tokenizer).load_model() as answerer:
            return training, validation, await self._score_base(answerer)

    async def _score_base(self, answerer: RowAnswerer) -> list[Example]:
        """Return the base's answers to as many of the first held-out rows as there is time for."""
        allowed = max(MIN_BASE_SCORING_SECONDS, BASE_SCORING_SHARE * 60 * self.args.minutes)
        before: list[Example] = []
        began = time.time()
        for start in range(0, len(self.data.held_out), BASE_ROWS_AT_ONCE):
            examples = list(map(replace, self.data.held_out[start : start + BASE_ROWS_AT_ONCE]))
            await answer_examples(answerer, examples)
            before += examples
            rows_left = len(self.data.held_out) - len(before)
            if time.time() - began > allowed and rows_left > BASE_ROWS_AT_ONCE:
                break
        self._seconds_for_a_row = (time.time() - began) / len(before)
        return before

    def _finish(self, before: list[Example]) -> None:
        """Score the trained model, complete its folder, and make that the output."""
        data, folder, served = self.data, self.work.result, dict(self.served)
        config = replace(self._config_for(str(folder)), shown_name="the trained model")
        provenance = uvloop.run(load_and_answer(config, data.held_out))
        provenance["model"] = self.args.output.resolve().name
        notes = []
        if not data.language_pair:  # whose answers are seldom exact, and have a check of their own
            calibration, note = confidence.calibrate(data.held_out, provenance, bool(data.labels))
            (folder / CALIBRATION_FILE).write_text(calibration.model_dump_json(indent=2) + "\n")
            served["calibration"] = CALIBRATION_FILE
            notes.append(note)
        if data.labels and "min_confidence" not in served:
            served["min_confidence"], note = confidence.choose_min_confidence(data.held_out)
            notes.append(note)
        annotators = self.given.settings.annotators
        if any(map(is_custom, annotators)):  # A folder may not name code.
            notes.append(f"Serve it with `--annotator {','.join(annotators)}`.")
            served["annotator"] = self.given.settings.built_in_annotator or "none"
            if served["annotator"] == "none" and (markup := served.pop("entity_markup", None)):
                notes.append(f"It also needs `--entity_markup {markup}`.")
        folders.write_settings(folder, served)

        summary = report.summarise(data.held_out, before)
        training_report = json.loads(self.work.report.read_bytes())
        base = self.given.settings.source
        card.write_card(folder, base, self.args.input, data, summary, training_report, notes)
        folders.check_output(self.args.output, self.args.overwrite, [])
        folders.publish(self.work, self.args.output)
        print(report.as_text(summary))
        print(f"Trained at {training_report['rows_a_second']:.1f} rows a second.", *notes, sep="\n")
        print(card.verdict(data, summary))
        print(f"Serve it with: seqserve serve {self.args.output}")


def _absolute_or_hub_id(model: str) -> str:
    path = Path(model).expanduser()
    return str(path.resolve()) if path.exists() else model
