"""Runs the docs' examples: each `console` block, and each `python` block that has its output below.

A page's examples run in order in one folder. `…` in an output stands for anything.
"""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.server import BIN, Server, free_port

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(
    r"```console\n(.*?)```|```python\n((?:(?!```).)*)```\n\n```text\n(.*?)```", re.S
)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n|.*\n(?=  .*['\"}]|}'))*.*)\n((?:(?!\$ ).*\n)*)", re.M)
PAGES = [
    p for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if _BLOCK.search(p.read_text())
]


def examples(page):
    for console, code, output in _BLOCK.findall(page.read_text()):
        if code:
            yield [sys.executable, "-c", code], output
        for command, output in _COMMAND.findall(console):
            yield ["bash", "-c", command], output


def is_like(printed, shown):
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("…"))
    return re.fullmatch(pattern, " ".join(printed.split()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_print_what_it_shows(page, tmp_path):
    (tmp_path / ".venv").symlink_to(BIN.parent)
    port = str(free_port())
    env = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "SEQSERVE_HTTP_PORT": port,
        "SEQSERVE_GRPC_PORT": "0",
    }
    with contextlib.ExitStack() as servers:
        for (*program, command), shown in examples(page):
            command = command.replace("8080", port)
            if command.endswith("&"):
                servers.close()
                servers.enter_context(
                    Server([*program, f"exec {command[:-1]}"], env=env, cwd=tmp_path)
                )
                continue
            done = subprocess.run(
                [*program, command],
                cwd=tmp_path,
                env=os.environ | env,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, f"{command}\n{done.stderr}"
            assert is_like(done.stdout, shown), f"{command}\n{done.stdout}"
