"""`evaluate` on labels, and the threshold that sends unsure rows to a fallback."""

import json

from support import models
from support.server import error_of, flags, run

LABELS = ["actor", "book", "movie"]


def test_an_unsure_choice_gives_way_on_every_route(server):
    (best,) = server.predict("hello", choices=LABELS)
    asked = {"choices": LABELS, "fallback": "a person"}
    assert server.predict("hello", **asked, min_confidence=best["probability"]) == [best]
    asked["min_confidence"] = best["probability"] + 1e-6
    (found,) = server.predict("hello", **asked)
    assert found == best | {"answer": "a person", "unsure_answer": best["answer"]}
    reply = server.http.post("/generate", json={"inputs": "hello", "parameters": asked})
    assert reply.json()["generated_text"] == "a person"
    for lacking in (
        {"min_confidence": 0.5, "choices": LABELS},
        {"min_confidence": 0.5, "fallback": ""},
    ):
        error_of(server.post("hello", **lacking), 422, "invalid_request")


def test_each_labels_scores_confusions_and_coverage(server, bart, tmp_path):
    picks = server.predict(*models.WORDS[:20], choices=LABELS)
    picks = sorted(zip(picks, models.WORDS, strict=False), key=lambda pair: -pair[0]["probability"])
    # The surer half is right.
    rows = [f"{text},{one['answer'] if n < 10 else 'other'}" for n, (one, text) in enumerate(picks)]
    (tmp_path / "in.csv").write_text("\n".join(["text,label", *rows]))
    own = flags(
        model=bart, choices=json.dumps(LABELS), input=tmp_path / "in.csv", target_column="label"
    )
    found = json.loads(run("evaluate", *own, "--json").stdout)
    assert found["labels"]["other"] == {"rows": 10, "picked": 0, "precision": None, "recall": 0}
    label, answers = picks[0][0]["answer"], [one["answer"] for one, _ in picks]
    assert found["labels"][label]["precision"] == 100 * answers[:10].count(label) / answers.count(
        label
    )
    assert sum(one["rows"] for one in found["confusions"]) == 10
    curve = {one["coverage"]: one["accuracy"] for one in found["coverage"]}
    assert (curve[100], curve[min(curve)]) == (50, 100)
    assert "Accuracy against coverage" in run("evaluate", *own).stdout
