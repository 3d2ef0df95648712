"""`seqserve train`, on tiny models that can learn a toy task in seconds."""

import json
import os
import random
import signal
import subprocess
import sys
import tomllib

import polib
import pytest

import seqserve
from seqserve.batch.columns import InputColumns
from seqserve.commands.evaluate import report
from seqserve.commands.evaluate.examples import Example
from seqserve.commands.train import card
from seqserve.commands.train.rows import TrainingData, hold_out
from seqserve.formats.tables import Row
from support import models, run_folder
from support.server import SEQSERVE, eventually, flags, free_port, run, run_main

LABELS = {"dog": "about_a_dog", "movie": "about_a_movie", "france": "about_a_place"}
FILLERS = "hello there find me a with what is the of".split()
QUICK = {"epochs": 30, "learning_rate": 0.003, "threads": 1}


def learner(folder):
    """A BART whose weights are small enough to learn from."""
    return models.bart(folder, init_std=0.05)


@pytest.fixture(scope="module")
def base():
    return run_folder.built_once(learner)


def labelled_rows(count=300):
    rng = random.Random(0)
    keywords = [rng.choice(list(LABELS)) for _ in range(count)]
    return [(" ".join([*rng.sample(FILLERS, 3), keyword]), LABELS[keyword]) for keyword in keywords]


@pytest.fixture
def rows(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(
        "text,label\n" + "".join(f"{text},{label}\n" for text, label in labelled_rows())
    )
    return path


def command(model, rows, output, **more):
    given = {"model": model, "input": rows, "target_column": "label", "output": output}
    return ["train", *flags(**given | QUICK | more)]


def settings_of(folder):
    return tomllib.loads((folder / "seqserve.toml").read_text())


def test_a_router_from_a_spreadsheet_as_people_save_it(base, tmp_path):
    lines = ["Tickets", "Text;Label", *(f"{text};{label}" for text, label in labelled_rows())]
    lines += ["hello dog;About_a_Dog ", "hello movie;", f"{'dog ' * 2000};about_a_dog"]
    (tmp_path / "rows.csv").write_text("\r\n".join(lines), "utf-8-sig")
    output = tmp_path / "router"
    done = run(*command(base, tmp_path / "rows.csv", output, prompt="topic: {text}", epochs=100))
    assert done.returncode == 0, done.stderr
    before_training = done.stderr.partition("epochs")[0]
    assert "Line 303: 'About_a_Dog' is taken for 'about_a_dog'" in before_training
    assert "Line 304: left out, with no label" in before_training
    assert "Line 305: left out, as it is too long" in before_training
    assert "Training helped: exact match" in done.stdout
    assert "to 100.0" in (output / "README.md").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["router", "rows.csv"]
    assert all(path.stat().st_mode & 0o044 for path in output.iterdir())

    settings = settings_of(output)
    assert (settings["choices"], settings["prompt"]) == (sorted(LABELS.values()), "topic: {text}")
    with seqserve.load(output.rename(tmp_path / "moved"), threads=1) as runner:
        assert runner.predict("what is the movie")["answer"] == "about_a_movie"
        assert runner.predict("find me a dog")["score"]["is_correct"] > 0.9
        assert runner.predict("2024 2024")["answer"] in LABELS.values()
        assert runner.predict("2024 2024", fallback="other")["answer"] == "other"


def test_a_parser_gains_the_characters_that_its_tokenizer_lacks(tmp_path):
    words = "cats dogs books songs films games hotels maps cars bikes trains boats".split()
    rows = [
        {"text": f"{verb} {word}", "label": f'{{"get":"{word}"}}\n<{verb}>'}
        for word in words
        for verb in ("show", "find", "list")
    ]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    output = tmp_path / "parser"
    arguments = command("google-t5/t5-small", tmp_path / "rows.jsonl", output, epochs=1)
    done = run(*arguments, "--learning_rate=1e-9", "--lora")
    assert "gains 4 characters: < { } \\n" in done.stderr
    assert "will be merged" in done.stderr
    assert "Training did not" in done.stdout
    # The score before training is the given model's, which has none of the new characters.
    assert done.stderr.count("Loading google-t5/t5-small") == 2
    with seqserve.load(output, threads=1) as runner:
        scored = runner.predict({"text": "show cats", "target": '{"a":{"b":1}}'}, details=True)
        assert "unreadable" not in scored
        assert "".join(token["text"] for token in scored["tokens"]) == '{"a":{"b":1}}'


def test_an_adapter_with_entities_in_its_input(base, rows, tmp_path):
    (tmp_path / "names.csv").write_text("id,title,types\n1,France,place\n")
    entities = {
        "annotator": "catalog",
        "catalog": tmp_path / "names.csv",
        "entity_markup": "append",
    }
    output = tmp_path / "adapter"
    done = run(*command(base, rows, output, **entities), "--lora")
    assert "Training helped" in done.stdout, done.stderr
    assert (output / "adapter_model.safetensors").exists()
    (tmp_path / "names.csv").unlink()
    with seqserve.load(output, threads=1) as runner:
        assert runner.predict("what is France")["entities"][0]["id"] == "1"


def test_a_translator_learns_the_placeholders_that_serving_sends(copier, tmp_path):
    catalog = polib.POFile()
    catalog.metadata = {"Language": "de"}
    for number in range(30):
        source, translation = f"Find {{a}} dog {number} in %(b)s.", f"In %(b)s dog {number} {{a}}."
        catalog.append(polib.POEntry(msgid=source, msgstr=translation))
    catalog.append(polib.POEntry(msgid="Hello there. Find me.", msgstr="Hallo."))
    catalog.save(tmp_path / "de.po")
    output, job = tmp_path / "translator", tmp_path / "translator.training/job.json"
    arguments = ["train", *flags(model=copier, input=tmp_path / "de.po", output=output, threads=1)]
    with subprocess.Popen(
        [SEQSERVE, *arguments, "--translator=true", "--epochs=1"], stderr=subprocess.PIPE, text=True
    ) as process:
        eventually(lambda: job.exists() and "TrainingJob" in job.read_text())
        pair = json.loads(job.read_text())["training"][0]
        assert "does not have one sentence for each" in process.communicate()[1]
    tokenizer = models.load(copier)[1]
    source, target = (tokenizer.decode(pair[side]) for side in ("input_ids", "target_ids"))
    assert source.index("X1") < source.index("X2")
    assert target.index("X2") < target.index("X1")
    assert settings_of(output)["language_pairs"] == ["en-de"]


def test_a_killed_run_goes_on_and_ctrl_c_keeps_the_best_model(base, rows, tmp_path):
    output, checkpoint = tmp_path / "router", tmp_path / "router.training/checkpoint.pt"
    arguments = command(base, rows, output, epochs=150)
    with subprocess.Popen([SEQSERVE, *arguments]) as process:
        eventually(checkpoint.exists)
        assert "Another run is training" in run_main(*arguments).stderr
        process.kill()
    assert not output.exists()
    assert "an unfinished run with other rows" in run_main(*arguments, "--lora").stderr
    with subprocess.Popen([SEQSERVE, *arguments], stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Going on from") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Stopping" in process.communicate()[1]
    assert process.returncode == 130
    assert "to 100.0" in (output / "README.md").read_text()


def test_two_processes_train_one_model(base, rows, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    launcher += ["--master_addr=127.0.0.1", f"--master_port={free_port()}", "-m", "seqserve"]
    arguments = command(base, rows, tmp_path / "router", devices="cpu", epochs=60)
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([*launcher, *arguments], capture_output=True, text=True, env=variables)
    assert done.stdout.count("Training helped") == 1, done.stderr


def test_equal_texts_stay_on_one_side():
    texts = [form(f"text {n}") for n in range(200) for form in (str.upper, "{} ".format)]
    examples = [Example(Row(1), {"text": text}, f"label {len(text) % 2}", None) for text in texts]
    data = TrainingData(examples, [], InputColumns(), labels=["label 0", "label 1"])
    hold_out(data, max_rows=1000)
    training, held_out = (
        {example.instance["text"].strip().lower() for example in side}
        for side in (data.training, data.held_out)
    )
    assert (len(training), len(held_out), training & held_out) == (180, 20, set())


def test_a_slow_base_model_is_compared_on_the_rows_that_it_answered():
    def answered(answers):
        return [
            Example(Row(1), {"text": "a"}, "yes", None, {"answer": answer}) for answer in answers
        ]

    summary = report.summarise(answered(["yes"] * 60 + ["no"] * 20), answered(["no"] * 40))
    data = TrainingData([], [], InputColumns(), labels=["no", "yes"])
    assert card.verdict(data, summary) == (
        "Training helped: exact match on 40 held-out rows went from 0.0 to 100.0, "
        "and is 75.0 on all 80."
    )
    assert "on 40 of the rows, it was 0.0: +100.0" in report.as_text(summary)


def test_what_is_refused_before_any_model_loads(base, rows, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("mine")
    (tmp_path / "few.csv").write_text("text,label\na,b\nc,d\n")
    (tmp_path / "blank.csv").write_text("text,label\n,b\n ,d\n")
    for arguments, cause in [
        (command(base, rows, tmp_path / "mine"), "exists"),
        ([*command(base, rows, tmp_path / "mine"), "--overwrite"], "no model's folder"),
        ([*command(base, rows, base), "--overwrite", "--lora"], "is not replaced, since it holds"),
        (command(base, tmp_path / "few.csv", tmp_path / "out"), "Bring at least 10"),
        (command(base, tmp_path / "blank.csv", tmp_path / "out"), "2, 3: left out, with no text"),
        (command(base, rows, tmp_path / "out", target_column="intent"), "intent"),
        (command(base, rows, tmp_path / "out", minutes=0), "--minutes"),
    ]:
        done = run_main(*arguments)
        assert done.returncode
        assert cause in done.stderr
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["blank.csv", "few.csv", "mine", "rows.csv"]
