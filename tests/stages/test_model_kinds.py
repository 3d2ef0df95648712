"""A model of the wrong kind is named, with what to do, before its weights are downloaded."""

import json
import os
import shutil

import peft
import pytest

from support import hub, models
from support.server import run_main

T5 = {"model_type": "t5", "is_encoder_decoder": True}
WEIGHTS = ["model.safetensors"]
# Each one's config.json, its other files, and what is said of it.
KINDS = {
    "decoder": (
        {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]},
        WEIGHTS,
        "a decoder-only model",
    ),
    "whisper": (T5 | {"model_type": "whisper", "num_mel_bins": 80}, WEIGHTS, "a speech model"),
    "trocr": (T5 | {"encoder": {"image_size": 384}}, WEIGHTS, "a vision model"),
    "tagger": (
        {"model_type": "bert", "architectures": ["BertForTokenClassification"]},
        WEIGHTS,
        "--annotator_model",
    ),
    "mnli": (T5 | {"architectures": ["BartForSequenceClassification"]}, WEIGHTS, "a classifier"),
    "timm": ({"architecture": "resnet18"}, WEIGHTS, "has no model_type"),
    "ctranslate2": (
        {"add_source_bos": False},
        ["model.bin", "shared_vocabulary.json"],
        "a CTranslate2 export",
    ),
    "onnx": (T5, ["encoder_model.onnx"], "an ONNX export"),
}


def refusal(*arguments, env=None):
    """Return the line with which `seqserve predict` fails."""
    result = run_main("predict", "hello", *arguments, env=os.environ | (env or {}))
    assert result.returncode == 1
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("kind", KINDS)
def test_in_a_folder_and_on_the_hub(tmp_path, kind):
    config, files, said = KINDS[kind]
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    for name in files:
        (folder / name).write_bytes(b"weights")
    assert said in refusal("--model", folder)
    with hub.Hub({hub.NAME: {"main": folder}}) as mock:
        assert said in refusal("--model", hub.NAME, env=hub.environment(mock.server_port, tmp_path))
        assert mock.downloads == ["config.json"]


def test_a_generator_as_the_tagger(bart):
    line = refusal("--model", bart, "--annotator=ner", "--annotator_model", bart)
    assert "is a seq2seq model, and annotator_model needs a tagger" in line


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("hf://google-t5/t5-small:v2", "Give the hub id alone: google-t5/t5-small@v2"),
        (
            "https://huggingface.co/google-t5/t5-small/",
            "Give the hub id alone: google-t5/t5-small.",
        ),
        ("s3://bucket/parser", "Give it as storageUri"),
        ("/mnt/gone", "nothing is there"),
        (__file__, "Name the folder that has"),
    ],
)
def test_names_that_are_no_model(name, said):
    assert said in refusal("--model", name)


def test_an_adapter_with_added_tokens(t5, tmp_path):
    model, tokenizer = models.load(t5)
    tokenizer.add_tokens(["<brace>"])
    model.resize_token_embeddings(len(tokenizer))
    tuned = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_2_SEQ_LM"))
    tuned.save_pretrained(folder := tmp_path / "adapter", save_embedding_layers=True)
    bare = shutil.copytree(folder, tmp_path / "bare")
    assert "merge_and_unload" in refusal("--model", bare)

    tokenizer.save_pretrained(folder)
    config = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(
        json.dumps(config | {"base_model_name_or_path": hub.NAME})
    )
    with hub.Hub({hub.NAME: {"main": t5}}) as mock:
        line = refusal("--model", folder, env=hub.environment(mock.server_port, tmp_path))
        assert "adds tokens to its base, such as '<brace>'. Merge it" in line
        assert "model.safetensors" not in mock.downloads
