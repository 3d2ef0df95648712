"""Translates uploaded documents in the background.

The replica that receives a document locks it and translates it. If that replica stops or dies, its
lock is released. Another replica then starts the document again, either when the caller asks about
it or at its next sweep of the folder.
"""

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
from seqserve.api.http.route import BINARY
from seqserve.api.telemetry.exchange import Exchange
from seqserve.api.uploads.document_files import DocumentFiles, DocumentJob
from seqserve.api.uploads.folder import StateFolder
from seqserve.front.service import Service
from seqserve.request.context import current_caller, current_key_name
from seqserve.request.errors import InternalError, InvalidRequestError, NotReadyError, RequestError
from seqserve.translation.files.base import DocumentError
from seqserve.translation.files.job import FileJob, TranslatedFile, suffix_of
from seqserve.translation.glossary.terms import Terms

log = logging.getLogger(__name__)

MAX_RUNNING_DOCUMENTS = 8  # and no more than one for each caller
MAX_RUNNING_SENTENCES = 32  # of one document
MAX_STARTS = 3  # a document fails if this many servers have died while translating it
MAX_WARNINGS = 1000
MAX_NAME_CHARS = 200
SAVE_INTERVAL_SECONDS = 0.5
SWEEP_INTERVAL_SECONDS = 30


class DocumentQueue:
    """The documents that this replica is translating, or that wait for their turn here."""

    def __init__(self, service: Service, folder: StateFolder, usage: Counter[str]) -> None:
        self._service = service
        self._folder = folder
        self._usage = usage
        self._tasks: dict[DocumentFiles, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(MAX_RUNNING_DOCUMENTS)
        self._caller_locks = WeakValueDictionary[str, asyncio.Lock]()

    async def add(
        self, upload: Upload, source: str | None, target: str, terms: Mapping[str, str]
    ) -> tuple[DocumentFiles, str]:
        """Store and queue a document, and return it with its secret key. Raises RequestError."""
        self._service.check_ready()
        base_name = re.split(r"[/\\]", upload.name)[-1]
        name = base_name[-MAX_NAME_CHARS:]
        try:
            suffix_of(name)  # refuses a format that cannot be translated
        except DocumentError as error:
            raise _untranslatable(error) from None
        await self._service.router.check(source, target)
        job = DocumentJob(
            name, source, target, caller=current_caller(), key_name=current_key_name()
        )
        files, key, lock = await asyncio.to_thread(
            DocumentFiles.create, self._folder, job, upload.data, terms
        )
        self._start(files, job, lock)
        return files, key

    async def find(self, document_id: str, key: str) -> tuple[DocumentFiles, DocumentJob]:
        """Return a document and its job, and take it over if abandoned. Raises RequestError."""
        files, job = await asyncio.to_thread(DocumentFiles.find, self._folder, document_id, key)
        if not job.has_ended:
            await self._take_over(files)
        return files, job

    async def wait_for(self, files: DocumentFiles) -> None:
        """Wait until a document that was just added is translated. Raises RequestError.

        This is for a caller who has not been told the document's id, and so could never come back
        for it. The document is therefore deleted if it fails, or if the caller leaves.
        """
        try:
            await self._tasks[files]
            job = await asyncio.to_thread(files.load_job)
            if not job or not job.has_ended:
                raise NotReadyError("The server is stopping. Try again.")
            if job.error:
                raise InvalidRequestError(job.error)
        except BaseException:
            files.delete()
            raise

    async def sweep(self) -> None:
        """Delete expired documents and take over abandoned ones, at intervals, until cancelled.

        Cancelling it also stops the translations in progress, and leaves them for the next server.
        """
        await self._service.loaded.wait()
        try:
            while True:
                for files, job in await asyncio.to_thread(self._scan_folder):
                    # If this server lacks the pair, leave the document to one with other models.
                    with contextlib.suppress(RequestError):
                        await self._service.router.check(job.source, job.target)
                        await self._take_over(files)
                await asyncio.sleep(SWEEP_INTERVAL_SECONDS)
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _scan_folder(self) -> list[tuple[DocumentFiles, DocumentJob]]:
        """Delete the expired documents, and return the unfinished ones that are not queued here."""
        unfinished = []
        for files in DocumentFiles.list_all(self._folder):
            with contextlib.suppress(OSError, ValueError, RequestError):  # skip an unreadable one
                if files.has_expired():
                    files.delete()
                elif files.is_unfinished() and files not in self._tasks:
                    job = files.load_job()
                    if job:
                        unfinished.append((files, job))
        return unfinished

    async def _take_over(self, files: DocumentFiles) -> None:
        """Queue a document here, unless it has ended or some replica has it."""
        if files in self._tasks:
            return
        locked = await asyncio.to_thread(_lock_if_abandoned, files)
        if locked:
            job, lock = locked
            self._start(files, job, lock)

    def _start(self, files: DocumentFiles, job: DocumentJob, lock: IO[bytes]) -> None:
        def release(_: object) -> None:
            del self._tasks[files]
            lock.close()

        # The task outlives the request that started it, so it must not share its id and stats.
        task = asyncio.create_task(self._run(files, job), context=contextvars.Context())
        self._tasks[files] = task
        task.add_done_callback(release)

    async def _run(self, files: DocumentFiles, job: DocumentJob) -> None:
        """Wait for the document's turn, translate it, and store how that ended."""
        caller_lock = self._caller_locks.setdefault(job.caller, asyncio.Lock())
        exchange = Exchange(
            self._service.settings,
            route="document",
            headers={},
            caller=unquote(job.caller),  # the exchange escapes it again
            key_name=job.key_name,
            is_timed=False,
        )
        earlier_starts = job.starts
        try:
            async with caller_lock, self._slots:
                with exchange:
                    translated = await self._translate(files, job)
        except (asyncio.CancelledError, NotReadyError):
            # The server is shutting down cleanly. The next one starts the document again.
            with contextlib.suppress(OSError):
                files.save_job(replace(job, status="queued", starts=earlier_starts, done=0))
        except RequestError as error:
            job.status = "error"
            job.error = error.message
            await _store_outcome(files, job, output=None)
        else:
            job.status = "done"
            job.source = translated.source
            job.characters = translated.characters
            job.warnings = [warning._asdict() for warning in translated.warnings[:MAX_WARNINGS]]
            self._usage[job.key_name] += translated.characters
            await _store_outcome(files, job, translated.data)

    async def _translate(self, files: DocumentFiles, job: DocumentJob) -> TranslatedFile:
        """Return the translation, and save the job's progress meanwhile. Raises RequestError."""
        if job.starts >= MAX_STARTS:
            raise InternalError(f"The server ended {MAX_STARTS} times while translating this file.")
        job.status = "translating"
        job.starts += 1
        job.done = 0
        began = time.monotonic()
        await asyncio.to_thread(files.save_job, job)
        data, terms = await asyncio.to_thread(files.read_input)

        def on_progress(done_characters: int, total_characters: int) -> None:
            job.done = done_characters
            job.characters = total_characters
            job.seconds = time.monotonic() - began

        glossary = Terms(terms) if terms else None
        file_job = FileJob(suffix_of(job.name), data, job.source, job.target, glossary)
        # A document may use half of the model's capacity, which leaves room for other requests.
        concurrency = min(MAX_RUNNING_SENTENCES, max(1, self._service.capacity // 2))
        task = asyncio.create_task(file_job.run(self._service.router, concurrency, on_progress))
        try:
            while True:
                await asyncio.wait([task], timeout=SAVE_INTERVAL_SECONDS)
                if task.done():
                    return task.result()
                await asyncio.to_thread(files.save_job, job)
        except DocumentError as error:
            raise _untranslatable(error) from None
        finally:
            task.cancel()


def _lock_if_abandoned(files: DocumentFiles) -> tuple[DocumentJob, IO[bytes]] | None:
    """Return a document's job and its lock, or None if it has ended or its lock is held."""
    with contextlib.suppress(OSError):
        if lock := files.try_lock():
            job = files.load_job()  # it may have ended since it was last read
            if job and not job.has_ended:
                return job, lock
            lock.close()
    return None


async def _store_outcome(files: DocumentFiles, job: DocumentJob, output: bytes | None) -> None:
    """Store an ended job and its output. If that fails, try to store the failure instead."""
    try:
        await asyncio.to_thread(files.finish, job, output)
    except OSError as error:
        log.error("Cannot write to state_dir: %s.", error.strerror)
        with contextlib.suppress(OSError):
            (files.path / "input").unlink()  # on a full disk, this makes room for the job's record
            message = f"The server cannot write to state_dir: {error.strerror}."
            files.save_job(replace(job, status="error", error=message))


def _untranslatable(error: DocumentError) -> RequestError:
    return InvalidRequestError(f"The file cannot be translated: {error}.", [{"field": "file"}])


async def download_response(files: DocumentFiles, job: DocumentJob) -> Response:
    """Return a translated document as an attachment, named like "report.de.docx".

    Whatever the file holds, a browser never shows it as a page of this server's.
    """
    original = PurePath(job.name)
    name = f"{original.stem}.{job.target.lower()}{original.suffix}"
    escaped_name = quote(name, safe="", errors="replace")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{escaped_name}",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    data = await asyncio.to_thread(files.fetch_output)
    return Response(data, headers=headers, media_type=BINARY)
