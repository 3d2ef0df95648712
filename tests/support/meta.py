"""The GPU path on meta tensors, at real sizes. Nothing is computed, and every launch is noted."""

import contextlib
from array import array
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqserve.stages.generate.model import architectures
from seqserve.stages.generate.native.model_runner import Feed
from seqserve.stages.layers import checkpoint
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.triton import ops as triton_ops

CONFIGS = {
    "bart-large": transformers.BartConfig(),
    "t5-small": transformers.T5Config(decoder_start_token_id=0),
    "t5-wide-heads": transformers.T5Config(d_kv=128, num_layers=1, decoder_start_token_id=0),
}
_GATHERS = ("index_select", "index", "embedding")


class _MetaOps(triton_ops.TritonOps):
    def array(self, values):
        kind = self.dtype if values.dtype.kind == "f" else torch.long
        return torch.empty(values.shape, dtype=kind, device="meta")


def network(name, dtype):
    config = CONFIGS[name]
    with torch.device("meta"):
        tensors = transformers.AutoModelForSeq2SeqLM.from_config(config).state_dict()
    shapes = {checkpoint.short(key): tensor.shape for key, tensor in tensors.items()}
    stored = {key: lambda shape=shape: np.zeros(shape, np.float32) for key, shape in shapes.items()}
    weights = Weights(stored, _MetaOps("meta", dtype))
    weights.digests.update({key: repr(shape).encode() for key, shape in shapes.items()})
    return architectures.build(weights, SimpleNamespace(**config.to_dict()))


def feeds(jobs, beams, source, past, shared):
    """Each beam has `past` pages, of which the first `shared` are its whole job's."""
    pages, found = iter(range(1, 1 << 30)), []

    def take(count):
        return array("i", (next(pages) for _ in range(count)))

    for _ in range(jobs):
        keys, common = take(source), take(shared)
        found += [Feed([0], common + take(past - shared), keys) for _ in range(beams)]
    return found


@dataclass
class Trace(TorchDispatchMode):
    kernels: list = field(default_factory=list)  # each with its arguments and options
    launches: int = 0
    waits: int = 0
    bytes_read: int = 0  # by all but attention's keys and values, whose count is in its tiles

    def __post_init__(self):
        super().__init__()

    def launch(self, kernel, grid, *arguments, **options):
        self.kernels.append((kernel, arguments, options))
        self.launches += 1
        # The choosing kernel's later passes over a row are counted as if no cache held it.
        times = {"attend": [1], "normalise": [1, 1], "store": [0, 0, 1], "choose": [2, 1, 1]}
        self.bytes_read += sum(
            n * x.nbytes for n, x in zip(times[kernel.__name__], arguments, strict=False)
        )

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.overloadpacket.__name__
        inputs = [one for one in tree_leaves(args) if isinstance(one, torch.Tensor) and one.is_meta]
        if inputs and name == "_to_copy" and kwargs.get("device") == torch.device("cpu"):
            self.waits += 1
            return torch.zeros(args[0].shape)
        found = function(*args, **kwargs)  # any other read of a meta tensor raises
        if inputs and not function.is_view and "empty" not in name:
            self.launches += 1
            read = [found] if name in _GATHERS else inputs[name == "copy_" :]
            self.bytes_read += sum(one.nbytes for one in read)
        return found


@contextlib.contextmanager
def tracing():
    with Trace() as trace, mock.patch.object(triton_ops, "launch", trace.launch):
        yield trace
