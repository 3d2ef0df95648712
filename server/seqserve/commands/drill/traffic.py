"""A few callers who repeat known requests, and count the answers that are lost or changed."""

import contextlib
import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import httpx

from seqserve.commands.drill.target import PrivateServer
from seqserve.contract.errors import StartError

CALLERS = 6
_TEXTS = (
    "find me a movie with chris pratt",
    "what is the capital of france ?",
    "play something by nina simone",
    "book a table for two in lisbon tonight",
)
_ANSWER_TOKENS = 12
_POLL_SECONDS = 0.005
_PAUSE_AFTER_LOSS_SECONDS = 0.1


class _KnownRequest(NamedTuple):
    """A request, with what the server answered before any fault."""

    text: str
    parameters: dict[str, Any]
    expected: Any


class Traffic:
    """The load on a server. Making one sends each request once, and may raise StartError."""

    def __init__(self, target: PrivateServer) -> None:
        self._target = target
        limits = target.status()["limits"]
        length = {"max_new_tokens": min(_ANSWER_TOKENS, limits["max_output_tokens"])}
        greedy = {"num_beams": 1, "do_sample": False}
        sampled = {"do_sample": True, "temperature": 1.0, "seed": 7}
        with_beams = {"num_beams": min(2, limits["max_beams"]), "do_sample": False}
        self._requests = [
            self._learn_answer(text, length | strategy)
            for text in _TEXTS
            for strategy in (greedy, sampled, with_beams)
        ]
        self._outcomes_by_caller: list[list[str]] = [[] for _ in range(CALLERS)]

    @contextlib.contextmanager
    def running(self) -> Iterator[Counter[str]]:
        """Keep every caller busy, from before the block until after it.

        Yields a counter of the outcomes `same`, `changed` and `lost`. It is filled in only after
        the block, once every call has ended.
        """
        stop = threading.Event()
        self._outcomes_by_caller = [[] for _ in range(CALLERS)]
        threads = [
            threading.Thread(target=self._call_until, args=(stop, caller), daemon=True)
            for caller in range(CALLERS)
        ]
        for thread in threads:
            thread.start()
        counts: Counter[str] = Counter()
        try:
            self.wait_for_answers()
            yield counts
            self.wait_for_answers()
        finally:
            stop.set()
        for thread in threads:
            thread.join()
        for outcomes in self._outcomes_by_caller:
            counts.update(outcomes)

    def wait_for_answers(self) -> None:
        """Wait until every call that is in flight now has ended."""
        counts_now = [len(outcomes) for outcomes in self._outcomes_by_caller]
        for outcomes, count in zip(self._outcomes_by_caller, counts_now, strict=True):
            while len(outcomes) == count:
                time.sleep(_POLL_SECONDS)

    def _learn_answer(self, text: str, parameters: dict[str, Any]) -> _KnownRequest:
        reply = self._target.predict(text, **parameters)
        if not reply.is_success:
            raise StartError(f"A request failed with no fault: {reply.json()['error']}")
        return _KnownRequest(text, parameters, _comparable_part(reply))

    def _call_until(self, stop: threading.Event, caller: int) -> None:
        outcomes = self._outcomes_by_caller[caller]
        first = 2 * caller  # so that the callers are spread over the requests
        for request in itertools.islice(itertools.cycle(self._requests), first, None):
            if stop.is_set():
                return
            try:
                reply = self._target.predict(request.text, **request.parameters).raise_for_status()
            except httpx.HTTPError:
                outcomes.append("lost")
                stop.wait(_PAUSE_AFTER_LOSS_SECONDS)
            else:
                is_same = _comparable_part(reply) == request.expected
                outcomes.append("same" if is_same else "changed")


def _comparable_part(reply: httpx.Response) -> Any:
    """Return a prediction without its probabilities, whose last digits depend on the batch."""
    (prediction,) = reply.json()["predictions"]
    entities = [
        (entity["start"], entity["end"], entity["id"], entity["types"])
        for entity in prediction["entities"]
    ]
    return prediction["answer"], prediction["finish_reason"], prediction["usage"], entities
