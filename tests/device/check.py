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
# The most telling first. The last part has whatever the others do not.
PARTS = {
    "kernels, graphs and answers": "standby_have or no_graph or equal_transformers",
    "faults": "assert",
    "speed and bfloat16": "speed or bfloat16 or waits",
    "the CPU's answers": "the_cpus",
}
PARTS["groups and recycling"] = f"not ({' or '.join(PARTS.values())})"


def machine():
    names = ("torch", "transformers", "triton")
    found = {one.name: one.version for one in importlib.metadata.distributions()}
    yield f"Python {sys.version.split()[0]}, " + ", ".join(f"{n} {found.get(n)}" for n in names)
    if shutil.which("nvidia-smi"):
        query = "--query-gpu=name,compute_cap,memory.total,driver_version"
        yield subprocess.getoutput(f"nvidia-smi {query} --format=csv")


def run(selection):
    command = [sys.executable, "-m", "pytest", HERE, "-k", selection, "-q", "-s", "--tb=short"]
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "timeout": PART_SECONDS}
    try:
        done = subprocess.run(command, env={"CHECK_DEVICE": "cuda:0"} | os.environ, **how)
    except subprocess.TimeoutExpired as late:
        return False, (late.stdout or b"") + b"\nThis part ran out of time."
    return done.returncode == 0, done.stdout


if __name__ == "__main__":
    wanted, failed = {int(word) for word in sys.argv[1:]}, []
    with REPORT.open("w", encoding="utf-8") as report:

        def say(text):
            for stream in (sys.stdout, report):
                print(text, file=stream, flush=True)

        say("\n".join(machine()))
        for number, (name, selection) in enumerate(PARTS.items(), 1):
            if number in wanted or not wanted:
                say(f"\n== Part {number}: {name}")
                passed, output = run(selection)
                say(output.decode(errors="replace"))
                failed += [name] * (not passed)
        say(f"Failed: {'; '.join(failed)}." if failed else "Every part passed.")
    sys.exit(bool(failed))
