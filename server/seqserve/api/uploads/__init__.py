"""Stores the glossaries and documents that callers of the translation APIs upload.

They are files in `state_dir`, which replicas may share. `folder.py` has the locks that they agree
by, `glossaries.py` and `document_files.py` have the stored formats, and `documents.py` translates
documents in the background.
"""

import asyncio
import logging
from collections import Counter

from starlette.requests import Request

from seqserve.api.uploads.documents import DocumentQueue
from seqserve.api.uploads.folder import StateFolder
from seqserve.api.uploads.glossaries import GlossaryStore
from seqserve.concurrency import on_disk_thread
from seqserve.front.service import Service

log = logging.getLogger(__name__)

SWEEP_INTERVAL_SECONDS = 30


class Uploads:
    """The state that DeepL's and LibreTranslate's routes share. A server has one."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.folder = StateFolder(service.settings)
        # The characters that this replica has translated since it started, by the API key's name.
        self.usage = Counter[str]()
        self.glossaries = GlossaryStore(self.folder)
        self.documents = DocumentQueue(service, self.folder, self.usage)

    async def sweep(self) -> None:
        """Tidy up at intervals until cancelled, which also stops the translations in progress."""
        await self._service.loaded.wait()
        try:
            while True:
                try:
                    await self.documents.sweep()
                    await on_disk_thread(self.glossaries.sweep)
                except Exception:  # whatever is in the folder, the documents in hand go on
                    log.exception("Cannot look through state_dir.")
                await asyncio.sleep(SWEEP_INTERVAL_SECONDS)
        finally:
            await self.documents.close()


def uploads_of(request: Request) -> Uploads:
    """Return the Uploads of the server that received this request."""
    uploads: Uploads = request.scope["uploads"]
    return uploads
