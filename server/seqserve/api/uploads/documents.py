"""Translates uploaded documents in the background, and takes over those of a replica that died."""

import asyncio
import contextlib
import contextvars
import logging
import re
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import IO
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

from starlette.responses import Response

from seqserve.api.http.forms import Upload
from seqserve.api.telemetry.exchange import Exchange
from seqserve.api.uploads.document_files import DocumentFiles, Job
from seqserve.api.uploads.folder import StateFolder
from seqserve.front.files import FileJob, Translated, suffix_of
from seqserve.front.service import Service
from seqserve.request.context import current_caller, current_key_name
from seqserve.request.errors import InternalError, InvalidRequestError, NotReadyError, RequestError
from seqserve.translation.files.base import DocumentError
from seqserve.translation.glossary import Terms

log = logging.getLogger(__name__)

AT_ONCE = 8  # documents, each of another caller
SENTENCES = 32  # of one document at once
MAX_STARTS = 3
MAX_WARNINGS = 1000
SAVE_SECONDS, SWEEP_SECONDS = 0.5, 30
NAME_CHARS = 200


class Documents:
    def __init__(self, service: Service, folder: StateFolder, characters: Counter[str]) -> None:
        self._service, self._folder, self._characters = service, folder, characters
        self._tasks: dict[DocumentFiles, asyncio.Task[None]] = {}
        self._places = asyncio.Semaphore(AT_ONCE)
        self._turns = WeakValueDictionary[str, asyncio.Lock]()  # by caller

    async def add(
        self, upload: Upload, source: str | None, target: str, terms: Mapping[str, str]
    ) -> tuple[DocumentFiles, str]:
        """Returns it with its key. Raises RequestError."""
        self._service.check_ready()
        try:
            suffix_of(name := re.split(r"[/\\]", upload.name)[-1][-NAME_CHARS:])
        except DocumentError as error:
            raise _refusal(error) from None
        await self._service.router.check(source, target)
        job = Job(name, source, target, current_caller(), current_key_name())
        own = (self._folder, job, upload.data, terms)
        files, key, lock = await asyncio.to_thread(DocumentFiles.create, *own)
        self._start(files, job, lock)
        return files, key

    async def find(self, id_: str, key: str) -> tuple[DocumentFiles, Job]:
        """If nobody is translating it, this server does from now on. Raises RequestError."""
        files, job = await asyncio.to_thread(DocumentFiles.find, self._folder, id_, key)
        if not job.has_ended:
            await self._take_over(files)
        return files, job

    async def wait_for(self, files: DocumentFiles) -> None:
        """For a caller who does not have its address yet. If that one leaves, it is deleted."""
        try:
            await self._tasks[files]
            job = await asyncio.to_thread(files.job)
            if not job or not job.has_ended:
                raise NotReadyError("The server is stopping. Try again.")
            if job.error:
                raise InvalidRequestError(job.error)
        except BaseException:
            files.delete()
            raise

    async def sweep(self) -> None:
        """For as long as the server runs."""
        await self._service.loaded.wait()
        try:
            while True:
                for files, job in await asyncio.to_thread(self._unfinished):
                    with contextlib.suppress(RequestError):  # it is for a server with other models
                        await self._service.router.check(job.source, job.target)
                        await self._take_over(files)
                await asyncio.sleep(SWEEP_SECONDS)
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _unfinished(self) -> list[tuple[DocumentFiles, Job]]:
        """It deletes those whose time is up."""
        found = []
        for files in DocumentFiles.all(self._folder):
            with contextlib.suppress(OSError, ValueError, RequestError):
                if files.has_expired():
                    files.delete()
                elif files.is_unfinished() and files not in self._tasks and (job := files.job()):
                    found.append((files, job))
        return found

    async def _take_over(self, files: DocumentFiles) -> None:
        def take() -> tuple[Job, IO[bytes]] | None:
            with contextlib.suppress(OSError):
                if lock := files.take():
                    if (job := files.job()) and not job.has_ended:
                        return job, lock
                    lock.close()
            return None

        if files not in self._tasks and (taken := await asyncio.to_thread(take)):
            self._start(files, *taken)

    def _start(self, files: DocumentFiles, job: Job, lock: IO[bytes]) -> None:
        task = asyncio.create_task(self._run(files, job), context=contextvars.Context())
        self._tasks[files] = task
        task.add_done_callback(lambda _: (self._tasks.pop(files), lock.close()))

    async def _run(self, files: DocumentFiles, job: Job) -> None:
        turn, output = self._turns.setdefault(job.caller, asyncio.Lock()), None
        exchange = Exchange("document", {}, unquote(job.caller), True, job.key_name, is_timed=False)
        starts = job.starts
        try:
            async with turn, self._places:
                with exchange:
                    output = (result := await self._translate(files, job)).data
            job.status, job.source, job.characters = "done", result.source, result.characters
            job.warnings = [one._asdict() for one in result.warnings[:MAX_WARNINGS]]
            self._characters[job.key_name] += result.characters
        except (asyncio.CancelledError, NotReadyError):  # the next server begins it again
            with contextlib.suppress(OSError):
                files.save(replace(job, status="queued", starts=starts, done=0))
            return
        except RequestError as error:
            job.status, job.error = "error", error.message
        try:
            await asyncio.to_thread(files.end, job, output)
        except OSError as error:
            log.error("Cannot write to state_dir: %s.", error.strerror)
            with contextlib.suppress(OSError):
                (files.path / "input").unlink()  # which makes room for the record
                problem = f"The server cannot write to state_dir: {error.strerror}."
                files.save(replace(job, status="error", error=problem))

    async def _translate(self, files: DocumentFiles, job: Job) -> Translated:
        if job.starts >= MAX_STARTS:
            raise InternalError(f"The server ended {MAX_STARTS} times while translating this file.")
        job.status, job.starts, job.done, began = "translating", job.starts + 1, 0, time.monotonic()
        await asyncio.to_thread(files.save, job)
        data, terms = await asyncio.to_thread(files.read)

        def note(done: int, total: int) -> None:
            job.done, job.characters, job.seconds = done, total, time.monotonic() - began

        glossary = Terms(terms) if terms else None
        own = FileJob(suffix_of(job.name), data, job.source, job.target, glossary)
        width = min(SENTENCES, max(1, self._service.capacity // 2))
        running = asyncio.create_task(own.run(self._service, width, note))
        try:
            while (await asyncio.wait([running], timeout=SAVE_SECONDS))[1]:
                await asyncio.to_thread(files.save, job)
            return running.result()
        except DocumentError as error:
            raise _refusal(error) from None
        finally:
            running.cancel()


async def download(files: DocumentFiles, job: Job) -> Response:
    """Never shown as a page of this server's, whatever it holds."""
    name = PurePath(job.name)
    own = quote(f"{name.stem}.{job.target.lower()}{name.suffix}", safe="", errors="replace")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{own}",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Response(await asyncio.to_thread(files.fetch), 200, headers, "application/octet-stream")


def _refusal(error: DocumentError) -> RequestError:
    return InvalidRequestError(f"The file cannot be translated: {error}.", [{"field": "file"}])
