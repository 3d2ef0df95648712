"""Every launch of a whole step compiles for each card, in each type that the card has."""

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from seqserve.stages.generate.native import on_gpu
from support import meta

# The KiB of shared memory that a block of threads may have, by the card's compute capability.
SHARED_KIB = {80: 163, 89: 99, 90: 227}
WARP_SIZE = 32
TRITON_TYPES = {
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.int32: "i32",
    torch.int64: "i64",
}


def source_of(launch):
    """Return a kernel as Triton would specialise it for one launch."""
    signature, constants, attributes = {}, {}, {}
    for index, parameter in enumerate(launch.kernel.params):
        value = launch.arguments[parameter.name]
        if parameter.is_constexpr:
            signature[parameter.name] = "constexpr"
            constants[parameter.name] = value
        elif isinstance(value, torch.Tensor):
            signature[parameter.name] = f"*{TRITON_TYPES[value.dtype]}"
            attributes[(index,)] = [["tt.divisibility", 16]]
        else:
            signature[parameter.name] = "i32"
    return triton.compiler.ASTSource(launch.kernel, signature, constants, attributes)


def distinct_sources(name, dtype):
    """Return each specialised kernel of a model's largest step, with its compiler options."""
    with meta.tracing() as trace:
        on_gpu.run_largest_step(meta.network(name, dtype))
    by_hash = {}
    for launch in trace.kernel_launches:
        source = source_of(launch)
        by_hash[source.hash()] = source, launch.options
    return list(by_hash.values())


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", ["bart-large", "t5-wide-heads"])
def test_it_compiles_within_shared_memory(name, dtype):
    sources = distinct_sources(name, dtype)
    assert {source.name for source, _ in sources} == {"attend", "normalise", "store_kv", "sample"}
    for capability, shared_kib in SHARED_KIB.items():
        for source, options in sources:
            compiled = triton.compile(source, GPUTarget("cuda", capability, WARP_SIZE), options)
            assert compiled.asm["cubin"]
            assert compiled.metadata.shared <= shared_kib << 10, (capability, source.name)
