"""Stores the glossaries and documents that callers of the translation APIs upload.

They are files in `state_dir`, which replicas may share. `folder.py` has the locks that they agree
by, `glossaries.py` and `document_files.py` have the stored formats, and `documents.py` translates
documents in the background.
"""

from collections import Counter

from starlette.requests import Request

from seqserve.api.uploads.documents import DocumentQueue
from seqserve.api.uploads.folder import StateFolder
from seqserve.api.uploads.glossaries import GlossaryStore
from seqserve.front.service import Service


class Uploads:
    """The state that DeepL's and LibreTranslate's routes share. A server has one."""

    def __init__(self, service: Service) -> None:
        self.folder = StateFolder(service.settings.state_dir)
        # The characters that this replica has translated since it started, by the API key's name.
        self.usage = Counter[str]()
        self.glossaries = GlossaryStore(self.folder)
        self.documents = DocumentQueue(service, self.folder, self.usage)


def uploads_of(request: Request) -> Uploads:
    """Return the Uploads of the server that received this request."""
    uploads: Uploads = request.scope["uploads"]
    return uploads
