"""Custom annotators, as an operator would write them, which a test can make fail or wait."""

import os
import re
import time
from pathlib import Path

from seqserve import Mention

_SECRET = "my secret"  # kept out of the lines that raise it, since a stack shows them


class Capitals:
    """Finds capitalised words, and gives each its device as a title.

    It fails to start while the file named by $BREAK_START_WITH exists, and fails to annotate while
    that of $FAIL_WITH does. The text `wait FILE` holds it up for as long as FILE exists.
    """

    def __init__(self, device):
        if _names_existing_file("BREAK_START_WITH"):
            raise OSError("the disk has gone")
        self.device = device

    def annotate(self, texts):
        if _names_existing_file("FAIL_WITH"):
            raise OSError("the database is away")
        for text in texts:
            while text.startswith("wait ") and Path(text.split()[1]).exists():
                time.sleep(0.01)
        return [self._find(text) for text in texts]

    def _find(self, text):
        return [
            Mention(*word.span(), id=word[0].lower(), title=self.device, types=("name",))
            for word in re.finditer(r"\b[A-Z]\w+", text)
        ]


class Slow(Capitals):
    """It does not finish starting until the file named by $START_WITH exists."""

    def __init__(self, device):
        super().__init__(device)
        while not Path(os.environ["START_WITH"]).exists():
            time.sleep(0.02)


def _names_existing_file(variable):
    return variable in os.environ and Path(os.environ[variable]).exists()


class Orders:
    """Finds order numbers, with the word before each. Its database is down while `down` exists.

    It also cannot reach the shard of order 13, and has a bug that order 99 meets.
    """

    def __init__(self, device):
        _connect()

    def annotate(self, texts):
        _connect()
        if any("#13" in text for text in texts):
            raise TimeoutError(f"shard of {_SECRET}")
        if any("#99" in text for text in texts) and not Path("fixed").exists():
            raise KeyError(_SECRET)
        return [
            [Mention(*order.span(), types=("order",)) for order in re.finditer(r"\w+ #\d+", text)]
            for text in texts
        ]


def _connect():
    if Path("down").exists():
        try:
            raise ConnectionRefusedError(_SECRET)
        except OSError as error:
            raise LookupError("as a client library would wrap it") from error
