"""Several models behind one Service: sharing, the memory budget, isolation and reloads."""

import asyncio
import json
import os
import shutil
import signal
from unittest.mock import Mock

import pytest

import seqserve
from seqserve import Settings, StartError
from seqserve.front.models.pools import Pools, PoolSpec
from seqserve.front.service import Service
from seqserve.request.errors import ModelUnavailableError, NotFoundError
from seqserve.settings import load_settings
from seqserve.settings.listing import list_models
from seqserve.workers.launcher import StageSpec
from support.pools import in_a_loop, pids, until

HELLO = {"instances": ["hello there"]}
LONG = HELLO | {"parameters": {"min_new_tokens": 400, "max_new_tokens": 400}}
ROOM_FOR_ONE, ROOM_FOR_TWO = "60MiB", "90MiB"  # a tiny model takes some 30, and 40 is reckoned


def serving(models, **settings):
    return Service(Settings(models=models, threads=1, **settings))


async def answer(service, name, body=HELLO):
    return (await service.predict(body, name))["predictions"][0]["answer"]


def states(service):
    return {one["name"]: one["state"] for one in service.status()["models"]}


def workers(service, name):
    return {one["stage"]: one["pid"] for one in service.status(name)["workers"]}


def loads(caplog):
    return [r.args[0] for r in caplog.records if r.msg.startswith("Loaded the model")]


@pytest.fixture
def folder(bart, t5, tmp_path, caplog):
    caplog.set_level("INFO", "seqserve")
    for name, model in {"a": bart, "b": t5, "c": bart}.items():
        shutil.copytree(model, tmp_path / "models" / name)
    return tmp_path / "models"


def test_an_entry_wins_over_its_folder_and_that_over_the_server(tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/seqserve.toml").write_text("version = 1\nnum_beams = 2\nmax_beams = 8\n")
    (tmp_path / "models.toml").write_text(
        '\ufeff[x]\r\nmodel = "own"\r\nnum_beams = 3\r\n[y]\r\nmodel = "own"\r\n'
        '[z]\r\nmodel = "a/b"'
    )
    monkeypatch.setenv("SEQSERVE_NUM_BEAMS", "4")
    listed = list_models(load_settings(models=tmp_path / "models.toml", model_name="y"))
    found = {n: (one.num_beams, one.max_beams, one.annotator) for n, (one, _) in listed.items()}
    assert [*found.items()] == [
        ("y", (2, 8, "none")),
        ("x", (3, 8, "none")),
        ("z", (4, 16, "none")),
    ]


def test_a_folders_own_table_may_not_run_code(tmp_path):
    table = 'version = 1\nprompt = "a {text}"\n[models]\nx = "a/b"\n[models.y]\nmodel = "./y"\n'
    (tmp_path / "seqserve.toml").write_text(table)
    listed = list_models(load_settings(model=tmp_path))
    assert [(one.model, one.prompt) for one, _ in listed.values()] == [
        ("a/b", "a {text}"),
        (str(tmp_path / "y"), "a {text}"),
    ]
    (tmp_path / "seqserve.toml").write_text(f'{table}annotator = "os:getcwd"')
    with pytest.raises(StartError, match="may not set this annotator"):
        load_settings(model=tmp_path)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"models": "{}"}, "names no model"),
        ({"models": "{"}, "models"),
        ({"models": "/no/such/folder"}, "No such file"),
        ({"models": {"a b": "x"}}, "Use letters"),
        ({"models": {"a": {"prompt": "{text}"}}}, "needs a model"),
        ({"models": {"a": {"model": "x", "promt": ""}}}, "promt, of a in models, is no setting"),
        ({"models": {"a": {"model": "x", "http_port": 1}}}, "whole server's"),
        ({"models": {"a": "x"}, "preload": "b"}, "preload has b"),
        ({"models": {"a": "x"}, "model": "y"}, "only one"),
    ],
)
def test_a_bad_list(settings, said):
    with pytest.raises(StartError, match=said):
        list_models(load_settings(**settings))


def test_the_default_has_a_translator_that_takes_none_of_its_prompt():
    listed = list_models(load_settings(prompt="a {text}", dtype="int8"))
    own = listed["translate"].settings
    assert list(listed) == ["model", "translate"]
    assert (own.model, own.prompt, own.annotator) == ("google-t5/t5-small", "{text}", "none")
    assert own.dtype == "int8"
    assert list(list_models(load_settings(model="a/b"))) == ["model"]


@in_a_loop
async def test_names_share_workers_and_keep_their_own_settings(bart, t5, tagger, server):
    ner = {"annotator": "ner", "annotator_model": str(tagger)}
    models = {
        "plain": str(bart),
        "short": {"model": str(bart), "prompt": "a dog {text}", "max_new_tokens": 2} | ner,
        "other": {"model": str(t5)} | ner,
    }
    async with serving(json.dumps(models)) as service:
        plain, short, other = (workers(service, name) for name in models)
        assert plain["generate"] == short["generate"] != other["generate"]
        assert short["annotate"] == other["annotate"]
        assert await answer(service, None) == server.answer("hello there")
        assert await answer(service, "short") == server.answer(
            "a dog hello there", max_new_tokens=2
        )
        for name in ("../plain", str(bart), "google-t5/t5-small"):
            with pytest.raises(NotFoundError):
                await answer(service, name)


@in_a_loop
async def test_many_callers_cause_one_load_and_the_least_recently_used_goes(folder, caplog):
    async with serving(str(folder), max_model_memory=ROOM_FOR_TWO) as service:
        assert states(service) == {"a": "ready", "b": "ready", "c": "unloaded"}
        assert service.is_ready("c")
        expected = await answer(service, "a")
        await asyncio.sleep(0.3)
        assert {*await asyncio.gather(*(answer(service, "c") for _ in range(20)))} == {expected}
        assert states(service) == {"a": "ready", "b": "unloaded", "c": "ready"}
        assert loads(caplog) == ["a", "b", "c"]


@in_a_loop
async def test_two_that_do_not_fit_together_take_turns_and_lose_nothing(folder, caplog):
    async def ask(name, answers):
        while loads(caplog).count("b") < 2:
            answers.append(await answer(service, name))

    async with serving(str(folder), max_model_memory=ROOM_FOR_ONE) as service:
        first, second = [], []
        await asyncio.gather(ask("a", first), ask("b", second))
        assert len(set(first)) == len(set(second)) == 1
        assert min(len(first), len(second)) > 3 * len(loads(caplog))
        assert len(service.models.pools.all) == 1


@in_a_loop
async def test_a_model_in_use_is_closed_only_after_its_request(folder):
    async with serving(str(folder), max_model_memory=ROOM_FOR_ONE) as service:
        expected, pid = await answer(service, "a", LONG), workers(service, "a")["generate"]
        os.kill(pid, signal.SIGSTOP)
        held, waiting = (asyncio.create_task(answer(service, n, LONG)) for n in "ab")
        await until(lambda: states(service)["a"] == "unloaded")
        assert not held.done()
        assert not waiting.done()
        os.kill(pid, signal.SIGCONT)
        assert await held == expected
        assert await waiting != expected


@in_a_loop
async def test_nothing_is_evicted_for_one_that_cannot_fit(folder):
    with (folder / "c/model.safetensors").open("ab") as weights:
        weights.truncate(200 << 20)
    async with serving(str(folder), max_model_memory=ROOM_FOR_TWO) as service:
        with pytest.raises(
            ModelUnavailableError, match="about 240 MiB, and max_model_memory is 90"
        ):
            await answer(service, "c")
        assert states(service) == {"a": "ready", "b": "ready", "c": "failed"}
    async with serving(str(folder), max_model_memory=ROOM_FOR_ONE, preload="a") as service:
        with pytest.raises(ModelUnavailableError, match="must stay loaded"):
            await answer(service, "b")


@in_a_loop
async def test_a_broken_or_hung_model_costs_the_others_nothing(folder):
    (folder / "a/seqserve.toml").write_text("no toml")
    async with serving(str(folder)) as service:
        assert (service.is_ready(), service.is_ready("a")) == (True, False)
        assert "TOML" in service.status("a")["error"]
        with pytest.raises(ModelUnavailableError):
            await answer(service, "a")
        expected, pool = await answer(service, "c"), service.models.find("b").model.stages.generator
        os.kill(pids(pool)[0], signal.SIGSTOP)
        hung = asyncio.create_task(answer(service, "b"))
        assert await answer(service, "c") == expected
        assert not hung.done()
        os.kill(pids(pool)[0], signal.SIGKILL)
        await hung

        shutil.copytree(folder / "c", folder / "b", dirs_exist_ok=True)  # a new template refuses it
        (folder / "c/config.json").write_text("{")  # and this one needs its files no longer
        for pid in (pool.launcher.template.pid, *pids(pool)):
            os.kill(pid, signal.SIGKILL)
        while states(service)["b"] != "failed":
            assert (service.is_ready(), await answer(service, "c")) == (True, expected)
            await asyncio.sleep(0.2)


def test_a_bad_value_is_its_own_models_and_a_generator_is_not_inherited():
    models = {"a": {"model": "a/b", "language_pairs": True}, "b": {"model": "a/b", "generator": 1}}
    listed = list_models(load_settings(models=models | {"c": "c/d"}, generator="x/y"))
    assert [bool(one.error) for one in listed.values()] == [True, True, False]
    assert listed["c"].settings.source == "c/d"


def test_a_runner_does_not_start_without_its_first_model(folder):
    (folder / "a/config.json").unlink()
    with pytest.raises(StartError, match=r"^a: .*no config\.json"):
        seqserve.load(models=folder, preload=["b"], threads=1)


def test_each_card_has_its_own_budget():
    def spec(devices):
        return PoolSpec(StageSpec("generate", "", {}), Settings(model="a/b", devices=devices))

    def pool(devices, size):
        one = Mock(footprint=lambda _: size)
        one.spec = spec(devices)
        return one

    pools, loaded = (
        Pools(Settings(), print),
        [pool("cuda:0", 5), pool("cuda:1", 3), pool("auto", 1)],
    )
    assert pools.footprint(loaded) == 9
    pools.card_bytes = 10
    beside = ([], [spec("cuda:1")], [spec("cuda:2")], [spec("auto")])
    assert [pools.footprint(loaded, specs) for specs in beside] == [6, 4, 1, 6]


@in_a_loop
async def test_a_tagger_is_unloaded_for_another_behind_one_generator(bart, tagger, tmp_path):
    taggers = {"a": tagger, "b": shutil.copytree(tagger, tmp_path / "other")}
    usual = {"model": str(bart), "annotator": "ner"}
    models = {name: usual | {"annotator_model": str(path)} for name, path in taggers.items()}
    async with serving(models, max_model_memory=ROOM_FOR_TWO) as service:
        assert states(service) == {"a": "ready", "b": "unloaded"}
        assert await answer(service, "a") == await answer(service, "b")
        assert states(service) == {"a": "unloaded", "b": "ready"}


@in_a_loop
async def test_a_reload_while_a_load_waits_for_room(folder, t5, caplog):
    async with serving(str(folder), max_model_memory=ROOM_FOR_TWO, preload="") as service:
        await answer(service, "a")
        expected = await answer(service, "b")
        stopped = [workers(service, name)["generate"] for name in "ab"]
        for one in stopped:
            os.kill(one, signal.SIGSTOP)
        held = [asyncio.create_task(answer(service, name)) for name in "abc"]
        await until(lambda: states(service)["c"] == "loading")
        shutil.rmtree(folder / "a")
        shutil.copytree(t5, folder / "a")
        service.reload()
        await asyncio.sleep(0.3)
        for one in stopped:
            os.kill(one, signal.SIGCONT)
        await asyncio.gather(*held)
        await until(lambda: "Reloaded the list" in caplog.text)
        assert await answer(service, "a") == expected


@in_a_loop
async def test_with_no_model_that_loads_it_does_not_start(tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(StartError, match=r"^empty: "):
        await serving(str(tmp_path)).__aenter__()


@in_a_loop
async def test_a_reload_adds_changes_and_removes_with_no_request_lost(folder, t5, caplog):
    async def ask():
        while "Reloaded the list" not in caplog.text:
            seen.add(await answer(service, "a"))

    async with serving(str(folder)) as service:
        old, new, seen = await answer(service, "a"), await answer(service, "b"), set()
        kept, doomed = workers(service, "b"), workers(service, "c")["generate"]
        os.kill(doomed, signal.SIGSTOP)
        in_hand = asyncio.create_task(answer(service, "c"))
        (folder / "c").rename(folder / "d")
        shutil.rmtree(folder / "a")
        shutil.copytree(t5, folder / "a")
        service.reload()
        await asyncio.gather(ask(), ask())
        os.kill(doomed, signal.SIGCONT)
        assert await in_hand == await answer(service, "d") == old
        assert seen | {await answer(service, "a")} == {old, new}
        assert (list(states(service)), workers(service, "b")) == (["a", "b", "d"], kept)
        await until(lambda: len(service.models.pools.all) == 3)
