"""The `Runner`, whose methods are synchronous calls into a Service on another thread.

It turns the service's request errors into `PredictionError`, which is the public one.
"""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sized
from concurrent.futures import CancelledError, Future
from functools import partial
from pathlib import Path
from typing import Any, Self, overload

from tqdm.auto import tqdm

from seqserve.contract.errors import PredictionError
from seqserve.formats.atomic import write_atomically
from seqserve.front.driver import Outcome, answer_instances
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.service import Service
from seqserve.request.errors import InvalidRequestError, NotReadyError, RequestError, invalid
from seqserve.request.parameters import Parameters
from seqserve.request.schema import Request
from seqserve.request.shape import non_null_fields, validate
from seqserve.runner.frames import iterate_instances
from seqserve.runner.service_thread import ServiceThread
from seqserve.settings import DEFAULT_MODEL, Settings, load_batch_settings, load_settings
from seqserve.settings.listing import first_model
from seqserve.text.languages import LANGUAGE_FIELDS
from seqserve.text.prompt import placeholders
from seqserve.translation.files.base import DocumentError
from seqserve.translation.files.job import FileJob
from seqserve.translation.files.source_file import suffix_of
from seqserve.translation.glossary.loading import load_glossary

InstanceLike = str | Mapping[str, Any]
PredictionDict = dict[str, Any]
StrPath = str | os.PathLike[str]

PROGRESS_DELAY_SECONDS = 3
# `map` reads ahead by this many times the service's capacity, so that the workers do not run dry
# while it waits for one long answer.
READ_AHEAD_FACTOR = 4


def load(model: StrPath = DEFAULT_MODEL, **settings: Any) -> "Runner":
    """Start the model's workers, and return a runner for them. Raises StartError."""
    resolved = load_batch_settings(model=os.fspath(model), **settings)
    if resolved.models is not None:
        # `predict` uses the first model, so load that now. The others load when they are needed.
        preload = (first_model(resolved).model_name, *(resolved.preload or ()))
        resolved = load_settings(**resolved.from_operator | {"preload": preload})
    return Runner(resolved)


class Runner:
    """A loaded model, with the server's workers and crash recovery but with no port.

    Any thread may call it, with or without a running event loop. A method raises PredictionError
    for a bad instance or parameter, and SeqserveError once the runner is closed.
    """

    def __init__(self, settings: Settings) -> None:
        self._service = Service(settings)
        self._thread = ServiceThread(self._service)
        # All calls of `map` share these, so that together they do not overfill the queue.
        self._free_slots = asyncio.Semaphore(self._service.capacity)

    @overload
    def predict(self, instances: str | dict[str, Any], **parameters: Any) -> PredictionDict: ...

    @overload
    def predict(
        self, instances: Iterable[InstanceLike], **parameters: Any
    ) -> list[PredictionDict]: ...

    def predict(self, instances: Any, **parameters: Any) -> PredictionDict | list[PredictionDict]:
        """Return a prediction for each instance in order, or one for a single string or dict."""
        if isinstance(instances, str | Mapping):
            return next(self.map([instances], **parameters))
        total = len(instances) if isinstance(instances, Sized) else None
        predictions = tqdm(
            self.map(instances, **parameters),
            total=total,
            unit=" instances",
            delay=PROGRESS_DELAY_SECONDS,
            leave=False,
        )
        return list(predictions)

    def map(
        self, instances: InstanceLike | Iterable[InstanceLike], **parameters: Any
    ) -> Iterator[PredictionDict]:
        """Yield the predictions in order as they come, reading only a little ahead of them.

        The parameters are checked at once, before any instance is read.
        """
        self._thread.check_open()
        with _as_prediction_errors():
            checked = _check_parameters(parameters)
            if self._service.failure:
                raise self._thread.closed_error()
            self._check_model_accepts(checked)
        if isinstance(instances, str | Mapping):
            return self._predict_in_order([instances], checked)
        return self._predict_in_order(iterate_instances(instances, self.placeholders), checked)

    @property
    def placeholders(self) -> tuple[str, ...]:
        """The names of the prompt's placeholders, which a table's columns may fill."""
        return placeholders(self._service.models.first.settings.prompt)

    def redacts(self, parameters: dict[str, Any]) -> bool:
        """Return whether the texts are redacted under these parameters."""
        return self._first_model().settings.redacts(parameters)

    def answer_batch(self, instances: list[Any], parameters: dict[str, Any]) -> list[Outcome]:
        """Return each instance's prediction or RequestError. This is for `BatchPredictor`.

        It is cheaper than `predict`, which sends and plans each instance as a request of its own.
        """
        self._thread.check_open()
        with _as_prediction_errors():
            checked = _check_parameters(parameters)
            self._check_model_accepts(checked)
        return self._thread.call(self._answer(instances, checked))

    def translate(
        self, texts: str | Iterable[str], source: str, target: str, **parameters: Any
    ) -> PredictionDict | list[PredictionDict]:
        """Translate with whichever model has the language pair, or else through English.

        `source` may be "auto". Returns a prediction for each text, or one for a single string.
        """
        self._thread.check_open()
        all_texts = [texts] if isinstance(texts, str) else list(texts)
        if not all(isinstance(text, str) for text in all_texts):
            raise PredictionError("texts should be strings.", "invalid_request")
        service = self._service
        request_size = service.capacity
        predictions: list[PredictionDict] = []
        for start in range(0, len(all_texts), request_size):
            request_texts = all_texts[start : start + request_size]
            with _as_prediction_errors():
                checked = _check_parameters(parameters)
                send = partial(service.router.translate, request_texts, source, target, **checked)
                predictions += map(dict, self._thread.call(service.retry_until_admitted(send)))
        return predictions[0] if isinstance(texts, str) else predictions

    def translate_file(
        self, path: StrPath, output: StrPath, overwrite: bool = False, **parameters: Any
    ) -> list[dict[str, Any]]:
        """Translate a file into `target_language` in the same format, and return its warnings.

        The parameter `glossary` may also be the path of a glossary file.
        """
        self._thread.check_open()
        path, output = Path(path), Path(output)
        service, settings = self._service, self._service.settings
        if output.exists() and output.samefile(path):
            raise PredictionError(f"{output} is the input.", "invalid_request")
        if output.exists() and not overwrite:
            raise PredictionError(f"{output} exists. Set overwrite.", "invalid_request")
        terms = None
        if _is_file_path(parameters.get("glossary")):
            terms = load_glossary(parameters.pop("glossary"), settings.encoding)
        with _as_prediction_errors(prefix=f"{path}: "):
            checked = _check_parameters(parameters)
            source, target = (
                checked.pop(side, getattr(settings, side)) for side in LANGUAGE_FIELDS
            )
            if not target:
                raise invalid("target_language", "is missing")
            suffix = suffix_of(path.name)
            job = FileJob(path, suffix, source, target, terms, checked, settings.encoding)
            data, warnings = self._thread.call(
                job.run_in_memory(service.router, service.capacity, lambda *_: None)
            )
        write_atomically(output, data, overwrite)
        return [warning._asdict() for warning in warnings]

    def status(self) -> dict[str, Any]:
        """Return what a server's /status has: the defaults and limits, the workers and crashes."""

        async def read_status() -> dict[str, Any]:
            return dict(self._service.status())

        self._thread.check_open()
        return self._thread.call(read_status())

    def close(self) -> None:
        """End the workers. A second call does nothing."""
        self._thread.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_model_accepts(self, parameters: dict[str, Any]) -> None:
        """Raise RequestError if the model would refuse these parameters for every instance."""
        self._first_model().plan(Request([], parameters))

    def _first_model(self) -> LoadedModel:
        """Return the first model. If it is one of several and its workers gave up, reload it."""
        if model := self._service.models.first.model:
            return model
        return self._thread.call(self._service.loaded_model(None))

    def _predict_in_order(
        self, instances: Iterable[Any], parameters: dict[str, Any]
    ) -> Iterator[PredictionDict]:
        """Send each instance as it is read, on the caller's thread, and yield what has ended."""
        # A future stays here while it is waited for, so that Ctrl-C cancels it with the rest.
        unyielded: deque[Future[PredictionDict]] = deque()
        try:
            for index, instance in enumerate(instances):
                self._thread.check_open()
                unyielded.append(self._thread.submit(self._predict(index, instance, parameters)))
                max_unyielded = READ_AHEAD_FACTOR * self._service.capacity
                while unyielded and (unyielded[0].done() or len(unyielded) >= max_unyielded):
                    yield unyielded[0].result()
                    unyielded.popleft()
            while unyielded:
                yield unyielded[0].result()
                unyielded.popleft()
        except CancelledError:
            raise self._thread.closed_error() from None
        finally:  # Work is left only after an error, Ctrl-C, or a `break` in the caller's loop.
            for future in unyielded:
                future.cancel()

    async def _predict(
        self, index: int, instance: Any, parameters: dict[str, Any]
    ) -> PredictionDict:
        """Answer one instance. An error names it by `index`, its place in the caller's input."""
        if isinstance(instance, Mapping):
            instance = dict(instance)
        async with self._free_slots:
            (outcome,) = await self._answer([instance], parameters)
        if not isinstance(outcome, RequestError):
            return dict(outcome)

        message = outcome.message_about(f"Instance {index}")
        details = [detail | {"instance": index} for detail in outcome.items]
        on_error = parameters.get("on_error", self._service.models.first.settings.on_error)
        if on_error != "partial":
            raise PredictionError(message, outcome.code, details)
        refusal = {"error": message, "code": outcome.code, "details": details}
        if isinstance(instance, dict) and "id" in instance:
            return {"id": instance["id"]} | refusal
        return refusal

    async def _answer(self, instances: list[Any], parameters: dict[str, Any]) -> list[Outcome]:
        try:
            return await answer_instances(self._service, instances, parameters)
        except NotReadyError:
            raise self._thread.closed_error() from None


def _check_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters as a request holds them. Raises RequestError."""
    json_values = {name: _as_json_value(value) for name, value in parameters.items()}
    return non_null_fields(validate(Parameters, json_values))


def _as_json_value(value: Any) -> Any:
    """Convert a tuple, or a number or array of NumPy's or pandas', to the type that JSON gives."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _is_file_path(value: Any) -> bool:
    return isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isfile(value))


@contextlib.contextmanager
def _as_prediction_errors(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise PredictionError(prefix + error.message, error.code, error.items) from None
    except DocumentError as error:
        raise PredictionError(f"{prefix}{error}.", InvalidRequestError.code) from None
