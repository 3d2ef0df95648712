"""`seqserve evaluate` and `seqserve calibrate`."""

import csv
import json
import random

import numpy as np
import pytest
import sacrebleu

from seqserve.commands.evaluate import fit, measures, reliability
from support import models
from support.server import Server, flags, run


@pytest.fixture(scope="module")
def labelled(t5, tmp_path_factory):
    """The likelier half of the model's own answers are right."""
    folder, rng = tmp_path_factory.mktemp("labelled"), random.Random(0)
    texts = [" ".join(rng.choices(models.WORDS, k=4)) for _ in range(120)]
    with Server(model=t5) as server:
        found = server.predict(*texts)
    middle = np.median([one["logprob"] for one in found])
    targets = [one["answer"] + " é" * int(one["logprob"] <= middle) for one in found]
    with (folder / "in.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [("Text", "Gold"), *zip(texts, targets, strict=True)]
        )
    return folder, [one["answer"].strip() for one in found], [t.strip() for t in targets]


def command(name, folder, model, *more):
    return run(name, *flags(model=model, threads=1, input="in.csv"), *more, cwd=folder)


def test_scores_and_a_comparison(t5, labelled):
    folder, answers, targets = labelled
    command("predict", folder, t5, "--output=same.csv")
    command("predict", folder, t5, "--output=short.jsonl", '--parameters={"max_new_tokens": 2}')

    found = json.loads(
        command(
            "evaluate", folder, t5, "--target_column=gold", "--json", "--against=same.csv"
        ).stdout
    )

    assert (found["rows"], found["exact_match"]) == (120, 50)
    assert found["bleu"] == pytest.approx(sacrebleu.corpus_bleu(answers, [targets]).score)
    assert found["chrf"] == pytest.approx(sacrebleu.corpus_chrf(answers, [targets]).score)
    assert found["intervals"]["exact_match"] == pytest.approx([41, 59], abs=2)
    assert all(one["target"].endswith("é") for one in found["worst"])
    assert (found["against"]["changed"], found["against"]["bleu"]["is_significant"]) == (0, False)
    text = command("evaluate", folder, t5, "--target_column=Gold", "--against=short.jsonl").stdout
    assert "more than noise" in text
    assert "answers changed" in text


def test_wrong_files_are_refused_before_a_model_loads(labelled):
    folder = labelled[0]
    (folder / "other.jsonl").write_text('{"answer": "a", "input": {"text": "b"}}\n' * 120)
    causes = {
        "--target_column=label": "label",
        "--against=other.jsonl": "line 1",
        "--plot=a.png": "--calibration",
    }
    for flag, cause in causes.items():
        done = command("evaluate", folder, "nowhere", "--target_column=gold", flag)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert cause in done.stderr


def test_predict_scores_a_column(t5, labelled):
    folder, _, targets = labelled
    lines = command("predict", folder, t5, "--target_column=gold").stdout.splitlines()
    assert [json.loads(line)["answer"].strip() for line in lines] == targets


def test_calibrate_and_serve(t5, bart, labelled):
    folder = labelled[0]
    done = command("calibrate", folder, t5, "--target_column=gold", "--output=c.json")
    assert "60 of 120" in done.stdout, done.stderr
    asked = ["--target_column=gold", "--calibration=c.json"]
    found = json.loads(command("evaluate", folder, t5, *asked, "--json", "--plot=plot.png").stdout)
    assert found["calibration"]["auroc"] == 1
    assert found["calibration"]["brier"] < 0.15
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "other weights" in command("evaluate", folder, bart, *asked).stderr
    with Server(model=t5, calibration=folder / "c.json", engine="transformers") as server:
        assert 0 < server.predict("hello")[0]["score"]["is_correct"] < 1
        assert "calibration" not in server.log
        (beams,) = server.predict("hello", num_beams=2, num_return_sequences=2)
        assert all(one["score"] for one in beams["candidates"])
        assert "another num_beams" in server.log
        assert server.predict({"text": "hello", "target": "a"})[0]["score"] == {}


@pytest.mark.parametrize("truth", [(1.5, 0, 0), (1, 0, -1)])
def test_the_fit_finds_a_known_rule(truth):
    rng = np.random.default_rng(0)
    table = rng.normal(1, 2, (4000, 3))
    right = (rng.random(4000) < 1 / (1 + np.exp(0.5 - table @ truth))).astype(float)
    assert fit.fit(table, right).weights == pytest.approx(truth, abs=0.15)
    quality = reliability.quality(fit.held_out(table, right), table[:, 0], right)
    assert quality["ece"] < 0.03
    assert quality["auroc"] > quality["logprob_auroc"] - 0.002


def test_rouge_reads_any_script():
    assert measures.rouge_l(["Это дом", "汉字"], ["это кот", "汉语"]).value == 50
