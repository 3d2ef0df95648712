"""A few callers who repeat known requests, and count the answers that are lost or changed."""

import contextlib
import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import httpx

from seqserve.commands.drill.target import Target
from seqserve.contract.errors import StartError

CALLERS = 6
_TEXTS = (
    "find me a movie with chris pratt",
    "what is the capital of france ?",
    "play something by nina simone",
    "book a table for two in lisbon tonight",
)


class Traffic:
    def __init__(self, target: Target) -> None:
        self._target = target
        limits = target.status()["limits"]
        length = {"max_new_tokens": min(12, limits["max_output_tokens"])}
        ways = (
            {"num_beams": 1, "do_sample": False},
            {"do_sample": True, "temperature": 1.0, "seed": 7},
            {"num_beams": min(2, limits["max_beams"]), "do_sample": False},
        )
        self._requests = [(text, length | way) for text in _TEXTS for way in ways]
        self._expected = []
        for text, parameters in self._requests:
            reply = target.predict(text, **parameters)
            if not reply.is_success:
                raise StartError(f"A request failed with no fault: {reply.json()['error']}")
            self._expected.append(_essence(reply))
        self._outcomes: list[list[str]] = [[] for _ in range(CALLERS)]

    @contextlib.contextmanager
    def running(self) -> Iterator[Counter[str]]:
        """Outcomes are `same`, `changed` and `lost`. They are counted once every call has ended."""
        stop = threading.Event()
        self._outcomes = [[] for _ in range(CALLERS)]
        callers = [
            threading.Thread(target=self._call, args=(number, stop), daemon=True)
            for number in range(CALLERS)
        ]
        for caller in callers:
            caller.start()
        counts: Counter[str] = Counter()
        try:
            self.wait_for_answers()
            yield counts
            self.wait_for_answers()
        finally:
            stop.set()
        for caller in callers:
            caller.join()
        counts.update(itertools.chain(*self._outcomes))

    def wait_for_answers(self) -> None:
        """Until every call that is in flight now has ended."""
        for outcomes, count in [(outcomes, len(outcomes)) for outcomes in self._outcomes]:
            while len(outcomes) == count:
                time.sleep(0.005)

    def _call(self, number: int, stop: threading.Event) -> None:
        known = itertools.cycle(zip(self._requests, self._expected, strict=True))
        for (text, parameters), expected in itertools.islice(known, 2 * number, None):
            if stop.is_set():
                return
            try:
                reply = self._target.predict(text, **parameters).raise_for_status()
                self._outcomes[number].append("same" if _essence(reply) == expected else "changed")
            except httpx.HTTPError:
                self._outcomes[number].append("lost")
                stop.wait(0.1)


def _essence(reply: httpx.Response) -> Any:
    """Probabilities are left out: their last digits depend on the batch."""
    (prediction,) = reply.json()["predictions"]
    entities = [(e["start"], e["end"], e["id"], e["types"]) for e in prediction["entities"]]
    return prediction["answer"], prediction["finish_reason"], prediction["usage"], entities
