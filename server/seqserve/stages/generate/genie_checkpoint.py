"""Loads a genienlp checkpoint as a transformers model.

The checkpoint has only weights and a tokenizer. Its architecture is that of its base model.
"""

from pathlib import Path
from typing import Any

import torch
import transformers

from seqserve.contract.errors import StartError, one_line
from seqserve.formats.genie_folder import GenieFolder
from seqserve.formats.json_file import read_json
from seqserve.stages import pretrained
from seqserve.stages.pretrained_tokenizer import load_tokenizer

# The generation settings that come from the base model. genienlp passes all the others itself.
_INHERITED_SETTINGS = (
    "bad_words_ids",
    "bos_token_id",
    "decoder_start_token_id",
    "eos_token_id",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "length_penalty",
    "pad_token_id",
)
_TYPES_WITH_LANGUAGE_TOKENS = ("mbart", "m2m_100", "nllb-moe")


def load_genie(
    folder: GenieFolder, base_folder: str, checkpoint_file: str, dtype: str
) -> tuple[Any, Any]:
    """Return the model and its tokenizer. Raise StartError if it is unreadable or unsupported."""
    config = transformers.AutoConfig.from_pretrained(base_folder, trust_remote_code=False)
    if config.model_type in _TYPES_WITH_LANGUAGE_TOKENS:
        raise StartError(f"genienlp's {config.model_type} models are not supported")
    weights = _read_weights(folder.path / checkpoint_file)
    embeddings = next(weight for name, weight in weights.items() if name.endswith("shared.weight"))
    weights.setdefault("lm_head.weight", embeddings)
    config.vocab_size = config.decoder_vocab_size = len(embeddings)
    model_class = transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING[type(config)]
    model = pretrained.load_model(
        model_class, str(folder.path), dtype, config=config, state_dict=weights
    )

    # transformers drops generation settings from a model's config, so the file is read again.
    raw_config = read_json(Path(base_folder, "config.json"))
    if folder.get("pretrained_model") == "facebook/bart-large" and not folder.is_july_2021:
        raw_config["forced_bos_token_id"] = None
    settings = {
        name: raw_config.get(name, getattr(config, name, None)) for name in _INHERITED_SETTINGS
    }
    model.generation_config = transformers.GenerationConfig(**settings)
    return model, load_tokenizer(str(folder.path), config=config)


def _read_weights(path: Path) -> dict[str, torch.Tensor]:
    try:
        state = torch.load(path, "cpu", weights_only=True)["model_state_dict"]
    except Exception as error:
        reason = one_line(error)[:200]
        raise StartError(f"{path} cannot be read as weights alone. {reason}") from error
    return {name.removeprefix("model."): weight for name, weight in state.items()}
