"""The flows of `seqserve evaluate` and `seqserve calibrate`.

Each checks its flags and files, loads the model, answers every example, and then reports.
"""

import argparse
import json
from dataclasses import replace
from typing import Any

import numpy as np
import uvloop

from seqserve.commands.evaluate import regression, reliability, report
from seqserve.commands.evaluate.examples import (
    Example,
    answer_examples,
    read_baseline,
    read_examples,
)
from seqserve.commands.evaluate.measures import Floats
from seqserve.commands.predict.config import RunConfig
from seqserve.contract.errors import StartError
from seqserve.front.planning.calibration import (
    Calibration,
    Feature,
    answer_features,
    relevant_parameters,
)
from seqserve.request.schema import Request

MIN_CLASS_ROWS = 10  # Calibrating needs this many right answers, and this many wrong ones.


def evaluate(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    """Print the model's scores, and return the exit code, which is 1 if any row failed.

    `flags` are the settings among the arguments. Raises StartError.
    """
    config = RunConfig.from_flags(args, flags)
    examples = read_examples(args, config)
    baseline = read_baseline(args.against, examples, config.columns) if args.against else None
    if args.plot:
        if not config.settings.calibration or not args.target_column:
            raise StartError(
                "--plot shows is_correct, so it needs --calibration and --target_column"
            )
        reliability.require_matplotlib()

    uvloop.run(load_and_answer(config, examples))

    summary = report.summarise(examples, baseline)
    print(json.dumps(summary) if args.json else report.as_text(summary))
    if args.plot and (confidences := report.confidences(examples)):
        reliability.plot(confidences.probabilities, confidences.is_right, args.plot)
    return 1 if summary["failed"] else 0


def calibrate(args: argparse.Namespace, flags: dict[str, Any]) -> None:
    """Fit a calibration, and write it to `--output`.

    `flags` are the settings among the arguments. Raises StartError.
    """
    config = RunConfig.from_flags(args, flags | {"calibration": None})
    parameters = config.parameters | {"details": True}  # for each token's log probability
    if "min_confidence" in parameters or "min_confidence" in config.settings.parameter_defaults:
        parameters |= {"min_confidence": 0, "fallback": ""}  # The model's own picks are judged.
    config = replace(config, parameters=parameters)
    examples = read_examples(args, config)
    is_input = args.output.exists() and args.output.samefile(args.input)
    if is_input or not args.output.parent.is_dir():
        raise StartError(f"Cannot write {args.output}: name a new file in a folder that exists")

    provenance = uvloop.run(load_and_answer(config, examples))

    answered = [example for example in examples if not example.has_failed]
    right_count = sum(example.is_right for example in answered)
    counts = f"{right_count} of {len(answered)} answers are right."
    if min(right_count, len(answered) - right_count) < MIN_CLASS_ROWS:
        raise StartError(
            f"{counts} Calibrating needs at least {MIN_CLASS_ROWS} right and {MIN_CLASS_ROWS} "
            "wrong ones, from rows that the model was not trained on"
        )
    calibration = fit_calibration(answered, provenance)
    try:
        args.output.write_text(calibration.model_dump_json(indent=2) + "\n")
    except OSError as error:
        raise StartError(f"Cannot write {args.output}: {error.strerror}") from None
    print(counts)
    quality = reliability.describe(calibration.held_out)
    print(f"On held-out rows, in {regression.FOLDS} folds: {quality}.")
    print(f"Serve with --calibration {args.output}")


async def load_and_answer(config: RunConfig, examples: list[Example]) -> dict[str, Any]:
    """Fill in each example's result, and return what a calibration records of the run."""
    async with config.load_model() as answerer:
        await answer_examples(answerer, examples)
        model = answerer.service.model
        plan = model.planner.plan(Request([], config.parameters))
        return {
            "model": config.settings.generator or config.settings.model,
            "revision": model.weights.revision,
            "settings": model.calibrated_settings(),
            "parameters": relevant_parameters(plan.answers.passes, plan.parameters),
        }


def fit_calibration(examples: list[Example], provenance: dict[str, Any]) -> Calibration:
    """Return the calibration that fits these answered examples, with its held-out quality."""
    feature_names, features = _feature_matrix(examples)
    is_right = np.array([example.is_right for example in examples], float)
    logprobs = np.array([example.result["logprob"] for example in examples])
    held_out_probabilities = regression.cross_validate(features, is_right)
    quality = reliability.quality(held_out_probabilities, logprobs, is_right)
    model = regression.fit(features, is_right)
    named_weights = zip(feature_names, model.weights, strict=True)
    return Calibration(
        version=2,
        **provenance,
        weights={name: float(weight) for name, weight in named_weights if weight},
        bias=model.bias,
        held_out=quality | {"rows": len(examples)},
    )


def _feature_matrix(examples: list[Example]) -> tuple[list[Feature], Floats]:
    """Return the features' names and their values, as [rows, features].

    The feature that is usually the best comes first: a choice's share, or else the sum.
    """
    rows = []
    for example in examples:
        logprobs = [token["logprob"] for token in example.result["tokens"]]
        rows.append(answer_features(logprobs, example.result.get("probability")))
    names = sorted(rows[0], key=lambda name: name != "share")
    return names, np.array([[row[name] for name in names] for row in rows])
