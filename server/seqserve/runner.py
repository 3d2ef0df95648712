"""The server's pipeline and workers behind plain calls, for notebooks and scripts."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sized
from concurrent.futures import CancelledError, Future
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, overload

import uvloop
from tqdm.auto import tqdm

from seqserve.contract.errors import PredictionError, SeqserveError, StartError
from seqserve.formats.atomic import write_whole
from seqserve.formats.tables import column_key
from seqserve.front.bulk import answer_in_bulk
from seqserve.front.files import FileJob, read_file, suffix_of
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.planning.glossaries import load_glossary
from seqserve.front.service import Service
from seqserve.request.errors import InvalidRequestError, NotReadyError, RequestError, invalid
from seqserve.request.parameters import Parameters
from seqserve.request.schema import FIELD_NAMES, OWN_PARAMETERS, Request
from seqserve.request.shape import given, validate
from seqserve.settings import DEFAULT_MODEL, Settings, load_batch_settings, load_settings
from seqserve.settings.listing import first_model
from seqserve.text.languages import SIDES
from seqserve.text.prompt import placeholders
from seqserve.translation.files.base import DocumentError

Instance = str | Mapping[str, Any]
Prediction = dict[str, Any]
Pathlike = str | os.PathLike[str]
T = TypeVar("T")

SLICE_ROWS = 1024
QUIET_SECONDS = 3  # before a progress bar shows
AHEAD = 4  # times what keeps the workers full, so that one long answer does not empty them


def load(model: str | os.PathLike[str] = DEFAULT_MODEL, **settings: Any) -> "Runner":
    """Starts the model's workers. Raises StartError."""
    found = load_batch_settings(model=os.fspath(model), **settings)
    if found.models is not None:  # the first is what `predict` uses, and the rest wait until needed
        preload = (first_model(found).model_name, *(found.preload or ()))
        found = load_settings(**found.given | {"preload": preload})
    return Runner(found)


def _plain(value: Any) -> Any:
    """As JSON has it, from a tuple, or NumPy's or pandas' number or array."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, tuple) else value


def _checked(parameters: dict[str, Any]) -> dict[str, Any]:
    return given(validate(Parameters, {name: _plain(own) for name, own in parameters.items()}))


@contextlib.contextmanager
def _as_prediction_errors(lead: str = "") -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise PredictionError(lead + error.message, error.code, error.items) from None
    except DocumentError as error:
        raise PredictionError(f"{lead}{error}.", InvalidRequestError.code) from None


class Runner:
    """Its event loop has a thread of its own, so it works with or without the caller's."""

    def __init__(self, settings: Settings) -> None:
        self._service = Service(settings)
        self._pid = os.getpid()
        self._loop = uvloop.new_event_loop()
        self._ready: Future[None] = Future()
        self._life = self._loop.create_task(self._live())
        self._pending: set[Future[Prediction]] = set()
        # Workers end with the thread that started them, so this one lasts as long as they should.
        self._thread = threading.Thread(target=self._run, name="seqserve", daemon=True)
        self._thread.start()
        atexit.register(self.close)
        try:
            self._ready.result()
        except BaseException:
            self.close()
            raise

    @overload
    def predict(self, instances: str | dict[str, Any], **parameters: Any) -> Prediction: ...

    @overload
    def predict(self, instances: Iterable[Instance], **parameters: Any) -> list[Prediction]: ...

    def predict(self, instances: Any, **parameters: Any) -> Prediction | list[Prediction]:
        """A prediction for each instance, in order. For one string or dict, its own."""
        if isinstance(instances, str | Mapping):
            return next(self.map([instances], **parameters))
        total = len(instances) if isinstance(instances, Sized) else None
        found = self.map(instances, **parameters)
        return list(tqdm(found, total=total, unit=" instances", delay=QUIET_SECONDS, leave=False))

    def map(
        self, instances: Instance | Iterable[Instance], **parameters: Any
    ) -> Iterator[Prediction]:
        """The same, as they come. It reads only a little ahead of what it has given."""
        self._check_open()
        with _as_prediction_errors():
            checked = _checked(parameters)
            if self._service.failure:
                raise self._closed()
            self._first_model().plan(Request([], checked))
        is_one = isinstance(instances, str | Mapping)
        return self._in_order([instances] if is_one else self._listed(instances), checked)

    @property
    def placeholders(self) -> tuple[str, ...]:
        return placeholders(self._service.models.first.settings.prompt)

    def answer_batch(self, instances: list[Any], parameters: dict[str, Any]) -> list[Prediction]:
        """For BatchPredictor. Many instances are one request, and so are planned once."""
        self._check_open()
        with _as_prediction_errors():
            checked = _checked(parameters)
            self._first_model().plan(Request([], checked))
            try:
                return self._wait_for(answer_in_bulk(self._service, instances, checked))
            except NotReadyError:
                raise self._closed() from None

    def translate(
        self, texts: str | Iterable[str], source: str, target: str, **parameters: Any
    ) -> Prediction | list[Prediction]:
        """On whichever of the models has that pair, or through English. `source` may be auto."""
        self._check_open()
        own, service = [texts] if isinstance(texts, str) else list(texts), self._service
        found: list[Prediction] = []
        if not all(isinstance(text, str) for text in own):
            raise PredictionError("texts should be strings.", "invalid_request")
        for at in range(0, len(own), size := service.capacity):
            with _as_prediction_errors():
                part = (own[at : at + size], source, target)
                attempt = partial(service.router.translate, *part, **_checked(parameters))
                found += map(dict, self._wait_for(service.retry_until_admitted(attempt)))
        return found[0] if isinstance(texts, str) else found

    def translate_file(
        self, path: Pathlike, output: Pathlike, overwrite: bool = False, **parameters: Any
    ) -> list[dict[str, Any]]:
        """Writes it again in its own format, in `target_language`. Returns its warnings.

        `glossary` may also be a file.
        """
        self._check_open()
        path, output, settings = Path(path), Path(output), self._service.settings
        if output.exists() and (not overwrite or output.samefile(path)):
            problem = "is the input" if output.samefile(path) else "exists. Set overwrite"
            raise PredictionError(f"{output} {problem}.", "invalid_request")
        terms, name = None, parameters.get("glossary")
        if isinstance(name, os.PathLike) or (isinstance(name, str) and os.path.isfile(name)):
            terms = load_glossary(parameters.pop("glossary"), settings.encoding)
        with _as_prediction_errors(f"{path}: "):
            checked = _checked(parameters)
            source, target = (checked.pop(side, getattr(settings, side)) for side in SIDES)
            if not target:
                raise invalid("target_language", "is missing")
            how = (source, target, terms, checked, settings.encoding)
            job = FileJob(suffix_of(path.name), read_file(path), *how)
            result = self._wait_for(job.run(self._service, self._service.capacity, lambda *_: None))
        write_whole(output, result.data, overwrite)
        return [warning._asdict() for warning in result.warnings]

    def status(self) -> dict[str, Any]:
        """What a server's /status has: the defaults and limits in force, workers and crashes."""

        async def read() -> dict[str, Any]:
            return dict(self._service.status())

        self._check_open()
        return self._wait_for(read())

    def close(self) -> None:
        """Ends its workers. Calling it again does nothing."""
        atexit.unregister(self.close)
        if os.getpid() != self._pid:
            return  # they are its parent's
        for future in list(self._pending):
            future.cancel()
        with contextlib.suppress(RuntimeError):  # its loop has closed already
            self._loop.call_soon_threadsafe(self._life.cancel)
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait_for(self, running: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(running, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def _first_model(self) -> LoadedModel:
        """One of several is loaded again if its workers gave up."""
        if model := self._service.models.first.model:
            return model
        return self._wait_for(self._service.loaded_model(None))

    def _check_open(self) -> None:
        if os.getpid() != self._pid:
            raise SeqserveError(
                "This runner belongs to the process that loaded it, and cannot be used after a "
                "fork. Call seqserve.load in this process.",
                "not_ready",
            )
        if not self._thread.is_alive():
            raise self._closed()

    def _closed(self) -> SeqserveError:
        if failure := self._service.failure:
            return SeqserveError(f"This runner has stopped. {failure}", "not_ready")
        return SeqserveError("This runner is closed. Load another.", "not_ready")

    def _listed(self, given: Any) -> Iterable[Any]:
        """The rows of a frame or an Arrow table, or the cells of an Arrow array."""
        if hasattr(given, "to_pylist"):
            parts = (given[at : at + SLICE_ROWS] for at in range(0, len(given), SLICE_ROWS))
            rows = (row for part in parts for row in part.to_pylist())
            return map(self._of_row, rows) if hasattr(given, "schema") else rows
        if hasattr(given, "iter_rows"):
            return map(self._of_row, given.iter_rows(named=True))
        return map(self._of_row, given.to_dict("records")) if hasattr(given, "columns") else given

    def _of_row(self, row: dict[Any, Any]) -> dict[str, Any]:
        """As in a table, columns are named in any letter case, and others are passed over."""
        # NaN differs from itself, and a cell may be an array.
        cells = {column_key(str(n)): cell for n, cell in row.items() if (cell != cell) is not True}
        own = ("id", *FIELD_NAMES, *OWN_PARAMETERS)
        names = self.placeholders
        fields = {n: str(cell) for n in names if (cell := cells.get(column_key(n))) is not None}
        return {name: cells[name] for name in own if name in cells} | {"fields": fields}

    def _in_order(
        self, instances: Iterable[Any], parameters: dict[str, Any]
    ) -> Iterator[Prediction]:
        waiting: deque[Future[Prediction]] = deque()
        try:
            for number, instance in enumerate(instances):
                self._check_open()
                answer = self._answer(number, instance, parameters)
                waiting.append(future := asyncio.run_coroutine_threadsafe(answer, self._loop))
                self._pending.add(future)
                future.add_done_callback(self._pending.discard)
                while waiting and (
                    waiting[0].done() or len(waiting) >= AHEAD * self._service.capacity
                ):
                    yield waiting[0].result()
                    waiting.popleft()
            while waiting:
                yield waiting[0].result()
                waiting.popleft()
        except CancelledError:
            raise self._closed() from None
        finally:  # after an error, Ctrl-C or a `break`
            for future in waiting:
                future.cancel()

    async def _answer(self, number: int, instance: Any, parameters: dict[str, Any]) -> Prediction:
        instance = dict(instance) if isinstance(instance, Mapping) else instance
        request = Request([instance], parameters | {"on_error": "fail"})
        try:
            async with self._places:
                reply = await self._service.retry_until_admitted(
                    lambda: self._service.answer(request)
                )
            return dict(reply["predictions"][0])
        except NotReadyError:
            raise self._closed() from None  # no later row would do better
        except RequestError as error:
            message = error.message.replace("Instance 0", f"Instance {number}")
            details = [item | {"instance": number} for item in error.items]
            if (
                parameters.get("on_error", self._service.models.first.settings.on_error)
                == "partial"
            ):
                own = (
                    {"id": instance["id"]}
                    if isinstance(instance, dict) and "id" in instance
                    else {}
                )
                return own | {"error": message, "code": error.code, "details": details}
            raise PredictionError(message, error.code, details) from None

    async def _live(self) -> None:
        async with self._service:
            if (first := self._service.models.first).error:
                raise StartError(f"{first.name}: {first.error}")
            self._places = asyncio.Semaphore(self._service.capacity)
            self._ready.set_result(None)
            await asyncio.Future()

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._life)
        except BaseException as error:
            if not self._ready.done():
                self._ready.set_exception(error)
        finally:
            self._loop.close()
