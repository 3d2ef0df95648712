"""Where settings come from, who may set them, and how the defaults meet a request."""

import pytest
from pydantic import BaseModel

from seqserve.contract.declaration import HelpGroup, Scope
from seqserve.contract.errors import StartError
from seqserve.contract.parameters import INSTANCE_PARAMETERS, Decoding
from seqserve.formats.settings_file import read_settings_file
from seqserve.request.parameters import DecodingLimits, Parameters, resolve_decoding
from seqserve.request.schema import Instance
from seqserve.settings import DECLARATIONS, Settings, load_settings
from seqserve.settings.fields import declarations_of, setting
from seqserve.settings.listing import list_models
from seqserve.settings.server import ServerSettings

# As docs/settings.md has them. A change here gives a stranger's folder a say, or takes one away.
CLOSED_TO_FOLDERS = """answer_cache api_key bootleg_python cors_origins enable_grpc former_api_key
grpc_port host http_port log_exception_messages log_format max_document_memory model
model_control playground predictor_class require_redaction root_path state_dir tls_certificate
tls_key""".split()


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
    settings = load_settings(model=tmp_path, stop="1", temperature="0.5", details="true")
    expected = {"num_beams": 4, "banned": ["a"], "early_stopping": "never", "stop": ["1"]}
    expected |= {"bad_words_ids": [[5, 6]], "temperature": 0.5, "details": True}
    assert settings.parameter_defaults == expected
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
    ("text", "message"),
    [
        ("max_queue = 1", "version = 1"),
        ("version = 2", "version = 1"),
        ("version = 1\nmax_que = 1", "unknown key, 'max_que'"),
        ("version = 1\nhost = '0.0.0.0'", "may not set"),
        ("version = 1\nannotator = 'os:system'", "may not set"),
        ("version = 1\n[models.a]\nmodel = 'a'\nbootleg_python = 'sh'", "may not set"),
        ("version = 1\nregex = '@../pattern'", "only from its own folder"),
        ("version = 1\nglossaries = {a = 'missing.csv'}", "only from its own folder"),
        ("version = ", "TOML"),
    ],
)
def test_what_a_folder_may_not_say(tmp_path, text, message):
    with pytest.raises(StartError, match=message):
        load_settings(model=folder(tmp_path, text))


def test_a_folder_may_set_all_but_what_is_about_the_host(tmp_path):
    refused = []
    for name in Settings.model_fields:
        value = "{}" if name == "models" else "1"
        try:
            read_settings_file(folder(tmp_path, f"version = 1\n{name} = {value}"), DECLARATIONS)
        except ValueError:
            refused.append(name)
    assert sorted(refused) == CLOSED_TO_FOLDERS


def test_a_new_setting_is_closed_to_folders_and_entries(tmp_path):
    class Later(BaseModel):
        shell: str = setting("sh", "A program to run.", HelpGroup.WORKERS)

    declarations = declarations_of(Later)
    assert declarations["shell"].scope is Scope.OPERATOR
    with pytest.raises(ValueError, match="may not set this shell"):
        read_settings_file(folder(tmp_path, "version = 1\nshell = 'x'"), declarations)


def test_a_setting_cannot_go_undeclared():
    class Later(BaseModel):
        shell: str = "sh"

    with pytest.raises(TypeError, match="shell"):
        declarations_of(Later)


def test_an_entry_may_set_all_but_what_is_the_whole_servers():
    assert ServerSettings.model_fields.keys() == Settings.SERVER_ONLY
    for name in Settings.SERVER_ONLY:
        with pytest.raises(StartError, match=f"{name}, of a in models, is the whole server's"):
            list_models(load_settings(models={"a": {"model": "b", name: 1}}))
    entry = {"model": "b", "bootleg_python": "python", "annotator": "module:function"}
    settings, error = list_models(load_settings(models={"a": entry}))["a"]
    assert (settings.bootleg_python, settings.annotator, error) == ("python", "module:function", "")


def test_a_listed_folder_has_no_say_in_the_servers_settings(tmp_path):
    folder(tmp_path, "version = 1\nmax_queue = 1\nmax_beams = 2")
    settings, _ = list_models(load_settings(models={"a": str(tmp_path)}, max_queue=7))["a"]
    assert (settings.max_queue, settings.max_beams) == (7, 2)


def test_the_scopes_of_requests_and_instances_are_what_their_shapes_take():
    of_requests = {name for name in DECLARATIONS if Scope.REQUEST in DECLARATIONS[name].scope}
    assert of_requests == Parameters.model_fields.keys()
    assert set(INSTANCE_PARAMETERS) == of_requests & Instance.model_fields.keys()


def test_the_operator_is_not_held_to_a_requests_sizes():
    choices = [str(number) for number in range(10_001)]
    assert load_settings(choices=choices, target_language="").choices == choices


@pytest.mark.parametrize(
    ("defaults", "requested", "expected"),
    [
        ({}, {}, {"max_new_tokens": 256}),
        ({"min_new_tokens": 55}, {"max_new_tokens": 5}, {"min_new_tokens": 5, "max_new_tokens": 5}),
        ({"num_beams": 4}, {"do_sample": True}, {"do_sample": True}),
        ({"do_sample": True}, {"num_beams": 2}, {"num_beams": 2}),
        ({"max_new_tokens": 9999, "num_beams": 99}, {}, {"max_new_tokens": 512, "num_beams": 16}),
    ],
)
def test_the_models_defaults_give_way(defaults, requested, expected):
    limits = DecodingLimits(512, 16, 16)
    assert resolve_decoding(requested, defaults, limits) == Decoding(**expected)
