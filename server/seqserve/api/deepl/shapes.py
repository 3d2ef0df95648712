"""The bodies of DeepL's requests, the shape of its errors, and its language codes."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from seqserve.api.http.forms import FileField, FormShape, TextsField
from seqserve.api.http.route import ApiConventions
from seqserve.contract.parameters import MAX_TAGS, TAG_LISTS
from seqserve.request.errors import RequestError
from seqserve.request.replies import Reply
from seqserve.text.languages import parse_tag

_ELEMENT_NAME = re.compile(r"<([^\s/<>!?]{1,100})")  # in an opening tag
_LINE_BREAKS = {"1": "keep", "nonewlines": "join"}  # `line_breaks` for each `split_sentences`


# Errors


class DeepLError(Reply):
    """An error, in the shape that DeepL's clients read."""

    message: str
    code: str
    request_id: str


def _error_body(error: RequestError) -> DeepLError:
    message = error.message
    if error.code == "unauthorized":
        message = "Send this server's API key, as Authorization: DeepL-Auth-Key KEY."
    return DeepLError(message=message, code=error.code, request_id=error.request_id)


DEEPL = ApiConventions(
    error_shape=DeepLError,
    error_body=_error_body,
    status_overrides=lambda has_key: {401: 403, 422: 400},
    key_field="auth_key",
)


# Languages


def base_language(code: str) -> str:
    """Return a code's language without its variant, as "en" for "EN-GB", or "" if it has none."""
    tag = parse_tag(code)
    return tag.language if tag else ""


def language_pair(source: str, target: str) -> str:
    """Return the key of a glossary's dictionary, such as "en-de". It covers every variant."""
    languages = (base_language(source), base_language(target))
    return "-".join(language for language in languages if language)


# Fields


def _check_language_code(code: str) -> str:
    tag = parse_tag(code)
    if not tag:
        raise ValueError("is not a language's code, such as DE")
    return code


def _number_as_text(value: Any) -> Any:
    """Read JSON's 0, 1, false and true as the "0" and "1" that a form would have."""
    return str(int(value)) if isinstance(value, int) else value


def _split_at_commas(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _refuse_if_set(value: Any) -> None:
    if value:
        raise ValueError("is not supported by this server")


def _refuse_strict_formality(formality: str) -> str:
    """Formality cannot be controlled, so a caller may prefer one but not require it."""
    if formality in ("more", "less"):
        raise ValueError(f"is not supported for this target_lang. Use prefer_{formality}")
    return formality


LanguageCode = Annotated[str, Field(max_length=64), AfterValidator(_check_language_code)]
TagNames = Annotated[list[str], BeforeValidator(_split_at_commas), Field(max_length=MAX_TAGS)]
Unsupported = Annotated[Any, AfterValidator(_refuse_if_set)]
Formality = Annotated[
    Literal["default", "more", "less", "prefer_more", "prefer_less"],
    AfterValidator(_refuse_strict_formality),
]
SplitSentences = Annotated[Literal["0", "1", "nonewlines"] | None, BeforeValidator(_number_as_text)]


# Bodies


class TranslationForm(FormShape):
    """The fields that the translation of texts and that of a document have in common."""

    target_lang: LanguageCode
    source_lang: LanguageCode | None = None
    glossary_id: str | None = None
    formality: Formality = "default"
    custom_instructions: Unsupported = None
    glossary_ids: Unsupported = None
    style_id: Unsupported = None
    translation_memory_id: Unsupported = None


class TextBody(TranslationForm):
    """A request to translate one text or several."""

    text: TextsField = Field(min_length=1)
    split_sentences: SplitSentences = None
    tag_handling: Literal["xml", "html"] | None = None
    ignore_tags: TagNames = Field(default=[])
    splitting_tags: TagNames = Field(default=[])
    non_splitting_tags: TagNames = Field(default=[])
    outline_detection: bool = True
    model_type: str | None = None

    def to_parameters(self) -> dict[str, Any]:
        """Return the options for markup and splitting as the parameters of a prediction."""
        parameters: dict[str, Any] = {"text_format": self.tag_handling or "plain"}
        if self.split_sentences == "0":
            parameters["split"] = "off"
        elif self.split_sentences:
            parameters["line_breaks"] = _LINE_BREAKS[self.split_sentences]
        if self.tag_handling:
            for list_name in TAG_LISTS:
                if tags := getattr(self, list_name):
                    parameters[list_name] = tags
        if self.tag_handling == "xml" and not self.outline_detection:
            # Without detection, no element splits a sentence by default.
            parameters["non_splitting_tags"] = {
                name for text in self.text for name in _ELEMENT_NAME.findall(text)
            }
        return parameters


class DocumentBody(TranslationForm):
    """An upload of a file to translate."""

    file: FileField
    filename: str | None = None
    output_format: str | None = None
    glossary: str | None = Field(default=None, description="seqserve's own: terms, as JSON.")


class DocumentKey(FormShape):
    """The secret key that was given in reply to a document's upload."""

    document_key: str


class LanguagesQuery(FormShape):
    """Which languages to list. Version 2 reads `type`, and version 3 reads `resource`."""

    type: Literal["source", "target"] = "source"
    resource: str = "translate_text"


class PairForm(FormShape):
    """The two languages that pick one of a glossary's dictionaries."""

    source_lang: LanguageCode
    target_lang: LanguageCode

    @property
    def pair(self) -> str:
        """The key of that dictionary, such as "en-de"."""
        return language_pair(self.source_lang, self.target_lang)


class Dictionary(PairForm):
    """A glossary's entries for one pair of languages, with a row for each term."""

    entries: str
    entries_format: Literal["tsv", "csv"] = "tsv"


class GlossaryV2(Dictionary):
    """A new glossary for one pair of languages."""

    name: str = Field(min_length=1, max_length=1024)


class GlossaryV3(FormShape):
    """A new glossary, with a dictionary for each of its pairs of languages."""

    name: str = Field(min_length=1, max_length=1024)
    dictionaries: list[Dictionary] = Field(min_length=1, max_length=1000)


class GlossaryChange(FormShape):
    """A new name for a glossary, or entries to add to it, or both."""

    name: str | None = Field(default=None, max_length=1024)
    dictionaries: list[Dictionary] = Field(default=[], max_length=1000)
