"""`seqserve.load`, from a script and from a notebook."""

import asyncio
import itertools
import os
import signal
import subprocess
import sys
from functools import partial

import numpy
import pandas
import psutil
import pytest
from jupyter_client.manager import start_new_kernel

import seqserve
from support.models import WORDS
from support.server import PATIENCE, are_gone, eventually, together

TEXTS = [" ".join(words) for words in itertools.islice(itertools.permutations(WORDS, 2), 300)]
SHORT = {"max_new_tokens": 6}  # for a test of many instances


@pytest.fixture(scope="module")
def runner(bart):
    with seqserve.load(bart, threads=1) as running:
        yield running


def answers(predictions):
    return [prediction["answer"] for prediction in predictions]


@pytest.fixture(scope="module")
def short_answers(server):
    """The server's answer to each of TEXTS."""
    predictions = server.predict(*TEXTS[:150], **SHORT) + server.predict(*TEXTS[150:], **SHORT)
    assert len(set(answers(predictions))) > 20  # or a wrong order might pass
    return answers(predictions)


@pytest.mark.parametrize("kind", [list, tuple, iter, pandas.Series])
def test_any_iterable_gets_the_servers_answers_in_order(runner, short_answers, kind):
    assert answers(runner.predict(kind(TEXTS), **SHORT)) == short_answers


def test_one_instance_gets_one_prediction(runner, server):
    (expected,) = server.predict("hello there", num_beams=2)
    assert runner.predict("hello there", num_beams=2) == expected
    assert runner.predict({"text": "hello there", "id": 7}, num_beams=2) == expected | {"id": 7}
    assert runner.predict([]) == []


def test_parameters_may_be_numpys_or_tuples(runner):
    choices = ["hello", "who"]
    expected = runner.predict("hello", choices=choices, num_return_sequences=2)
    for same in (tuple(choices), pandas.Series(choices).unique()):
        assert (
            runner.predict("hello", choices=same, num_return_sequences=numpy.int64(2)) == expected
        )


def test_map_reads_an_endless_source_lazily(runner):
    numbers = itertools.count()
    predictions = runner.map({"text": "hello", "id": number} for number in numbers)
    assert [prediction["id"] for prediction in itertools.islice(predictions, 5)] == list(range(5))
    assert next(numbers) < 1000


def test_more_calls_at_once_than_the_queue_holds(runner, short_answers):
    predict = partial(runner.predict, **SHORT)

    async def main():
        calls = (asyncio.to_thread(predict, TEXTS[:100]) for _ in range(15))
        return await asyncio.gather(*calls), predict(TEXTS[:100])  # in a running loop

    many, alone = asyncio.run(main())
    assert list(map(answers, many)) == [answers(alone)] * 15
    assert answers(together(predict, TEXTS * 5)) == short_answers * 5


def test_errors_name_the_instance_and_cost_nothing(runner):
    sent = ["hello", {"id": "b", "text": "word " * 2000}, float("nan")]
    with pytest.raises(seqserve.SeqserveError, match=r"Instance 1 is \d+ tokens") as caught:
        runner.predict(sent)
    assert (caught.value.code, caught.value.details[0]["instance"]) == ("input_too_long", 1)
    good, long, empty = runner.predict(sent, on_error="partial")
    assert (good, long["id"], empty["code"]) == (runner.predict("hello"), "b", "invalid_request")
    with pytest.raises(seqserve.PredictionError, match="num_beam"):
        runner.map(["hello"], num_beam=2)


def test_a_frames_columns_fill_the_prompt(bart, server):
    frame = pandas.DataFrame({"Text": ["hello", "who"], "Product": ["movie", 3], "Price": [1, 2]})
    frame["Embedding"] = list(numpy.ones((2, 3)))
    with seqserve.load(bart, threads=1, prompt="{product}: {text}") as runner:
        assert answers(runner.predict(frame)) == answers(server.predict("movie: hello", "3: who"))


def test_a_crash_and_the_end(bart, short_answers):
    before = set(psutil.Process().children(recursive=True))
    with seqserve.load(bart, threads=1) as runner:
        predictions = runner.map(TEXTS * 4, **SHORT)
        first = next(predictions)
        workers = set(psutil.Process().children(recursive=True)) - before
        os.kill(runner.status()["workers"][0]["pid"], signal.SIGKILL)
        assert answers([first, *predictions]) == short_answers * 4
        unfinished = runner.map(TEXTS, min_new_tokens=50)
        next(unfinished)
    assert are_gone(workers)
    assert set(psutil.Process().children(recursive=True)) <= before
    with pytest.raises(seqserve.SeqserveError, match="closed"):
        runner.predict("hello")
    with pytest.raises(seqserve.SeqserveError, match="closed"):
        list(unfinished)


@pytest.mark.parametrize(
    ("settings", "cause"), [({"thread": 1}, "thread"), ({"model": "./no/such"}, "not a folder")]
)
def test_a_load_that_fails(bart, settings, cause):
    with pytest.raises(seqserve.StartError, match=cause):
        seqserve.load(**{"model": bart} | settings)


@pytest.mark.parametrize("ending", ["", "os.kill(os.getpid(), 9)"])
def test_a_script_that_never_closes_it_leaves_no_process(bart, ending):
    script = f"""import os, seqserve
print(seqserve.load({str(bart)!r}, threads=1).status()["workers"][0]["pid"], flush=True)
{ending}"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=PATIENCE)
    assert done.stderr == b""
    pid = int(done.stdout)
    eventually(lambda: not psutil.pid_exists(pid) or are_gone([psutil.Process(pid)]))


def test_a_predictor_that_is_not_running_says_what_to_do(bart):
    predictor = seqserve.Predictor(seqserve.Settings(model=bart, threads=1))

    async def use():
        async with predictor:
            return await predictor({"instances": ["hello"]})

    predictor.load()
    with pytest.raises(Exception, match=r"async with.*seqserve\.load"):
        asyncio.run(predictor({"instances": ["hello"]}))
    assert asyncio.run(use())[0]["predictions"]
    with pytest.raises(Exception, match=r"has stopped.*seqserve\.load"):
        asyncio.run(predictor({"instances": ["hello"]}))


def test_a_notebook_is_interrupted_and_goes_on(t5):
    kernel, client = start_new_kernel()

    def cell(code):
        printed = []

        def hear(message):
            printed.append(message["content"].get("text", ""))
            if "under way" in printed[-1]:
                kernel.interrupt_kernel()

        reply = client.execute_interactive(code, timeout=PATIENCE, output_hook=hear)["content"]
        return reply.get("ename"), "".join(printed)

    try:
        assert (
            cell(f"""
import itertools, pandas, seqserve
prompt = "translate english to german : {{text}}"
runner = seqserve.load({str(t5)!r}, threads=1, prompt=prompt, max_new_tokens=6)
frame = pandas.DataFrame({{"en": {TEXTS!r} * 4}})
frame["de"] = [prediction["answer"] for prediction in runner.predict(frame["en"])]
def endless():
    for number, text in enumerate(itertools.cycle(frame["en"])):
        if number == 1000:
            print("under way", flush=True)
        yield text
""")[0]
            is None
        )
        workers = psutil.Process(kernel.provisioner.pid).children(recursive=True)
        assert cell("runner.predict(endless())")[0] == "KeyboardInterrupt"
        error, printed = cell("""
again = [prediction["answer"] for prediction in runner.map(frame["en"])]
status = runner.status()
print(len(again), again == list(frame["de"]), status["crashes"], status["callers"])
""")
        assert (error, printed) == (None, "1200 True [] []\n")
    finally:
        client.stop_channels()
        kernel.shutdown_kernel()
    eventually(lambda: are_gone(workers))


def test_a_dict_is_one_instance_and_a_fork_is_told_the_truth(bart):
    script = """
import ctypes, os, sys, seqserve
with seqserve.load(sys.argv[1], threads=1) as runner:
    assert list(runner.map({"text": "hi"})) == [runner.predict("hi")]
    is_subreaper = ctypes.c_int()
    ctypes.CDLL(None).prctl(37, ctypes.byref(is_subreaper), 0, 0, 0)
    assert not is_subreaper
    if (child := os.fork()) == 0:
        try:
            runner.predict("hi")
        except seqserve.SeqserveError as error:
            print(error, flush=True)
        runner.close()
        os._exit(0)
    os.waitpid(child, 0)
    assert runner.predict("hi")
"""
    printed = subprocess.check_output([sys.executable, "-c", script, bart], text=True)
    assert "cannot be used after a fork" in printed


def test_workers_that_give_up_raise_even_under_partial(bart, tmp_path, monkeypatch):
    monkeypatch.setattr("seqserve.workers.restart.ATTEMPTS", 2)
    monkeypatch.setenv("BREAK_START_WITH", str(tmp_path / "broken"))
    with seqserve.load(bart, threads=1, annotator="support.annotators:Capitals") as runner:

        def rows():
            yield "hello"
            (tmp_path / "broken").touch()
            workers = runner.status()["workers"]
            os.kill(next(w["pid"] for w in workers if w["stage"] == "annotate"), signal.SIGKILL)
            yield from ["hello"] * 5

        for instances in (rows(), ["hello"]):
            with pytest.raises(seqserve.SeqserveError, match="No annotate worker could start"):
                runner.predict(instances, on_error="partial")
