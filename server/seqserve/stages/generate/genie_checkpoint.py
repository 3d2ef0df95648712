"""Loads a genienlp checkpoint as a transformers model. Imported only in a worker."""

from pathlib import Path
from typing import Any

import torch
import transformers

from seqserve.contract.errors import StartError, one_line
from seqserve.formats.genie_folder import GenieFolder, read_json
from seqserve.stages import pretrained
from seqserve.stages.pretrained_tokenizer import load_tokenizer

# genienlp passes every other generation setting itself, so the base model's do not count.
_INHERITED = (
    "bad_words_ids",
    "bos_token_id",
    "decoder_start_token_id",
    "eos_token_id",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "length_penalty",
    "pad_token_id",
)
_NEED_LANGUAGE_TOKENS = ("mbart", "m2m_100", "nllb-moe")


def load_genie(folder: GenieFolder, base: str, checkpoint: str, dtype: str) -> tuple[Any, Any]:
    """The model and its tokenizer."""
    config = transformers.AutoConfig.from_pretrained(base, trust_remote_code=False)
    if config.model_type in _NEED_LANGUAGE_TOKENS:
        raise StartError(f"genienlp's {config.model_type} models are not supported")
    weights = _weights(folder.path / checkpoint)
    shared = next(weight for name, weight in weights.items() if name.endswith("shared.weight"))
    weights.setdefault("lm_head.weight", shared)
    config.vocab_size = config.decoder_vocab_size = len(shared)
    kind = transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING[type(config)]
    model = pretrained.load_model(kind, str(folder.path), dtype, config=config, state_dict=weights)
    raw = read_json(Path(base, "config.json"))  # transformers drops these keys from a config
    if folder.get("pretrained_model") == "facebook/bart-large" and not folder.is_july:
        raw["forced_bos_token_id"] = None
    inherited = {name: raw.get(name, getattr(config, name, None)) for name in _INHERITED}
    model.generation_config = transformers.GenerationConfig(**inherited)
    return model, load_tokenizer(str(folder.path), config=config)


def _weights(path: Path) -> dict[str, torch.Tensor]:
    try:
        state = torch.load(path, "cpu", weights_only=True)["model_state_dict"]
    except Exception as error:
        reason = one_line(error)[:200]
        raise StartError(f"{path} cannot be read as weights alone. {reason}") from error
    return {name.removeprefix("model."): weight for name, weight in state.items()}
