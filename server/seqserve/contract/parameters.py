"""Every request parameter, declared once.

Validation, V2, TGI's routes, the OpenAPI document and the job all follow from these fields.
"""

from dataclasses import Field, dataclass, field, fields
from typing import Any, Literal

from seqserve.contract.wire import wire

CONSTRAINTS = ("choices", "regex", "json_schema", "grammar")  # a request has at most one
TAG_LISTS = ("ignore_tags", "splitting_tags", "non_splitting_tags")
MAX_STOPS = 16
MAX_TAGS = 256
MAX_TOP_TOKENS = 20
MAX_CONSTRAINT_CHARS = 100_000
_NAME: dict[str, Any] = {"min_length": 1, "max_length": 64}


@dataclass(frozen=True)
class Declaration:
    description: str
    bounds: dict[str, Any]  # as pydantic's Field takes them
    limit: str | None  # the setting that it may not exceed
    on_tgi: bool


def parameter(
    default: Any, description: str, limit: str | None = None, on_tgi: bool = True, **bounds: Any
) -> Any:
    return field(
        default=default, metadata={"declared": Declaration(description, bounds, limit, on_tgi)}
    )


@wire
@dataclass(frozen=True)
class Decoding:
    """These go to the worker. The model's generation config gives defaults, by the same names."""

    max_new_tokens: int = parameter(256, "The longest answer.", "max_output_tokens", ge=1)
    min_new_tokens: int = parameter(0, "The shortest answer.", "max_output_tokens", ge=0)
    num_beams: int = parameter(1, "Beams to search with.", "max_beams", on_tgi=False, ge=1)
    num_return_sequences: int = parameter(
        1, "Outputs for each instance.", "max_return_sequences", on_tgi=False, ge=1
    )
    do_sample: bool = parameter(False, "Sample instead of searching.")
    temperature: float = parameter(1.0, "For sampling. 0 is greedy.", ge=0, le=1000)
    top_k: int = parameter(50, "Sample from this many tokens. 0 turns it off.", ge=0, lt=2**31)
    top_p: float = parameter(1.0, "Sample from this much of the probability.", gt=0, le=1)
    repetition_penalty: float = parameter(1.0, "Over 1, repeats are rarer.", ge=0.01, le=100)
    no_repeat_ngram_size: int = parameter(0, "No run of this length repeats.", ge=0, lt=2**31)
    length_penalty: float = parameter(
        1.0, "Over 0, beams favour longer answers.", on_tgi=False, ge=-10, le=10
    )
    early_stopping: bool | Literal["never"] = parameter(
        False, "When beams stop, as in transformers.", on_tgi=False
    )
    typical_p: float = parameter(1.0, "Sample from this much of the typical tokens.", gt=0, le=1)
    bad_words_ids: list[list[int]] | None = parameter(
        None, "Runs of token ids that the answer must not have.", max_length=1000
    )
    banned: list[str] | None = parameter(
        None, "Phrases that the answer must not contain.", max_length=1000
    )
    top_n_tokens: int = parameter(0, "Give each token's likeliest rivals.", ge=0, le=MAX_TOP_TOKENS)
    seed: int | None = parameter(None, "Makes a sample repeatable.", ge=-(2**63), lt=2**64)


@dataclass(frozen=True)
class AnswerOptions:
    """These say what an answer must look like, and what is reported with it."""

    max_length: int | None = parameter(None, "max_new_tokens, plus 1 for the start token.", ge=2)
    min_length: int | None = parameter(None, "min_new_tokens, plus 1 for the start token.", ge=0)
    answer_prefix: str | None = parameter(None, "The answer starts with this.", max_length=10_000)
    choices: list[str] | None = parameter(
        None, "The answer is the likeliest of these.", min_length=1, max_length=10_000
    )
    min_confidence: float | None = parameter(
        None, "A choice that is less sure gives way to `fallback`.", ge=0, le=1
    )
    fallback: str | None = parameter(None, "The answer in its place.", max_length=1000)
    regex: str | None = parameter(None, "The whole answer matches this pattern.")
    json_schema: dict[str, Any] | None = parameter(
        None, "The answer is JSON that fits this schema."
    )
    grammar: str | None = parameter(None, "The whole answer matches this Lark grammar.")
    details: bool = parameter(False, "Give each token, with its log probability.")
    stop: list[str] | None = parameter(
        None, "The answer ends with the first of these that appears.", max_length=MAX_STOPS
    )
    clean_up_tokenization_spaces: bool | None = parameter(
        None, "Remove the spaces before punctuation in the answer."
    )


@dataclass(frozen=True)
class TranslationOptions:
    """These say how a text is translated, or otherwise run in segments."""

    source_language: str | None = parameter(None, "A code, an English name, or auto.", **_NAME)
    target_language: str | None = parameter(None, "A code or an English name.", **_NAME)
    split: Literal["auto", "off", "sentences", "chunks"] = parameter(
        "auto", "Run a text in pieces. auto is sentences for a translation."
    )
    protect: bool | None = parameter(
        None, "Keep what must not be translated letter for letter. Default: for a translation."
    )
    protect_patterns: list[str] | None = parameter(
        None, "More to protect, as regular expressions.", max_length=32
    )
    line_breaks: Literal["auto", "keep", "join"] = parameter(
        "auto", "Whether a line break ends a sentence. auto joins lines that were wrapped."
    )
    text_format: Literal["plain", "html", "xml", "markdown"] = parameter(
        "plain", "The markup of a text to translate. Only its words change."
    )
    ignore_tags: list[str] | None = parameter(
        None, "Elements whose content is left alone.", max_length=MAX_TAGS
    )
    splitting_tags: list[str] | None = parameter(
        None, "Elements that always end a sentence.", max_length=MAX_TAGS
    )
    non_splitting_tags: list[str] | None = parameter(
        None, "Elements that never end a sentence.", max_length=MAX_TAGS
    )
    glossary: dict[str, str] | str | None = parameter(
        None, "Terms with their translations, or the name of one of `glossaries`."
    )
    alignment: bool = parameter(False, "Say which words translate each other.", on_tgi=False)


@dataclass(frozen=True)
class RequestOptions:
    """These say how a request is read and run, whatever its task is."""

    special_tokens: bool = parameter(False, "Control tokens in the text are meant as tokens.")
    adapter: str | None = parameter(None, "A LoRA adapter, by its name in `adapters`.", **_NAME)
    entities_only: bool = parameter(False, "Annotate, and generate nothing.")
    linked_only: bool = parameter(False, "Leave out the entities that have no id.")
    unreadable: Literal["report", "reject"] = parameter(
        "report", "What to do with characters that the tokenizer lacks."
    )
    overflow: Literal["reject", "truncate"] = parameter(
        "reject", "What to do with an input that is too long.", on_tgi=False
    )
    on_error: Literal["fail", "partial"] = parameter(
        "fail", "Whether a bad instance fails the whole request.", on_tgi=False
    )
    request_timeout: float = parameter(60.0, "Seconds. It can only shorten the deadline.", gt=0)


@dataclass(frozen=True)
class Handling(RequestOptions, TranslationOptions, AnswerOptions):
    """These stay in the front. A setting of the same name gives the default."""


FIELDS: dict[str, Field[Any]] = {f.name: f for f in (*fields(Decoding), *fields(Handling))}
DECLARED: dict[str, Declaration] = {name: f.metadata["declared"] for name, f in FIELDS.items()}


def fields_of(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    """Those of `values` that `kind` declares."""
    return {f.name: values[f.name] for f in fields(kind) if values.get(f.name) is not None}
