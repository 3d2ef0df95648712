"""Every launch of a whole step compiles for each card, in each type that the card has."""

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from seqserve.stages.generate.native import on_gpu
from support import meta

# Compute capabilities, with the KiB of shared memory that a block may have.
CARDS = {75: 64, 80: 163, 89: 99, 90: 227}
TYPES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
TYPES |= {torch.int32: "i32", torch.int64: "i64"}


def sources(name, dtype):
    with meta.tracing() as trace:
        on_gpu.run_largest_step(meta.network(name, dtype))
    found = {}
    for kernel, arguments, options in trace.kernels:
        signature, constants, aligned = {}, {}, {}
        for number, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=True)):
            if parameter.is_constexpr:
                signature[parameter.name], constants[parameter.name] = "constexpr", value
            elif isinstance(value, torch.Tensor):
                signature[parameter.name] = f"*{TYPES[value.dtype]}"
                aligned[(number,)] = [["tt.divisibility", 16]]
            else:
                signature[parameter.name] = "i32"
        source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
        found[source.hash()] = source, options
    return found.values()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", ["bart-large", "t5-wide-heads"])
def test_it_compiles_within_shared_memory(name, dtype):
    own = sources(name, dtype)
    assert {source.name for source, _ in own} == {"attend", "normalise", "store", "choose"}
    for card, kib in CARDS.items():
        for source, options in own if dtype != "bfloat16" or card >= 80 else ():
            compiled = triton.compile(source, GPUTarget("cuda", card, 32), options)
            assert compiled.asm["cubin"]
            assert compiled.metadata.shared <= kib << 10, (card, source.name)
