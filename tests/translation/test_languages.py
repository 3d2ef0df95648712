"""One table of languages serves detection, routing and the models' tokens."""

import json
import shutil

import pytest
import transformers

import seqserve
from seqserve import Settings
from seqserve.port.language_pairs import SupportedPairs
from seqserve.text.languages import parse_language, tag_of
from seqserve.text.model_languages import ModelLanguages
from seqserve.translation.glossary.loading import load_glossary
from seqserve.translation.languages.source import detect_source
from seqserve.translation.languages.traits import pairs_without_loading
from seqserve.translation.router import find_route
from support import translators
from support.server import flags, run

MANY = ["en", "da", "de", "es", "fr", "nb", "ru", "sr", "zh", "zh-Hant"]


@pytest.mark.parametrize(
    ("text", "served", "code", "is_assumed"),
    [
        ("Tengo un perro y un gato.", ["en"], "es", False),
        ("Buenas noches.", ["en"], "es", False),
        ("Привет, как дела?", ["en"], "ru", False),
        ("Risotto ai funghi porcini", ["en"], "en", True),
        ("Good morning", ["en", "es"], "en", False),
        ("Buenas noches", ["en", "es"], "es", False),
        ("OK", ["en", "de"], "en", True),
        ("Jeg bor i et lite hus ved elven, og jeg liker ikke å være alene.", MANY, "nb", False),
        ("他們住在河邊的一間小房子裡，這個問題還沒有解決。", MANY, "zh-Hant", False),
        ("他们住在河边的一所小房子里，这个问题还没有解决。", MANY, "zh", False),
    ],
)
def test_detection(text, served, code, is_assumed):
    assert detect_source(text, served) == (code, is_assumed)


def test_a_script_is_part_of_a_language_and_a_territory_is_not():
    names = ["zh", "zho_Hans", "zh-TW", "zt", "sr-Cyrl", "sr-Latn", "no", "nob_Latn", "pbt", "pob"]
    codes = ["zh", "zh", "zh-Hant", "zh-Hant", "sr", "sr-Latn", "nb", "nb", "ps", "pt"]
    assert [parse_language(name).code for name in names] == codes


@pytest.mark.parametrize(
    ("wanted", "token"),
    [("pt-BR", "pob"), ("pt", "por"), ("zh", "cmn_Hans"), ("zh-TW", "cmn_Hant"), ("NO", "nob")],
)
def test_a_language_finds_the_models_own_token(wanted, token):
    codes = ["pob", "por", "cmn_Hans", "cmn_Hant", "nob"]
    tokens = {code: (f">>{code}<<", number) for number, code in enumerate(codes)}
    assert ModelLanguages({"tokens": tokens}, [], "{text}").frame(None, wanted).lead[2:-3] == token


def test_a_group_is_its_languages_and_the_exact_pair_wins():
    pairs = {
        name: pairs_without_loading(Settings(model=f"Helsinki-NLP/opus-mt-{name}"))
        for name in ("ROMANCE-en", "de-en", "fr-en")
    }
    routes = [find_route(pairs, source, "en") for source in ("de", "fr", "it", "ja")]
    assert routes == [["de-en"], ["fr-en"], ["ROMANCE-en"], []]
    assert not SupportedPairs([("en", "zh")]).supports("en", "zh-Hant")


def test_another_script_is_translated_and_mbart_keeps_to_its_pairs(tmp_path):
    models = {"nllb": tmp_path / "nllb", "mbart": tmp_path / "mbart-large-50-one-to-many-mmt"}
    for folder, build in zip(models.values(), (translators.nllb, translators.mbart50), strict=True):
        folder.mkdir()
        build(folder)
    with seqserve.load(models["nllb"], threads=1) as runner:
        assert runner.translate("hello", "zh-Hans", "zh-Hant")["usage"]["output_tokens"]
        assert runner.translate("hello", "NO", "PS")["usage"]["output_tokens"]
    with (
        seqserve.load(models["mbart"], threads=1) as runner,
        pytest.raises(seqserve.PredictionError, match="No model here translates from German"),
    ):
        runner.translate("hello", "de", "fr")


def test_a_published_marian_starts_with_no_noise(reference, tmp_path):
    folder = shutil.copytree(
        reference / "marian", tmp_path / "marian", copy_function=shutil.copyfile
    )
    sizes = {"d_model": 16, "max_length": None, "num_beams": None, "bad_words_ids": None}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_ffn_dim": 16, f"{side}_attention_heads": 2}
    config = json.loads((folder / "config.json").read_text()) | sizes
    config = {key: value for key, value in config.items() if value is not None}
    transformers.MarianMTModel(transformers.MarianConfig(**config)).save_pretrained(folder)
    done = run("predict", *flags(model=folder, max_new_tokens=3), "Bonjour.")
    assert done.returncode == 0, done.stderr
    assert not {"PyTorch", "sacremoses."} & set(done.stderr.split())


def test_a_deprecated_term_is_never_written(tmp_path):
    def terms(language, *statuses):
        sections = (f"<termSec><term>{term}</term>{status}</termSec>" for term, status in statuses)
        return f'<langSec xml:lang="{language}">{"".join(sections)}</langSec>'

    old = "<m:administrativeStatus>deprecatedTerm-admn-sts</m:administrativeStatus>"
    note = '<termNote type="administrativeStatus">supersededTerm-admn-sts</termNote>'
    concepts = [
        terms("en", ("house", "")) + terms("de", ("Bude", old), ("Gebäude", "")),
        terms("en", ("dog", "")) + terms("de", ("Köter", note)),
    ]
    body = "\r\n".join(f"<conceptEntry>{concept}</conceptEntry>" for concept in concepts)
    (tmp_path / "a.tbx").write_text(f'\ufeff<tbx xmlns:m="urn:m">{body}</tbx>')
    glossary = load_glossary(tmp_path / "a.tbx")
    assert glossary.between(tag_of("en"), tag_of("de")).entries == {"house": "Gebäude"}
    assert glossary.between(tag_of("de"), tag_of("en")).entries["Köter"] == "dog"
