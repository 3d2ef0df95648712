"""Runs the docs' examples: each `console` block, and each `python` block that has its output below.

A page's examples run in order in one folder. `…` in an output stands for anything. Pages that begin
by starting the same server share it.
"""

import contextlib
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from seqserve import Settings
from support.server import BIN, Server, free_port

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(
    r"```console\n(.*?)```|```python\n((?:(?!```).)*)```\n\n```text\n(.*?)```", re.S
)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n|.*\n(?=  .*['\"}]|}'))*.*)\n((?:(?!\$ ).*\n)*)", re.M)
PAGES = [
    p for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if _BLOCK.search(p.read_text())
]
ENVIRONMENT = {
    "SEQSERVE_ANSWER_CACHE": str(Settings.model_fields["answer_cache"].default),
    "PATH": f"{BIN}:{os.environ['PATH']}",
    "SEQSERVE_HTTP_PORT": "0",
    "SEQSERVE_GRPC_PORT": "0",
}


def write_files(page, folder):
    """Save each `python` block whose first line names a file, and return whether there is any."""
    blocks = re.findall(r"```python\n(# (\w+\.py)\n.*?)```", page.read_text(), re.S)
    for code, name in blocks:
        (folder / name).write_text(code)
    return bool(blocks)


def examples(page):
    for console, code, output in _BLOCK.findall(page.read_text()):
        if code:
            yield [sys.executable, "-c", code], output
        for command, output in _COMMAND.findall(console):
            yield ["bash", "-c", command], output


def is_like(printed, shown):
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("…"))
    return re.fullmatch(pattern, " ".join(printed.split()))


def start(command, folder):
    """Start the server of a command that ends in `&`."""
    return Server(["bash", "-c", f"exec {command.removesuffix('&')}"], env=ENVIRONMENT, cwd=folder)


def new_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / ".venv").symlink_to(BIN.parent)
    return folder


@pytest.fixture(scope="module")
def start_once(tmp_path_factory):
    with contextlib.ExitStack() as servers:

        @functools.cache
        def start_once(command):
            return servers.enter_context(start(command, new_folder(tmp_path_factory)))

        yield start_once


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_print_what_it_shows(page, start_once, tmp_path_factory):
    assert list(examples(page))
    folder, port = new_folder(tmp_path_factory), free_port()
    has_files = write_files(page, folder)
    with contextlib.ExitStack() as servers:
        for number, ((*program, command), shown) in enumerate(examples(page)):
            if command.endswith("&"):
                servers.close()
                if (
                    number == 0 and not has_files
                ):  # the page has written no file that it could depend on
                    port = start_once(command).port
                else:
                    port = servers.enter_context(start(command, folder)).port
                continue
            command = command.replace("8080", str(port))
            done = subprocess.run(
                [*program, command],
                cwd=folder,
                env=os.environ | ENVIRONMENT,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, f"{command}\n{done.stderr}"
            assert is_like(done.stdout, shown), f"{command}\n{done.stdout}"
