"""The GPU's code runs on fake CUDA tensors, which refuse to mix with a tensor left on the CPU."""

from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves

from seqserve.contract.generation import GenerateJob
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.native.batching import decoder_layout
from seqserve.stages.generate.native.graphs import DecodeGraphs
from seqserve.stages.generate.native.model_runner import ModelRunner
from seqserve.stages.ops.triton import ops as triton_ops
from support import meta

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build")


@pytest.mark.parametrize("name", ["bart-large", "t5-small"])
def test_every_tensor_of_a_prefill_a_step_and_a_graph_is_on_the_card(name):
    devices = set()

    def launch(_kernel, _grid, *arguments, **options):
        leaves = tree_leaves([arguments, options])
        devices.update(leaf.device.type for leaf in leaves if isinstance(leaf, torch.Tensor))

    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        mock.patch.object(triton_ops, "launch", launch),
    ):
        runner = ModelRunner(meta.network(name, "bfloat16", "cuda"), 64, lambda: None)
        inputs = meta.decoder_inputs(2, 2, input_tokens=4, past_tokens=3, shared_tokens=1)
        runner.begin_encoding(0, [GenerateJob([0] * 4, Decoding())])
        while not runner.encode_layer(0, inputs[0].input_blocks):
            pass
        assert runner.decode(decoder_layout(inputs)).is_cuda
        with mock.patch.object(torch.Tensor, "numpy"), mock.patch.object(torch, "zeros"):
            graphs = DecodeGraphs(runner.network, runner.cache.memory, adapters=[])
        graphs._forward(4, has_adapters=False)
    assert devices == {"cuda"}
