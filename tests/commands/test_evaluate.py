"""`seqserve evaluate` and `seqserve calibrate`."""

import csv
import json
import random
from typing import NamedTuple

import numpy as np
import pytest
import sacrebleu

from seqserve.commands.evaluate import measures, regression, reliability
from support import models
from support.server import ForkedServer, flags


class Labelled(NamedTuple):
    answers: list[str]
    targets: list[str]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("labelled")


@pytest.fixture(scope="module")
def command(run_warm, t5, folder):
    """Run a command on in.csv."""

    def run_command(name, *arguments, model=t5):
        settings = flags(model=model, threads=1, input="in.csv")
        return run_warm(name, *settings, *arguments, cwd=folder)

    return run_command


@pytest.fixture(scope="module")
def labelled(run_warm, t5, folder):
    """Write in.csv, in which the likelier half of the model's own answers are right."""
    rng = random.Random(0)
    texts = [" ".join(rng.choices(models.WORDS, k=4)) for _ in range(120)]
    done = run_warm("predict", *flags(model=t5, threads=1), input="\n".join(texts))
    predictions = [json.loads(line) for line in done.stdout.splitlines()]
    median = np.median([prediction["logprob"] for prediction in predictions])
    targets = [
        prediction["answer"] if prediction["logprob"] > median else f"{prediction['answer']} é"
        for prediction in predictions
    ]
    with (folder / "in.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerows([("Text", "Gold"), *zip(texts, targets, strict=True)])
    answers = [prediction["answer"].strip() for prediction in predictions]
    return Labelled(answers, [target.strip() for target in targets])


def test_scores_and_a_comparison(command, labelled):
    answers, targets = labelled
    command("predict", "--output=same.csv")
    command("predict", "--output=short.jsonl", '--parameters={"max_new_tokens": 2}')

    done = command("evaluate", "--target_column=gold", "--json", "--against=same.csv")

    report = json.loads(done.stdout)
    assert (report["rows"], report["exact_match"]) == (120, 50)
    assert report["bleu"] == pytest.approx(sacrebleu.corpus_bleu(answers, [targets]).score)
    assert report["chrf"] == pytest.approx(sacrebleu.corpus_chrf(answers, [targets]).score)
    assert report["intervals"]["exact_match"] == pytest.approx([41, 59], abs=2)
    assert [row["target"][-1] for row in report["worst"]] == ["é"] * 5
    assert report["against"]["changed"] == 0
    assert report["against"]["bleu"]["is_significant"] is False
    text = command("evaluate", "--target_column=Gold", "--against=short.jsonl").stdout
    assert "more than noise" in text
    assert "answers changed" in text


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--target_column=label", "label"),
        ("--against=other.jsonl", "line 1"),
        ("--plot=a.png", "--calibration"),
    ],
)
def test_wrong_files_are_refused_before_a_model_loads(command, labelled, folder, flag, cause):
    (folder / "other.jsonl").write_text('{"answer": "a", "input": {"text": "b"}}\n' * 120)
    done = command("evaluate", "--target_column=gold", flag, model="nowhere")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr


def test_predict_scores_a_column(command, labelled):
    lines = command("predict", "--target_column=gold").stdout.splitlines()
    assert [json.loads(line)["answer"].strip() for line in lines] == labelled.targets


def test_calibrate_and_serve(command, labelled, folder, t5, bart):
    calibration = folder / "c.json"
    done = command("calibrate", "--target_column=gold", f"--output={calibration}")
    assert "60 of 120" in done.stdout, done.stderr

    evaluate = ["evaluate", "--target_column=gold", f"--calibration={calibration}"]
    report = json.loads(command(*evaluate, "--json", "--plot=plot.png").stdout)
    assert report["calibration"]["auroc"] == 1
    assert report["calibration"]["brier"] < 0.15
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "other weights" in command(*evaluate, model=bart).stderr

    with ForkedServer(model=t5, calibration=calibration, engine="transformers") as server:
        assert 0 < server.predict("hello")[0]["score"]["is_correct"] < 1
        assert "calibration" not in server.log
        (with_beams,) = server.predict("hello", num_beams=2, num_return_sequences=2)
        assert all(candidate["score"] for candidate in with_beams["candidates"])
        assert "another num_beams" in server.log
        assert server.predict({"text": "hello", "target": "a"})[0]["score"] == {}


@pytest.mark.parametrize("true_weights", [(1.5, 0, 0), (1, 0, -1)])
def test_the_fit_finds_a_known_rule(true_weights):
    rng = np.random.default_rng(0)
    features = rng.normal(1, 2, (4000, 3))
    is_right = (rng.random(4000) < 1 / (1 + np.exp(0.5 - features @ true_weights))).astype(float)
    assert regression.fit(features, is_right).weights == pytest.approx(true_weights, abs=0.15)
    probabilities = regression.cross_validate(features, is_right)
    quality = reliability.quality(probabilities, features[:, 0], is_right)
    assert quality["ece"] < 0.03
    assert quality["auroc"] > quality["logprob_auroc"] - 0.002


def test_rouge_reads_any_script():
    assert measures.rouge_l(["Это дом", "汉字"], ["это кот", "汉语"]).value == 50
