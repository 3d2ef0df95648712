"""Turns training pairs into batches of tensors, with as little padding as it can."""

import random
from collections.abc import Iterator
from typing import Any

import torch

from seqserve.contract.training import TrainingPair
from seqserve.stages.pretrained import pad

IGNORED_LABEL = -100  # as transformers' loss takes it
MAX_BATCH_TOKENS = 4096  # with padding. A batch of long rows has fewer rows, to fit in memory.
_BATCHES_SORTED_TOGETHER = 50


def epoch_batches(
    pairs: list[TrainingPair], batch_size: int, rng: random.Random
) -> list[list[TrainingPair]]:
    """Return one epoch's batches in a random order. The rows of each are of about one length."""
    shuffled = rng.sample(pairs, len(pairs))
    pool_size = batch_size * _BATCHES_SORTED_TOGETHER
    batches = [
        batch
        for start in range(0, len(shuffled), pool_size)
        for batch in batches_by_length(shuffled[start : start + pool_size], batch_size)
    ]
    return rng.sample(batches, len(batches))


def batches_by_length(pairs: list[TrainingPair], batch_size: int) -> Iterator[list[TrainingPair]]:
    """Yield the pairs in batches, from the shortest to the longest."""
    # Sorting a router's rows by their labels' lengths too would leave few labels in a batch.
    target_tokens = sum(len(pair.target_ids) for pair in pairs)
    counts_targets = target_tokens > sum(len(pair.input_ids) for pair in pairs) / 2

    def length(pair: TrainingPair) -> int:
        return len(pair.input_ids) + (len(pair.target_ids) if counts_targets else 0)

    batch: list[TrainingPair] = []
    for pair in sorted(pairs, key=length):
        if len(batch) == batch_size or (batch and length(pair) * len(batch) > MAX_BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(pair)
    if batch:
        yield batch


def as_tensors(batch: list[TrainingPair], config: Any, device: str) -> dict[str, torch.Tensor]:
    """Return the model's arguments, each [rows, tokens]. `config` is its generation config."""
    end_token = config.eos_token_id
    end_token = end_token[0] if isinstance(end_token, list) else end_token
    padding = config.pad_token_id or 0
    decoder_rows = []
    for pair in batch:
        start = config.decoder_start_token_id if pair.start_token is None else pair.start_token
        decoder_rows.append([start, *pair.target_ids])
    input_ids, attention_mask = pad([pair.input_ids for pair in batch], padding, device)
    return {
        "input_ids": input_ids,
        "attention_mask": attention_mask,
        "decoder_input_ids": pad(decoder_rows, padding, device)[0],
        "labels": pad([[*pair.target_ids, end_token] for pair in batch], IGNORED_LABEL, device)[0],
    }
