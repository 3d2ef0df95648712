"""What callers of the translation APIs leave with the server, in `state_dir`."""

from collections import Counter

from starlette.requests import Request

from seqserve.api.uploads.documents import Documents
from seqserve.api.uploads.folder import StateFolder
from seqserve.api.uploads.glossaries import GlossaryStore
from seqserve.front.service import Service


class Uploads:
    def __init__(self, service: Service) -> None:
        self.folder = StateFolder(service.settings.state_dir)
        self.characters = Counter[str]()  # translated since the start, by the name of the key
        self.glossaries = GlossaryStore(self.folder)
        self.documents = Documents(service, self.folder, self.characters)


def uploads_of(request: Request) -> Uploads:
    found: Uploads = request.scope["uploads"]
    return found
