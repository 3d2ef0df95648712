"""`evaluate` on labels, and the threshold that sends unsure rows to a fallback."""

import json

from support import models
from support.server import error_of, flags

LABELS = ["actor", "book", "movie"]


def test_an_unsure_choice_gives_way_on_every_route(server):
    (best,) = server.predict("hello", choices=LABELS)
    parameters = {"choices": LABELS, "fallback": "a person"}
    assert server.predict("hello", **parameters, min_confidence=best["probability"]) == [best]
    parameters["min_confidence"] = best["probability"] + 1e-6
    (unsure,) = server.predict("hello", **parameters)
    assert unsure == best | {"answer": "a person", "unsure_answer": best["answer"]}
    reply = server.http.post("/generate", json={"inputs": "hello", "parameters": parameters})
    assert reply.json()["generated_text"] == "a person"
    for lacking in (
        {"min_confidence": 0.5, "choices": LABELS},
        {"min_confidence": 0.5, "fallback": ""},
    ):
        error_of(server.post("hello", **lacking), 422, "invalid_request")


def test_each_labels_scores_confusions_and_coverage(run_warm, server, bart, tmp_path):
    texts = models.WORDS[:20]
    picks = dict(zip(texts, server.predict(*texts, choices=LABELS), strict=True))
    texts = sorted(texts, key=lambda text: -picks[text]["probability"])
    answers = [picks[text]["answer"] for text in texts]
    targets = answers[:10] + ["other"] * 10  # The surer half is right.
    rows = [f"{text},{target}" for text, target in zip(texts, targets, strict=True)]
    (tmp_path / "in.csv").write_text("\n".join(["text,label", *rows]))
    command = ["evaluate", *flags(model=bart, threads=1, choices=json.dumps(LABELS))]
    command += flags(input=tmp_path / "in.csv", target_column="label")

    report = json.loads(run_warm(*command, "--json").stdout)

    assert report["labels"]["other"] == {"rows": 10, "picked": 0, "precision": None, "recall": 0}
    label = answers[0]
    precision = 100 * answers[:10].count(label) / answers.count(label)
    assert report["labels"][label]["precision"] == precision
    assert sum(confusion["rows"] for confusion in report["confusions"]) == 10
    curve = {point["coverage"]: point["accuracy"] for point in report["coverage"]}
    assert (curve[100], curve[min(curve)]) == (50, 100)
    assert "Accuracy against coverage" in run_warm(*command).stdout
