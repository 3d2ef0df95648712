"""Asks transformers about a model, so that its configs and tokenizer mean what they mean there."""

from functools import partial
from pathlib import Path
from typing import Any

import transformers

from seqserve.contract.errors import StartError
from seqserve.contract.generation import Description, GeneratorConfig
from seqserve.formats.genie_folder import GenieFolder
from seqserve.stages.generate.tokenizer_export import export, written
from seqserve.stages.layers import checkpoint
from seqserve.stages.pretrained_tokenizer import input_limit, load_tokenizer
from seqserve.workers.child.device import count_gpus


def unloaded(folder: str, words: str) -> Description:
    """For the native architectures, whose configs say all that is needed."""
    tokenizer = _tokenizer(words)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    older = {"config_file_name": "config.json", "_from_model_config": True}
    where: Any = {} if Path(folder, "generation_config.json").exists() else older
    generation = transformers.GenerationConfig.from_pretrained(folder, **where)
    positions = getattr(config, "max_position_embeddings", None)
    is_shared = getattr(config, "share_encoder_decoder_embeddings", True)
    outputs = config.vocab_size if is_shared else config.decoder_vocab_size
    sizes = (config.vocab_size, outputs, positions, positions)
    return _description(words, config, generation, tokenizer, sizes)


def loaded(config: GeneratorConfig) -> tuple[Any, Description]:
    from seqserve.stages import pretrained

    folder = config["folder"]
    dtype = "float32" if config["dtype"] in ("auto", "int8") else config["dtype"]
    if genie := GenieFolder.find(folder):
        from seqserve.stages.generate.genie_checkpoint import load_genie

        model, tokenizer = load_genie(genie, config["base"], config["checkpoint"], dtype)
    else:
        model = pretrained.load_model(transformers.AutoModelForSeq2SeqLM, folder, dtype)
        if hasattr(model, "shared"):
            _restore_embeddings(model, folder)
        tokenizer = _tokenizer(folder := config.get("tokenizer") or folder)
    sizes = (
        len(model.get_input_embeddings().weight),
        len(model.get_output_embeddings().weight),
        pretrained.positions(model.get_encoder(), model.config),
        pretrained.positions(model.get_decoder(), model.config, "decoder"),
    )
    return model, _description(folder, model.config, model.generation_config, tokenizer, sizes)


def _restore_embeddings(model: Any, folder: str) -> None:
    """MADLAD's file has its table only as the decoder's. Some versions of transformers then give
    the encoder the output head in its place."""
    import torch

    stored = checkpoint.from_safetensors(Path(folder))
    names = ("shared", "encoder.embed_tokens", "decoder.embed_tokens", "lm_head")
    if [name for name in names if f"{name}.weight" in stored] == list(names[2:]):
        table, head = (model.shared.weight.new_tensor(stored[f"{n}.weight"]()) for n in names[2:])
        parameter = partial(torch.nn.Parameter, requires_grad=False)
        model.shared.weight = model.encoder.embed_tokens.weight = parameter(table)
        model.decoder.embed_tokens.weight = model.shared.weight
        model.lm_head.weight = parameter(head)


def _trained_length(config: Any) -> int | None:
    """LongT5 is published with T5's tokenizer, whose limit is not its own."""
    return getattr(config, "n_positions", 4096) if config.model_type == "longt5" else None


def _tokenizer(folder: str) -> Any:
    try:
        return load_tokenizer(folder)
    except StartError as error:
        raise StartError(
            f"{str(error)[:300].rstrip('.')}. Set tokenizer to the hub id or folder of its base"
        ) from None


def _description(
    folder: str,
    config: Any,
    generation: Any,
    tokenizer: Any,
    sizes: tuple[int, int, int | None, int | None],
) -> Description:
    exported = export(tokenizer, folder, config.model_type)
    return Description(
        config.to_dict(),
        generation.to_dict(),
        exported,
        written(tokenizer, exported["hidden"]),
        tokenizer("hello")["input_ids"],
        *sizes,
        input_limit(sizes[2], tokenizer, _trained_length(config)),
        count_gpus(),
    )
