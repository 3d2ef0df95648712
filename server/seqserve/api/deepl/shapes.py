"""DeepL's requests, its errors and its language codes."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from seqserve.api.http.forms import File, Form, Texts
from seqserve.api.http.route import Protocol
from seqserve.contract.parameters import MAX_TAGS, TAG_LISTS
from seqserve.request.errors import RequestError
from seqserve.request.replies import Reply
from seqserve.text.languages import parse_tag

_ELEMENT = re.compile(r"<([^\s/<>!?]{1,100})")
_LINE_BREAKS = {"1": "keep", "nonewlines": "join"}


class DeepLError(Reply):
    message: str
    code: str
    request_id: str


def _error(error: RequestError) -> DeepLError:
    is_of_the_key = error.code == "unauthorized"
    own = "Send this server's API key, as Authorization: DeepL-Auth-Key KEY."
    message = own if is_of_the_key else error.message
    return DeepLError(message=message, code=error.code, request_id=error.request_id)


DEEPL = Protocol(DeepLError, _error, lambda _: {401: 403, 422: 400}, "auth_key")


def _code(asked: str) -> str:
    if not (tag := parse_tag(asked)):
        raise ValueError("is not a language's code, such as DE")
    return "zh-Hans" if tag.language == "zh" and not tag.script and not tag.territory else asked


def _as_word(value: Any) -> Any:
    return str(int(value)) if isinstance(value, int) else value


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _unsupported(value: Any) -> None:
    if value:
        raise ValueError("is not supported by this server")


def _preference(formality: str) -> str:
    if formality in ("more", "less"):
        raise ValueError(f"is not supported for this target_lang. Use prefer_{formality}")
    return formality


Code = Annotated[str, Field(max_length=64), AfterValidator(_code)]
Names = Annotated[list[str], BeforeValidator(_names), Field(max_length=MAX_TAGS)]
Unsupported = Annotated[Any, AfterValidator(_unsupported)]
Formality = Literal["default", "more", "less", "prefer_more", "prefer_less"]


class Translation(Form):
    target_lang: Code
    source_lang: Code | None = None
    glossary_id: str | None = None
    formality: Annotated[Formality, AfterValidator(_preference)] = "default"
    custom_instructions: Unsupported = None
    glossary_ids: Unsupported = None
    style_id: Unsupported = None
    translation_memory_id: Unsupported = None


class TextBody(Translation):
    text: Texts = Field(min_length=1)
    split_sentences: Annotated[
        Literal["0", "1", "nonewlines"] | None, BeforeValidator(_as_word)
    ] = None
    tag_handling: Literal["xml", "html"] | None = None
    ignore_tags: Names = Field(default=[])
    splitting_tags: Names = Field(default=[])
    non_splitting_tags: Names = Field(default=[])
    outline_detection: bool = True
    model_type: str | None = None

    def parameters(self) -> dict[str, Any]:
        found: dict[str, Any] = {"text_format": self.tag_handling or "plain"}
        if self.split_sentences == "0":
            found["split"] = "off"
        elif self.split_sentences:
            found["line_breaks"] = _LINE_BREAKS[self.split_sentences]
        if self.tag_handling:
            found |= {name: getattr(self, name) for name in TAG_LISTS if getattr(self, name)}
        if self.tag_handling == "xml" and not self.outline_detection:
            found["non_splitting_tags"] = {n for text in self.text for n in _ELEMENT.findall(text)}
        return found


class DocumentBody(Translation):
    file: File
    filename: str | None = None
    output_format: str | None = None
    glossary: str | None = Field(default=None, description="seqserve's own: terms, as JSON.")


class DocumentKey(Form):
    document_key: str


class Pair(Form):
    source_lang: Code
    target_lang: Code

    @property
    def pair(self) -> str:
        return pair_of(self.source_lang, self.target_lang)


class Dictionary(Pair):
    entries: str
    entries_format: Literal["tsv", "csv"] = "tsv"


class GlossaryV2(Dictionary):
    name: str = Field(min_length=1, max_length=1024)


class GlossaryChange(Form):
    name: str | None = Field(default=None, max_length=1024)
    dictionaries: list[Dictionary] = Field(default=[], max_length=1000)


class GlossaryV3(Form):
    name: str = Field(min_length=1, max_length=1024)
    dictionaries: list[Dictionary] = Field(min_length=1, max_length=1000)


def pair_of(source: str, target: str) -> str:
    """A dictionary is for every variant of its languages."""
    return "-".join(tag.language for tag in map(parse_tag, (source, target)) if tag)
