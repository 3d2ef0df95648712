"""Compiles the CPU kernels: `python build.py [--sanitize] [TARGET]`. CXX names the compiler."""

import argparse
import os
import shlex
import subprocess
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11

HERE = Path(__file__).resolve().parent
MODULE = f"seqserve/stages/ops/_kernels{sysconfig.get_config_var('EXT_SUFFIX')}"
IN_PLACE = HERE.parent / "server" / MODULE

_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
SETS = {
    "x86_64": {"avx2": _AVX2, "avx512": _AVX512, "avx512_vnni": [*_AVX512, "-mavx512vnni"]},
    "aarch64": {"neon_dot": ["-march=armv8.2-a+dotprod"]},
}
FLAGS = ["-std=c++20", "-O3", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wall", "-Wextra"]
FLAGS += ["-ffp-contract=fast", "-fno-math-errno"]
STRICT = ["-Werror"]
SANITIZE = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def units(machine):
    """Each source file, with its own flags."""
    headers = (pybind11.get_include(), sysconfig.get_path("include"))
    yield [HERE / "module.cpp", "-O1", *(f"-isystem{folder}" for folder in headers)]
    sets = {"portable": []} | SETS.get(machine, {})
    for name, flags in sets.items():
        table = "k" + name.title().replace("_", "")
        yield [HERE / "vector/table.cpp", f"-DTABLE={table}", f'-DNAME="{name}"', *flags]
    yield from ([source] for source in HERE.glob("*.cpp") if source.stem != "module")


def is_current(target):
    sources = (path for kind in ("cpp", "h", "py") for path in HERE.rglob(f"*.{kind}"))
    return target.exists() and all(s.stat().st_mtime < target.stat().st_mtime for s in sources)


def build(target, extra=()):
    compiler = [*shlex.split(os.environ.get("CXX", "c++")), *FLAGS, *extra]
    machine = subprocess.check_output([*compiler, "-dumpmachine"], text=True).split("-")[0]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:

        def compile_unit(number, unit):
            output = f"{scratch}/{number}.o"
            subprocess.run([*compiler, "-c", *unit, "-o", output], check=True)
            return output

        objects = list(pool.map(compile_unit, *zip(*enumerate(units(machine)), strict=True)))
        target.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([*compiler, "-shared", *objects, "-o", target], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, nargs="?", default=IN_PLACE)
    parser.add_argument("--sanitize", action="store_true")
    args = parser.parse_args()
    build(args.target, STRICT + SANITIZE * args.sanitize)
