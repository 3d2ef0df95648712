"""Translates uploaded documents in the background.

The replica that receives a document queues it, and locks it when its turn comes. If that replica
stops or dies, its lock is released. Another replica then starts the document again, either when
the caller asks about it or at its next sweep of the folder.

Only a fault of the file's own ends a document as an error. Any other, such as a full disk or a
model that fails to load, makes it wait and then go on from where it was.
"""

import asyncio
import contextlib
import contextvars
import itertools
import logging
import os
import re
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import IO
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

from starlette.responses import FileResponse, Response

from seqserve.api.http.forms import Upload
from seqserve.api.http.route import BINARY
from seqserve.api.telemetry.exchange import Exchange
from seqserve.api.uploads.document_files import KEEP_SECONDS, DocumentFiles, DocumentJob
from seqserve.api.uploads.folder import StateFolder
from seqserve.concurrency import on_disk_thread
from seqserve.front.service import Service
from seqserve.request.context import current_caller, current_key_name
from seqserve.request.errors import InternalError, InvalidRequestError, NotReadyError, RequestError
from seqserve.translation.files.base import DocumentError
from seqserve.translation.files.job import FileJob, TranslatedFile
from seqserve.translation.files.source_file import suffix_of
from seqserve.translation.glossary.terms import Terms

log = logging.getLogger(__name__)

MAX_RUNNING_DOCUMENTS = 8  # and no more than one for each caller
MAX_RUNNING_SENTENCES = 32  # of one document
MAX_STARTS = 3  # a document fails if this many servers have died while translating it
MAX_WARNINGS = 1000
MAX_NAME_CHARS = 200
SAVE_INTERVAL_SECONDS = 0.5
PAUSES_SECONDS = (0.5, 1, 2, 2, 4, 4, 8, 15)  # after each delay in a row. The last is repeated.


class _DelayError(Exception):
    """Something that a document needs is away for now. The message says what."""


class DocumentQueue:
    """The documents that this replica is translating, or that wait for their turn here."""

    def __init__(self, service: Service, folder: StateFolder, usage: Counter[str]) -> None:
        self._service = service
        self._folder = folder
        self._usage = usage
        self._tasks: dict[DocumentFiles, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(MAX_RUNNING_DOCUMENTS)
        self._caller_locks = WeakValueDictionary[str, asyncio.Lock]()
        self._unreadable: set[DocumentFiles] = set()  # that have been logged

    async def add(
        self, upload: Upload, source: str | None, target: str, terms: Mapping[str, str]
    ) -> tuple[DocumentFiles, str]:
        """Store and queue a document, and return it with its secret key. Raises RequestError."""
        self._service.check_ready()
        self._service.router.check_takes_files({})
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
        files, key = await on_disk_thread(
            DocumentFiles.create, self._folder, job, upload.data, terms
        )
        self._queue(files, job)
        return files, key

    async def find(self, document_id: str, key: str) -> tuple[DocumentFiles, DocumentJob]:
        """Return a document and its job, and take it over if abandoned. Raises RequestError."""
        files, job = await on_disk_thread(DocumentFiles.find, self._folder, document_id, key)
        if not job.has_ended:
            self._queue(files, job)
        return files, job

    async def delete(self, files: DocumentFiles) -> None:
        """Stop a document's translation here, and delete it. Another replica stops when it sees."""
        if task := self._tasks.get(files):
            task.cancel()
            await asyncio.wait([task])
        await on_disk_thread(files.delete)

    async def wait_for(self, files: DocumentFiles) -> None:
        """Wait until a document that was just added is translated. Raises RequestError.

        This is for a caller who has not been told the document's id, and so could never come back
        for it. The document is therefore deleted if it fails, or if the caller leaves.
        """
        try:
            while True:
                if files in self._tasks:
                    await self._tasks[files]
                job = await on_disk_thread(files.load_job)
                if job and job.has_ended:
                    break
                if not job or self._service.is_stopping:
                    raise NotReadyError("The server is stopping. Try again.")
                await asyncio.sleep(SAVE_INTERVAL_SECONDS)  # another replica has it
                self._queue(files, job)
            if job.error:
                raise InvalidRequestError(job.error)
        except BaseException:
            files.delete()
            raise

    async def sweep(self) -> None:
        """Delete the expired documents, and take over the abandoned ones."""
        for files, job in await on_disk_thread(self._scan_folder):
            # If this server lacks the pair, leave the document to one with other models.
            with contextlib.suppress(RequestError):
                await self._service.router.check(job.source, job.target)
                self._queue(files, job)

    async def close(self) -> None:
        """Stop the translations in progress, and leave them for the next server."""
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _scan_folder(self) -> list[tuple[DocumentFiles, DocumentJob]]:
        """Delete the expired documents, and return the unfinished ones that are not queued here."""
        unfinished = []
        all_documents = DocumentFiles.list_all(self._folder)
        self._unreadable.intersection_update(all_documents)
        for files in all_documents:
            try:
                if files in self._tasks:
                    os.utime(files.path)  # it does not expire while it waits
                elif files.has_expired():
                    files.delete()
                elif files.is_unfinished():
                    job = files.load_job()
                    if job and files.is_owned(self._folder, job):
                        unfinished.append((files, job))
            except (OSError, RequestError) as error:
                if files not in self._unreadable:
                    self._unreadable.add(files)
                    problem = error.message if isinstance(error, RequestError) else error.strerror
                    log.error("The document in %s is skipped. %s", files.path, problem)
        return unfinished

    def _queue(self, files: DocumentFiles, job: DocumentJob) -> None:
        """Queue a document here, unless it is queued already."""
        if files not in self._tasks:
            # The task outlives the request that started it, so it must not share its id and stats.
            task = asyncio.create_task(self._run(files, job), context=contextvars.Context())
            self._tasks[files] = task
            task.add_done_callback(lambda _: self._tasks.pop(files))

    async def _run(self, files: DocumentFiles, job: DocumentJob) -> None:
        """Take turns at a document until it has ended, or until another replica has it."""
        caller_lock = self._caller_locks.setdefault(job.caller, asyncio.Lock())
        run = _DocumentRun(self._service, files, job, self._usage)
        pauses = itertools.chain(PAUSES_SECONDS, itertools.repeat(PAUSES_SECONDS[-1]))
        last_reason = ""
        with contextlib.closing(run):
            while not self._service.is_stopping:
                try:
                    # A document that waits holds no descriptor, and keeps no other waiting.
                    async with caller_lock, self._slots:
                        await run.take_turn()
                    return
                except _DelayError as delay:
                    if str(delay) != last_reason and not self._service.is_stopping:
                        log.warning("A document waits, and will go on. %s", delay)
                    last_reason = str(delay)
                await asyncio.sleep(next(pauses))


class _DocumentRun:
    """One replica's work on one document, which may take several turns."""

    def __init__(
        self, service: Service, files: DocumentFiles, job: DocumentJob, usage: Counter[str]
    ) -> None:
        self._service, self._files, self._job, self._usage = service, files, job, usage
        self._exchange = Exchange(
            service.settings,
            route="document",
            headers={},
            caller=unquote(job.caller),  # the exchange escapes it again
            key_name=job.key_name,
            is_timed=False,
        )
        self._file_job: FileJob | None = None  # once it has begun
        self._earlier_starts = job.starts
        self._translated: TranslatedFile | None = None
        self._last_saved: DocumentJob | None = None
        self._began = time.monotonic()

    async def take_turn(self) -> None:
        """Bring the document to its end, unless another replica has it. Raises _DelayError."""
        try:
            lock = await on_disk_thread(self._lock)
            if lock is None:
                return
            with lock:
                await self._translate_and_store()
        except FileNotFoundError:  # it has been deleted
            return
        except OSError as error:
            raise _DelayError(f"The server cannot write to state_dir: {error.strerror}.") from None

    def close(self) -> None:
        """Leave an unfinished document for the next server, and count no death against it."""
        if self._file_job and not self._job.has_ended:
            with contextlib.suppress(OSError, RequestError):
                if lock := self._lock():
                    with lock:
                        queued = replace(self._job, status="queued", done=0)
                        self._files.save_job(replace(queued, starts=self._earlier_starts))

    def _lock(self) -> IO[bytes] | None:
        """Return the document's lock, or None if it is held or the document has ended."""
        lock = self._files.try_lock()
        if lock is None:
            return None
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(lock.close)
            stored = self._files.load_job()
            if stored is None or stored.has_ended:
                return None
            if self._last_saved is None or stored.starts != self._last_saved.starts:
                # This is its first turn, or another replica has been at its files meanwhile.
                self._job, self._earlier_starts = stored, stored.starts
                self._file_job = self._translated = None
            on_failure.pop_all()
        return lock

    async def _translate_and_store(self) -> None:
        job = self._job
        if not job.has_ended:
            try:
                self._translated = await self._translate()
            except (OSError, _DelayError):
                raise
            except Exception as error:
                job.status, job.error = "error", self._report_failure(error)
            else:
                with self._exchange:
                    self._note_success(self._translated)
        await on_disk_thread(self._files.finish, job, self._translated and self._translated.path)

    def _report_failure(self, error: Exception) -> str:
        """Log the document's end, and return what its caller is told."""
        try:
            with self._exchange:
                raise error
        except RequestError as refusal:
            return refusal.message

    def _note_success(self, translated: TranslatedFile) -> None:
        job = self._job
        job.status, job.source, job.characters = "done", translated.source, translated.characters
        job.warnings = [warning._asdict() for warning in translated.warnings]
        self._usage[job.key_name] += translated.characters

    async def _translate(self) -> TranslatedFile:
        """Return the translation, and save the job's progress meanwhile."""
        file_job = self._file_job or await self._begin()
        job, folder = self._job, await on_disk_thread(self._files.work_folder)
        began, seconds_before = time.monotonic(), job.seconds

        def on_progress(done_characters: int, total_characters: int) -> None:
            job.done, job.characters = done_characters, total_characters
            job.seconds = seconds_before + time.monotonic() - began

        # A document may use half of the model's capacity, which leaves room for other requests.
        concurrency = min(MAX_RUNNING_SENTENCES, max(1, self._service.capacity // 2))
        task = asyncio.create_task(
            file_job.run(self._service.router, folder, concurrency, on_progress)
        )
        try:
            while not (await asyncio.wait([task], timeout=SAVE_INTERVAL_SECONDS))[0]:
                await self._save()
            return task.result()
        except DocumentError as error:
            raise _untranslatable(error) from None
        except RequestError as error:
            if await self._may_pass(error):
                raise _DelayError(error.message) from None
            raise
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def _begin(self) -> FileJob:
        if self._earlier_starts >= MAX_STARTS:
            raise InternalError(f"The server ended {MAX_STARTS} times while translating this file.")
        job = self._job
        job.status, job.starts, job.done, job.seconds = (
            "translating",
            self._earlier_starts + 1,
            0,
            0,
        )
        await self._save()
        terms = await on_disk_thread(self._files.read_terms)
        self._file_job = FileJob(
            self._files.input_path,
            suffix_of(job.name),
            job.source,
            job.target,
            Terms(terms) if terms else None,
            max_warnings=MAX_WARNINGS,
        )
        return self._file_job

    async def _save(self) -> None:
        job = replace(self._job)
        await on_disk_thread(self._files.save_job, job)
        self._last_saved = job

    async def _may_pass(self, error: RequestError) -> bool:
        """Return whether an error is the server's, and so may be gone at a later turn."""
        if time.monotonic() - self._began > KEEP_SECONDS:
            return False
        if error.http_status in (503, 504):
            return True
        # The pair was served when the document came, so its model has failed or gone since.
        try:
            await self._service.router.check(self._job.source, self._job.target)
        except RequestError:
            return True
        return False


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
    return FileResponse(
        await on_disk_thread(files.fetch_output), headers=headers, media_type=BINARY
    )
