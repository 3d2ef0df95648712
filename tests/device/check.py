"""`make gpu-check`: runs this folder's tests in parts, and writes one report of them all."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
REPORT = HERE.parents[1] / "gpu-report.txt"
PART_SECONDS = 470
# Each part's selection for `pytest -k`, the most telling first. The last has all other tests.
PARTS = {
    "kernels, graphs and answers": "standby_have or no_graph or equal_transformers",
    "faults": "assert",
    "speed and bfloat16": "speed or bfloat16 or waits",
    "the CPU's answers": "the_cpus",
}
PARTS["groups and recycling"] = f"not ({' or '.join(PARTS.values())})"


def describe_machine():
    """Yield lines that name the versions and the cards."""
    versions = {package.name: package.version for package in importlib.metadata.distributions()}
    packages = [f"{name} {versions.get(name)}" for name in ("torch", "transformers", "triton")]
    yield ", ".join([f"Python {sys.version.split()[0]}", *packages])
    if shutil.which("nvidia-smi"):
        query = "--query-gpu=name,compute_cap,memory.total,driver_version"
        yield subprocess.getoutput(f"nvidia-smi {query} --format=csv")


def run_part(selection):
    """Return whether the selected tests passed, and their output."""
    try:
        process = subprocess.run(
            [sys.executable, "-m", "pytest", HERE, "-k", selection, "-q", "-s", "--tb=short"],
            env={"CHECK_DEVICE": "cuda:0"} | os.environ,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=PART_SECONDS,
        )
    except subprocess.TimeoutExpired as timeout:
        return False, (timeout.stdout or b"") + b"\nThis part ran out of time."
    return process.returncode == 0, process.stdout


def main(part_numbers):
    """Run these parts, or all if there are none, and return the exit status."""
    failed_parts = []
    with REPORT.open("w", encoding="utf-8") as report:

        def say(text):
            for stream in (sys.stdout, report):
                print(text, file=stream, flush=True)

        say("\n".join(describe_machine()))
        for number, (name, selection) in enumerate(PARTS.items(), 1):
            if part_numbers and number not in part_numbers:
                continue
            say(f"\n== Part {number}: {name}")
            passed, output = run_part(selection)
            say(output.decode(errors="replace"))
            if not passed:
                failed_parts.append(name)
        say(f"Failed: {'; '.join(failed_parts)}." if failed_parts else "Every part passed.")
    return 1 if failed_parts else 0


if __name__ == "__main__":
    sys.exit(main({int(word) for word in sys.argv[1:]}))
