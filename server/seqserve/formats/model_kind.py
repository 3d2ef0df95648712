"""Tells what kind of model a folder holds, and refuses a kind that cannot do the job.

It needs only the names of the files and the small ones among them, so a model on the hub is refused
before its weights are downloaded. Each message says what the model is, and what to do.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from seqserve.contract.errors import StartError

Role = Literal["generator", "tagger"]

_USE_SEQ2SEQ = "Name a text-to-text model, such as T5, BART, Marian or NLLB"
_USE_ORIGINAL = "Name the transformers model that it was converted from"
_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt")
# The files of other runtimes, by the ends of their names.
_OTHER_FORMATS = {
    ".onnx": "an ONNX export",
    "openvino_model.xml": "an OpenVINO export",
    "openvino_encoder_model.xml": "an OpenVINO export",
    ".gguf": "a GGUF file",
    "tf_model.h5": "a TensorFlow checkpoint",
    "flax_model.msgpack": "a Flax checkpoint",
    "vocabulary.json": "a CTranslate2 export",
    "vocabulary.txt": "a CTranslate2 export",
}
# What a model is, by the end of its class's name in config.json's `architectures`.
_HEADS = {
    "ForTokenClassification": "a tagger",
    "ForSequenceClassification": "a classifier",
    "ForMultipleChoice": "a classifier",
    "ForQuestionAnswering": "an extractive question answering model",
    "ForMaskedLM": "an encoder-only model",
    "EncoderModel": "an encoder-only model",
    "ForImageClassification": "a vision model",
    "ForObjectDetection": "a vision model",
    "ForCTC": "a speech model",
    "ForCausalLM": "a decoder-only model",
    "LMHeadModel": "a decoder-only model",
}
# Keys that only the config of a model of sound or images has.
_SPEECH_KEYS = ("num_mel_bins", "input_feat_per_channel", "conv_kernel", "audio_config")
_VISION_KEYS = ("image_size", "patch_size", "vision_config")


def require_kind(role: Role, name: str, folder: Path, files: Collection[str]) -> None:
    """Raise StartError if the model is known not to suit the role. What is unclear may be tried.

    `files` are the names of all its files, of which `folder` need only have config.json.
    """
    if other_format := _other_format(files):
        raise StartError(f"{name} is {other_format}, which seqserve does not run. {_USE_ORIGINAL}")
    config = _read_json(folder / "config.json")
    if config and not config.keys() & {"model_type", "model"}:  # genienlp's has `model`
        raise StartError(
            f"{name} is not a transformers model: its config.json has no model_type. "
            "Name one that `save_pretrained` wrote"
        )
    kind = _kind_of(config)
    if kind is None:
        return
    # Some published taggers still name the class that they were pretrained with.
    has_tags = "O" in (config.get("id2label") or {}).values()
    if role == "tagger" and kind != "a tagger" and not has_tags:
        raise StartError(
            f"{name} is {kind}, and annotator_model needs a tagger. Name a token-classification "
            "model, such as dslim/bert-base-NER"
        )
    if role == "generator" and kind != "a seq2seq model":
        remedy = _USE_SEQ2SEQ
        if kind == "a tagger":
            remedy = (
                f"To find names, give --generator none --annotator ner --annotator_model {name}"
            )
        elif kind == "a classifier":
            remedy = (
                "To pick labels, name a text-to-text model, such as Flan-T5, and give `choices`"
            )
        raise StartError(f"{name} is {kind}, and only seq2seq models are served. {remedy}")


def added_tokens(adapter: Path, base: Path) -> list[str]:
    """Return the tokens of an adapter's own tokenizer that its base model has no embedding for."""
    tokenizer = _read_json(adapter / "tokenizer.json")
    ids = {token["content"]: token["id"] for token in tokenizer.get("added_tokens", ())}
    ids |= _read_json(adapter / "added_tokens.json")
    base_tokens = _read_json(base / "tokenizer.json").get("added_tokens")
    if base_tokens is None:
        size = _read_json(base / "config.json").get("vocab_size")
        return [token for token, number in ids.items() if size and number >= size]
    # T5 has spare rows in its embedding, so an added token's id may be under vocab_size.
    last_id = max((token["id"] for token in base_tokens), default=0)
    vocabulary = len(_read_json(base / "tokenizer.json").get("model", {}).get("vocab", ()))
    return [token for token, number in ids.items() if number > max(last_id, vocabulary - 1)]


def _other_format(files: Collection[str]) -> str | None:
    """Return the runtime that the weights are for, unless there are some that torch saved."""
    if any(
        file.endswith(_WEIGHT_SUFFIXES) or file.startswith(("pytorch_model", "adapter_model"))
        for file in files
    ):
        return None
    for ending, description in _OTHER_FORMATS.items():
        if any(file.endswith(ending) for file in files):
            return description
    return None


def _kind_of(config: dict[str, Any]) -> str | None:
    """Return what config.json says that the model is, or None if it does not say."""
    if "model_type" not in config:
        return None
    encoder = config["encoder"] if isinstance(config.get("encoder"), dict) else config
    if any(key in encoder for key in _SPEECH_KEYS):
        return "a speech model"
    # Gemma's encoder-decoder models have a vision tower, and still take text alone.
    if any(key in encoder for key in _VISION_KEYS) and "text_config" not in encoder:
        return "a vision model"
    for architecture in config.get("architectures") or ():
        for ending, kind in _HEADS.items():
            # An old checkpoint of BART or T5 names one of these, and has a whole decoder.
            is_seq2seq = config.get("is_encoder_decoder") and "LM" in ending
            if str(architecture).endswith(ending) and not is_seq2seq:
                return kind
    if config.get("is_encoder_decoder"):
        return "a seq2seq model"
    if any(str(name).endswith("BertModel") for name in config.get("architectures") or ()):
        return "an encoder-only model"
    return None


def _read_json(file: Path) -> dict[str, Any]:
    """Return the object in a file, or an empty one. Whatever loads the file will say more."""
    try:
        contents = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return {}
    return contents if isinstance(contents, dict) else {}
