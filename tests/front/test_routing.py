"""Translation by language pair, on tiny Marian models."""

import json

import pytest

import seqserve
from seqserve import Settings
from seqserve.front.service import Service
from seqserve.port.language_pairs import ANY_SOURCE, SupportedPairs
from seqserve.request.context import begin_stats
from seqserve.request.errors import InvalidRequestError
from seqserve.translation.router import find_route
from support import translators
from support.pools import in_a_loop

SENTENCES = ["Das Haus {name} ist klein.", "Der Hund ist hier 🎉 und https://example.com/a dort."]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("pairs")
    for source, target in (("de", "en"), ("en", "fr"), ("en", "es")):
        own = translators.marian(tmp_path_factory.mktemp("marian"), targets=())
        saved = json.loads((own / "tokenizer_config.json").read_text())
        saved |= {"source_lang": source, "target_lang": target}
        (own / "tokenizer_config.json").write_text(json.dumps(saved))
        own.rename(root / f"{source}-{target}")
    return root


def test_a_direct_model_wins_and_one_that_was_only_tried_comes_last():
    abilities = {
        "tried": SupportedPairs([("de", "fr"), ("en", "ro")], is_stated=False),
        "in": SupportedPairs([(ANY_SOURCE, "en")]),
        "out": SupportedPairs([("en", "fr")]),
        "many": SupportedPairs(among={"es", "fr"}),
    }
    assert find_route(abilities, "es", "fr") == ["many"]
    assert find_route(abilities, "de", "fr") == ["in", "out"]
    assert find_route(abilities, "de", "ro") == ["in", "tried"]
    assert find_route(abilities, "en", "de") == []


def test_the_runner_translates_by_pair(folder):
    with seqserve.load(models=folder, threads=1) as runner:
        english = runner.predict(SENTENCES[0])["answer"]
        assert runner.translate(SENTENCES[0], "de", "en")["answer"] == english
        through = runner.translate(SENTENCES[:1], "de", "es")
        assert through[0]["answer"] == runner.translate(english, "en", "es")["answer"]
        with pytest.raises(seqserve.PredictionError, match="No model here"):
            runner.translate("Hola.", "es", "de")


@in_a_loop
async def test_each_pass_of_a_pivot_is_charged_to_its_own_model(folder):
    async def usage(name, text):
        (prediction,) = (await service.predict({"instances": [text]}, name))["predictions"]
        return prediction["answer"], prediction["usage"]

    async with Service(Settings(models=str(folder), preload="", threads=1)) as service:
        english, first = await usage("de-en", "Das Haus ist klein.")
        _, second = await usage("en-fr", english)
        stats = begin_stats()
        await service.router.translate(["Das Haus ist klein."], "de", "fr")
        for kind in ("input_tokens", "output_tokens"):
            assert getattr(stats, kind) == {"de-en": first[kind], "en-fr": second[kind]}
        assert stats.revision.split(",") == [
            service.status(name)["revision"] for name in ("de-en", "en-fr")
        ]


@in_a_loop
async def test_it_picks_a_model_or_goes_through_english(folder):
    async def on(name, text):
        return (await service.predict({"instances": [text]}, name))["predictions"][0]["answer"]

    async with Service(Settings(models=str(folder), preload="", threads=1)) as service:
        router, text = service.router, "\n\n".join(SENTENCES)
        assert await router.pairs() == {"de": ["en", "es", "fr"], "en": ["es", "fr"]}
        assert not service.models.pools.all

        (direct,) = await router.translate(["hello there"], "English", "fr")
        assert direct["answer"] == await on("en-fr", "hello there")

        found, blank = await router.translate([text, " "], "de", "fr")
        alone = [await on("en-fr", await on("de-en", one)) for one in SENTENCES]
        assert (found["answer"], blank["answer"]) == ("\n\n".join(alone), " ")
        assert [text[one["start"] : one["end"]] for one in found["segments"]] == SENTENCES
        for kept in ("{name}", "🎉", "https://example.com/a"):
            assert found["answer"].count(kept) == 1
        assert service.status("en-es")["state"] == "unloaded"

        texts = [
            "Ich wohne in einem kleinen Haus am Fluss.",
            "I live in a small house by the river.",
        ]
        german, english = await router.translate(texts, None, "en")
        assert (german["detected_language"], english["answer"]) == ("de", texts[1])
        with pytest.raises(InvalidRequestError, match="It can translate German to en, es, fr"):
            await router.translate([text], "de", "ja")
        with pytest.raises(InvalidRequestError, match="stop cannot apply"):
            await router.translate([text], "de", "fr", stop=["a"])
