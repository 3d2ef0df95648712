"""`make test-kernels` runs this folder again, on a build with sanitizers."""

import importlib.util
import os
import sys

import pytest

if path := os.environ.get("KERNELS_UNDER_TEST"):
    spec = importlib.util.spec_from_file_location("seqserve.stages.ops._kernels", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

from seqserve.stages.ops.kernel_ops import compiled

assert compiled, "The kernels were not built. The tests need a C++20 compiler."


@pytest.fixture
def all_kernels():
    """The kernels of every instruction set that this CPU has, running on several threads."""
    compiled.set_threads(3)
    yield compiled.supported()
    compiled.set_threads(1)


@pytest.fixture(params=compiled.supported(), ids=lambda kernels: kernels.name)
def kernels(request, all_kernels):
    """Each of those in turn."""
    return request.param
