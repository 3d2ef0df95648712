import pytest

from seqserve.contract.errors import StartError
from seqserve.contract.generation import Decoding
from seqserve.request.parameters import DecodingLimits, Parameters, resolve
from seqserve.settings import Settings, load_settings


def folder(path, text, encoding="utf-8"):
    (path / "seqserve.toml").write_bytes(text.encode(encoding))
    return path


def test_flags_beat_variables_and_those_the_folder(tmp_path, monkeypatch):
    folder(tmp_path, "version = 1\nmax_queue = 1\nmax_beams = 1\nmax_instances = 1")
    monkeypatch.setenv("SEQSERVE_MODEL", str(tmp_path))
    monkeypatch.setenv("SEQSERVE_MAX_QUEUE", "2")
    monkeypatch.setenv("SEQSERVE_MAX_BEAMS", "2")
    settings = load_settings(max_queue="3")
    assert (settings.max_queue, settings.max_beams, settings.max_instances) == (3, 2, 1)


def test_every_parameter_has_a_default_in_each_form(tmp_path, monkeypatch):
    assert Parameters.model_fields.keys() <= Settings.model_fields.keys()
    folder(tmp_path, 'version = 1\nnum_beams = 4\nbanned = ["a"]\nearly_stopping = "never"')
    monkeypatch.setenv("SEQSERVE_BAD_WORDS_IDS", "[[5, 6]]")
    found = load_settings(model=tmp_path, stop="1", temperature="0.5", details="true")
    expected = {"num_beams": 4, "banned": ["a"], "early_stopping": "never", "stop": ["1"]}
    expected |= {"bad_words_ids": [[5, 6]], "temperature": 0.5, "details": True}
    assert found.parameter_defaults == expected
    with pytest.raises(StartError, match="top_p should be less than or equal to 1"):
        load_settings(top_p=2)


def test_variables_that_kubernetes_injects_are_ignored(monkeypatch):
    monkeypatch.setenv("SEQSERVE_SERVICE_HOST", "10.0.0.1")
    monkeypatch.setenv("SEQSERVE_GRPC_PORT", "tcp://10.0.0.1:80")
    assert load_settings().grpc_port == 8081


def test_paths_start_from_the_folder_in_a_file_saved_on_windows(tmp_path):
    (tmp_path / "weights").mkdir()
    folder(tmp_path, 'version = 1\r\ngenerator = "weights"\r\n', "utf-8-sig")
    assert load_settings(model=tmp_path).generator == str(tmp_path / "weights")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("max_queue = 1", "version = 1"),
        ("version = 2", "version = 1"),
        ("version = 1\nmax_que = 1", "unknown key, 'max_que'"),
        ("version = 1\nhost = '0.0.0.0'", "may not set"),
        ("version = 1\nannotator = 'os:system'", "may not set"),
        ("version = ", "TOML"),
    ],
)
def test_what_a_folder_may_not_say(tmp_path, text, said):
    with pytest.raises(StartError, match=said):
        load_settings(model=folder(tmp_path, text))


@pytest.mark.parametrize(
    ("defaults", "asked", "expected"),
    [
        ({}, {}, {"max_new_tokens": 256}),
        ({"min_new_tokens": 55}, {"max_new_tokens": 5}, {"min_new_tokens": 5, "max_new_tokens": 5}),
        ({"num_beams": 4}, {"do_sample": True}, {"do_sample": True}),
        ({"do_sample": True}, {"num_beams": 2}, {"num_beams": 2}),
        ({"max_new_tokens": 9999, "num_beams": 99}, {}, {"max_new_tokens": 512, "num_beams": 16}),
    ],
)
def test_the_models_defaults_give_way(defaults, asked, expected):
    limits = DecodingLimits(512, 16, 16)
    assert resolve(asked, defaults, limits) == Decoding(**expected)
