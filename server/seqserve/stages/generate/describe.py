"""Asks transformers about a model, so that its configs and tokenizer mean what they mean there."""

from pathlib import Path
from typing import Any, NamedTuple

import transformers

from seqserve.contract.errors import StartError
from seqserve.contract.generation import GeneratorConfig, GeneratorDescription
from seqserve.formats.genie_folder import GenieFolder
from seqserve.stages.generate.tokenizer_export import export_token_bytes, export_tokenizer
from seqserve.stages.layers import checkpoint
from seqserve.stages.pretrained_tokenizer import input_limit, load_tokenizer
from seqserve.workers.child.device import count_gpus

LONGT5_INPUT_TOKENS = 4096  # unless its config has `n_positions`


class _TableSizes(NamedTuple):
    """The rows of a model's embedding tables. Relative positions have no table, and so None."""

    input_vocabulary: int
    output_vocabulary: int
    encoder_positions: int | None
    decoder_positions: int | None


def describe_from_configs(folder: str, tokenizer_folder: str) -> GeneratorDescription:
    """Describe a model of a native architecture, whose configs say all, without loading it."""
    tokenizer = _load_tokenizer(tokenizer_folder)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if Path(folder, "generation_config.json").exists():
        generation = transformers.GenerationConfig.from_pretrained(folder)
    else:  # older models have their generation settings in the model's config
        generation = transformers.GenerationConfig.from_pretrained(
            folder, config_file_name="config.json", _from_model_config=True
        )
    positions = getattr(config, "max_position_embeddings", None)
    shares_embeddings = getattr(config, "share_encoder_decoder_embeddings", True)
    sizes = _TableSizes(
        input_vocabulary=config.vocab_size,
        output_vocabulary=config.vocab_size if shares_embeddings else config.decoder_vocab_size,
        encoder_positions=positions,
        decoder_positions=positions,
    )
    return _describe(config, generation, tokenizer, tokenizer_folder, sizes)


def load_and_describe(config: GeneratorConfig) -> tuple[Any, GeneratorDescription]:
    """Load any seq2seq model or genienlp checkpoint, and return it with its description."""
    from seqserve.stages import pretrained

    folder = config["folder"]
    dtype = "float32" if config["dtype"] in ("auto", "int8") else config["dtype"]
    if genie := GenieFolder.find(folder):
        from seqserve.stages.generate.genie_checkpoint import load_genie

        model, tokenizer = load_genie(genie, config["base"], config["checkpoint"], dtype)
        tokenizer_folder = folder
    else:
        model = pretrained.load_model(transformers.AutoModelForSeq2SeqLM, folder, dtype)
        if hasattr(model, "shared"):
            _restore_embeddings(model, folder)
        tokenizer_folder = config.get("tokenizer") or folder
        tokenizer = _load_tokenizer(tokenizer_folder)
    sizes = _TableSizes(
        input_vocabulary=len(model.get_input_embeddings().weight),
        output_vocabulary=len(model.get_output_embeddings().weight),
        encoder_positions=pretrained.max_positions(model.get_encoder(), model.config),
        decoder_positions=pretrained.max_positions(model.get_decoder(), model.config, "decoder"),
    )
    description = _describe(
        model.config, model.generation_config, tokenizer, tokenizer_folder, sizes
    )
    return model, description


def _describe(
    config: Any, generation: Any, tokenizer: Any, tokenizer_folder: str, sizes: _TableSizes
) -> GeneratorDescription:
    exported = export_tokenizer(tokenizer, tokenizer_folder, config.model_type)
    return GeneratorDescription(
        config=config.to_dict(),
        generation=generation.to_dict(),
        tokenizer=exported,
        token_bytes=export_token_bytes(tokenizer, exported["hidden"]),
        hello_ids=tokenizer("hello")["input_ids"],
        input_vocabulary=sizes.input_vocabulary,
        output_vocabulary=sizes.output_vocabulary,
        encoder_positions=sizes.encoder_positions,
        decoder_positions=sizes.decoder_positions,
        input_tokens=input_limit(sizes.encoder_positions, tokenizer, _trained_length(config)),
        gpus=count_gpus(),
    )


def _restore_embeddings(model: Any, folder: str) -> None:
    """Repair a model, such as MADLAD, whose file has the embedding table only as the decoder's.

    Some versions of transformers give such a model's encoder the output head in the table's place.
    """
    import torch

    stored = checkpoint.from_safetensors(Path(folder))
    if "shared.weight" in stored or "encoder.embed_tokens.weight" in stored:
        return
    if "decoder.embed_tokens.weight" not in stored or "lm_head.weight" not in stored:
        return

    def read_parameter(name: str) -> torch.nn.Parameter:
        values = model.shared.weight.new_tensor(stored[name]())
        return torch.nn.Parameter(values, requires_grad=False)

    table = read_parameter("decoder.embed_tokens.weight")
    model.shared.weight = table
    model.encoder.embed_tokens.weight = table
    model.decoder.embed_tokens.weight = table
    model.lm_head.weight = read_parameter("lm_head.weight")


def _trained_length(config: Any) -> int | None:
    """Return LongT5's input limit. It is published with T5's tokenizer, which states T5's limit."""
    if config.model_type != "longt5":
        return None
    return getattr(config, "n_positions", LONGT5_INPUT_TOKENS)


def _load_tokenizer(folder: str) -> Any:
    try:
        return load_tokenizer(folder)
    except StartError as error:
        reason = str(error)[:300].rstrip(".")
        raise StartError(f"{reason}. Set tokenizer to the hub id or folder of its base") from None
