"""Custom annotators, as an operator would write them, and some that misbehave."""

import os
import re
import time
from pathlib import Path

from seqserve import Mention


class Capitals:
    """Finds capitalised words. It waits for as long as a file named in `wait FILE` exists."""

    def __init__(self, device):
        if Path(os.environ.get("BREAK_START_WITH", "/nonexistent")).exists():
            raise OSError("the disk has gone")
        self.device = device

    def annotate(self, texts):
        if Path(os.environ.get("FAIL_WITH", "/nonexistent")).exists():
            raise OSError("the database is away")
        for text in texts:
            while text.startswith("wait ") and Path(text.split()[1]).exists():
                time.sleep(0.01)
        return [
            [
                Mention(*found.span(), id=found[0].lower(), title=self.device, types=("name",))
                for found in re.finditer(r"\b[A-Z]\w+", text)
            ]
            for text in texts
        ]


class Slow(Capitals):
    """It starts once a file exists."""

    def __init__(self, device):
        super().__init__(device)
        while not Path(os.environ["START_WITH"]).exists():
            time.sleep(0.02)
