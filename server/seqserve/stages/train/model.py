"""Chooses which of a model's weights learn and how fast, and saves the result."""

import re
from pathlib import Path
from typing import Any

import peft

from seqserve.contract.training import TrainingJob
from seqserve.stages.train.new_tokens import NewTokens

LORA_RANK = 16
_EMBEDDING_STEP = 0.01  # of the standard deviation of its numbers
_READS_THE_INPUT = re.compile(r"EncDecAttention|encoder_attn|norm")
_T5_FAMILY = ("t5", "mt5", "umt5", "longt5")


def choose_what_learns(model: Any, job: TrainingJob) -> Any:
    """Return the model, in which only the weights that are to learn need gradients.

    It stays in evaluation mode, which turns dropout off: on a CPU, drawing its random numbers costs
    more than it gains. The embeddings do not learn, but for those of new tokens. They are a quarter
    of a small model, and few of them are in any batch. A router has little to spell, so of its
    decoder only the attention to the input and the norms learn.
    """
    tables = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    if job.uses_lora:
        config = peft.LoraConfig(
            task_type="SEQ_2_SEQ_LM",
            r=LORA_RANK,
            lora_alpha=LORA_RANK,
            target_modules="all-linear",
        )
        model = peft.get_peft_model(model, config).eval()
    else:
        for name, parameter in model.named_parameters():
            is_embedding = parameter in tables or "embed_" in name
            is_for_spelling = "decoder." in name and not _READS_THE_INPUT.search(name)
            parameter.requires_grad_(not is_embedding and not (job.labels and is_for_spelling))
    if job.new_token_ids:
        model.new_tokens = NewTokens(model, job.new_token_ids)
    return model


def parameter_groups(model: Any, peak_rate: float) -> list[dict[str, Any]]:
    """Return the optimiser's groups, each with its `peak_rate`.

    A new token's embedding must move far, in steps that suit the size of its numbers.
    """
    in_layers, groups = [], []
    for name, weight in model.named_parameters():
        if name.startswith("new_tokens."):
            groups.append({"params": [weight], "peak_rate": _EMBEDDING_STEP * weight.std().item()})
        elif weight.requires_grad:
            in_layers.append(weight)
    return [{"params": in_layers, "peak_rate": peak_rate}, *groups]


def default_learning_rate(model: Any, job: TrainingJob) -> float:
    """Return a peak rate for AdamW. T5's weights are larger than others', and take larger steps."""
    width: int = model.get_input_embeddings().embedding_dim
    if job.uses_lora:
        return 1e-3 if job.translates else 3e-3
    rate = 1e-3 * 512 / width if model.config.model_type in _T5_FAMILY else 1e-4 * 768 / width
    # A translator must keep what it knows of other texts.
    return min(rate, 1e-3) / (4 if job.translates else 1)


def save(model: Any, tokenizer: Any, job: TrainingJob, folder: Path) -> None:
    """Save the adapter, or else the whole model and its tokenizer."""
    if job.new_token_ids:
        model.new_tokens.write_into_tables()
        del model.new_tokens
    if job.lora_base:
        model.peft_config["default"].base_model_name_or_path = job.lora_base
        model.save_pretrained(folder, save_embedding_layers=False)
        return
    (model.merge_and_unload() if job.uses_lora else model).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
