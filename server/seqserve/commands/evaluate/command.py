"""The two commands."""

import argparse
import json
from typing import Any

import numpy as np
import uvloop

from seqserve.commands.evaluate import fit, reliability, report
from seqserve.commands.evaluate.labelled import Example, answer_all, read_earlier, read_examples
from seqserve.commands.predict.setup import Setup
from seqserve.contract.errors import StartError
from seqserve.front.planning.calibration import Calibration, circumstances, features
from seqserve.request.schema import Request

FEWEST = 10  # right answers, and wrong ones


def evaluate(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    setup = Setup.read(args, flags)
    examples = read_examples(args, setup)
    earlier = read_earlier(args.against, examples, setup.columns) if args.against else None
    if args.plot:
        if not setup.settings.calibration or not args.target_column:
            raise StartError(
                "--plot shows is_correct, so it needs --calibration and --target_column"
            )
        reliability.require_plotting()
    uvloop.run(_answer(setup, examples))
    found = report.summarise(examples, earlier)
    print(json.dumps(found) if args.json else report.as_text(found))
    if args.plot and (scored := report.confidence(examples)):
        reliability.plot(reliability.bins(scored[0], scored[2]), args.plot)
    return int(found["failed"] > 0)


def calibrate(args: argparse.Namespace, flags: dict[str, Any]) -> None:
    setup = Setup.read(args, flags | {"calibration": None})
    setup.parameters["details"] = True
    if "min_confidence" in setup.parameters | setup.settings.parameter_defaults:
        setup.parameters["min_confidence"] = 0  # it is the model's own picks that are judged
    examples = read_examples(args, setup)
    if not args.output.parent.is_dir() or (
        args.output.exists() and args.output.samefile(args.input)
    ):
        raise StartError(f"Cannot write {args.output}: name a new file in a folder that exists")
    about = uvloop.run(_answer(setup, examples))
    lines = [example.line for example in examples if "error" not in example.line]
    right = np.array([e.is_right for e in examples if "error" not in e.line], float)
    if min(right.sum(), len(right) - right.sum()) < FEWEST:
        raise StartError(
            f"{right.sum():.0f} of {len(right)} answers are right. Calibrating needs at least "
            f"{FEWEST} right and {FEWEST} wrong ones, from rows that the model was not trained on"
        )
    rows = [
        features([t["logprob"] for t in one["tokens"]], one.get("probability")) for one in lines
    ]
    names = sorted(rows[0], key=lambda name: name != "share")
    table = np.array([[row[name] for name in names] for row in rows])
    logprobs = np.array([line["logprob"] for line in lines])
    quality = reliability.quality(fit.held_out(table, right), logprobs, right)
    fitted = fit.fit(table, right)
    weights = {name: float(w) for name, w in zip(names, fitted.weights, strict=True) if w}
    held_out = quality | {"rows": len(right)}
    found = Calibration(version=2, **about, weights=weights, bias=fitted.bias, held_out=held_out)
    try:
        args.output.write_text(found.model_dump_json(indent=2) + "\n")
    except OSError as error:
        raise StartError(f"Cannot write {args.output}: {error.strerror}") from None
    print(f"{right.sum():.0f} of {len(right)} answers are right.")
    print(f"On held-out rows, in {fit.FOLDS} folds: {reliability.describe(quality)}.")
    print(f"Serve with --calibration {args.output}")


async def _answer(setup: Setup, examples: list[Example]) -> dict[str, Any]:
    """Returns what a calibration says of the run."""
    async with setup.running() as run:
        await answer_all(run, examples)
        model, settings = run.service.model, setup.settings
        plan = model.plan(Request([], setup.parameters))
        return {
            "model": settings.generator or settings.model,
            "revision": model.revision,
            "settings": model.circumstances(),
            "parameters": circumstances(plan.answers.passes, plan.handling),
        }
