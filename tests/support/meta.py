"""Runs the GPU's code on meta tensors, at real sizes. Nothing is computed, but all is counted."""

import contextlib
import itertools
from array import array
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqserve.stages.generate.model import architectures
from seqserve.stages.generate.native.batching import SequenceInput
from seqserve.stages.layers.checkpoint import without_model_prefix
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.triton import ops as triton_ops

CONFIGS = {
    "bart-large": transformers.BartConfig(),
    "t5-small": transformers.T5Config(decoder_start_token_id=0),
    "t5-wide-heads": transformers.T5Config(d_kv=128, num_layers=1, decoder_start_token_id=0),
}
# How many times each kernel reads each of its tensors. The sampler's later passes over a row are
# counted as if no cache held it.
KERNEL_READS = {
    "attend": {"queries": 1},
    "normalise": {"x": 1, "residual": 1},
    "store_kv": {"x": 1},
    "sample": {"logits": 2, "words": 1, "scratch": 1},
}
_GATHERS = ("index_select", "index", "embedding")  # these read only as much as they return


class _MetaOps(triton_ops.TritonOps):
    def array(self, values):
        dtype = self.dtype if values.dtype.kind == "f" else torch.long
        return torch.empty(values.shape, dtype=dtype, device=self.device)

    def _upload(self, tensor):
        return torch.empty_like(tensor, device=self.device)


def network(name, dtype, device="meta"):
    """Return the model that has this name in CONFIGS, over Triton's operators and meta tensors."""
    config = CONFIGS[name]
    with torch.device("meta"):
        tensors = transformers.AutoModelForSeq2SeqLM.from_config(config).state_dict()
    shapes = {without_model_prefix(key): tensor.shape for key, tensor in tensors.items()}
    checkpoint = {key: partial(np.zeros, shape, np.float32) for key, shape in shapes.items()}
    weights = Weights(checkpoint, _MetaOps(device, dtype))
    # With these filled in, no time goes to hashing zeros.
    weights.digests.update({key: repr(shape).encode() for key, shape in shapes.items()})
    return architectures.build_network(weights, SimpleNamespace(**config.to_dict()))


def decoder_inputs(jobs, beams, input_tokens, past_tokens, shared_tokens):
    """Return one step's inputs. A job's beams share the first `shared_tokens` of their past."""
    free_blocks = itertools.count(1)

    def allocate(count):
        return array("i", itertools.islice(free_blocks, count))

    inputs = []
    for _ in range(jobs):
        input_blocks, shared_blocks = allocate(input_tokens), allocate(shared_tokens)
        for _ in range(beams):
            block_table = shared_blocks + allocate(past_tokens - shared_tokens)
            inputs.append(SequenceInput([0], block_table, input_blocks))
    return inputs


class KernelLaunch(NamedTuple):
    kernel: Any
    arguments: dict  # by the name of the kernel's parameter
    options: dict  # for the compiler, such as num_warps


@dataclass
class Trace(TorchDispatchMode):
    """Counts what torch's operators and the Triton kernels would do on a GPU."""

    kernel_launches: list[KernelLaunch] = field(default_factory=list)
    launches: int = 0  # of both kinds
    waits: int = 0  # copies to the host
    bytes_read: int = 0  # but for attention's keys and values, which only its tiles can tell

    def __post_init__(self):
        super().__init__()

    def launch(self, kernel, grid, *positional, **keywords):
        arguments = dict(zip(kernel.arg_names, positional, strict=False))
        for name in kernel.arg_names[len(positional) :]:
            arguments[name] = keywords.pop(name)
        self.kernel_launches.append(KernelLaunch(kernel, arguments, options=keywords))
        self.launches += 1
        for name, times in KERNEL_READS[kernel.__name__].items():
            self.bytes_read += times * arguments[name].nbytes

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.overloadpacket.__name__
        inputs = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor) and x.is_meta]
        if inputs and name == "_to_copy" and kwargs.get("device") == torch.device("cpu"):
            self.waits += 1
            return torch.zeros(args[0].shape)
        result = function(*args, **kwargs)  # any other way to read a meta tensor raises here
        if inputs and not function.is_view and "empty" not in name:
            self.launches += 1
            if name in _GATHERS:
                inputs = [result]
            elif name == "copy_":
                inputs = inputs[1:]  # the first is only written
            self.bytes_read += sum(tensor.nbytes for tensor in inputs)
        return result


@contextlib.contextmanager
def tracing():
    """Yield a Trace of all that runs inside the block. No Triton kernel really runs."""
    with Trace() as trace, mock.patch.object(triton_ops, "launch", trace.launch):
        yield trace
