"""Every request parameter, declared once.

Validation, V2, TGI's routes, the OpenAPI document and the job all follow from these fields. Each
parameter is also a setting, which gives its default, and so a flag.
"""

from dataclasses import Field, dataclass, field, fields
from typing import Any, Literal

from seqserve.contract.declaration import Command, Declaration, HelpGroup, Scope, Trait, names_with
from seqserve.contract.wire import wire

MAX_STOPS = 16
MAX_TAGS = 256
MAX_TOP_TOKENS = 20
MAX_CONSTRAINT_CHARS = 100_000
_NAME_BOUNDS: dict[str, Any] = {"min_length": 1, "max_length": 64}
# The other commands write only a translated file or a report, which has no place for details.
_WITH_WHOLE_PREDICTIONS = Command.SERVERS | Command.PREDICT | Command.DRILL


@dataclass(frozen=True)
class SettingForm:
    """How a parameter reads as a setting, where the setting configures the model.

    Such a setting starts at the parameter's default, and has only the bounds given here. Any other
    parameter's setting is None until it is given, and is then checked as if a request had sent it.
    """

    description: str | None = None  # in place of the parameter's
    bounds: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ParameterDeclaration(Declaration):
    """The facts about a request parameter, beyond those that every setting has."""

    bounds: dict[str, Any]  # as pydantic's Field takes them
    limit: str | None  # the setting that it may not exceed
    on_tgi: bool  # whether TGI's routes take it
    setting_form: SettingForm | None


def parameter(
    default: Any,
    description: str,
    group: HelpGroup,
    *,
    scope: Scope = Scope.PER_REQUEST,
    commands: Command = Command.ALL,
    usual_in: Command = Command.NONE,
    traits: Trait = Trait.NONE,
    limit: str | None = None,
    on_tgi: bool = True,
    setting_form: SettingForm | None = None,
    **bounds: Any,
) -> Any:
    """Return the dataclass field that declares a request parameter.

    Any caller may send a parameter, so by default a model folder may set it too.
    """
    declared = ParameterDeclaration(
        description=description,
        group=group,
        scope=scope,
        commands=commands,
        usual_in=usual_in,
        traits=traits,
        bounds=bounds,
        limit=limit,
        on_tgi=on_tgi,
        setting_form=setting_form,
    )
    return field(default=default, metadata={"declared": declared})


@wire
@dataclass(frozen=True)
class Decoding:
    """These go to the worker. The model's generation config gives defaults, by the same names."""

    max_new_tokens: int = parameter(
        256,
        "The longest answer.",
        HelpGroup.DECODING,
        usual_in=Command.ON_ROWS & ~Command.TRAIN,
        limit="max_output_tokens",
        ge=1,
    )
    min_new_tokens: int = parameter(
        0, "The shortest answer.", HelpGroup.DECODING, limit="max_output_tokens", ge=0
    )
    num_beams: int = parameter(
        1,
        "Beams to search with.",
        HelpGroup.DECODING,
        usual_in=Command.BATCH & ~Command.TRAIN,
        limit="max_beams",
        on_tgi=False,
        ge=1,
    )
    num_return_sequences: int = parameter(
        1,
        "Outputs for each instance.",
        HelpGroup.DECODING,
        limit="max_return_sequences",
        on_tgi=False,
        ge=1,
    )
    do_sample: bool = parameter(False, "Sample instead of searching.", HelpGroup.DECODING)
    temperature: float = parameter(
        1.0, "For sampling. 0 is greedy.", HelpGroup.DECODING, ge=0, le=1000
    )
    top_k: int = parameter(
        50, "Sample from this many tokens. 0 turns it off.", HelpGroup.DECODING, ge=0, lt=2**31
    )
    top_p: float = parameter(
        1.0, "Sample from this much of the probability.", HelpGroup.DECODING, gt=0, le=1
    )
    repetition_penalty: float = parameter(
        1.0, "Over 1, repeats are rarer.", HelpGroup.DECODING, ge=0.01, le=100
    )
    no_repeat_ngram_size: int = parameter(
        0, "No run of this length repeats.", HelpGroup.DECODING, ge=0, lt=2**31
    )
    length_penalty: float = parameter(
        1.0, "Over 0, beams favour longer answers.", HelpGroup.DECODING, on_tgi=False, ge=-10, le=10
    )
    early_stopping: bool | Literal["never"] = parameter(
        False, "When beams stop, as in transformers.", HelpGroup.DECODING, on_tgi=False
    )
    typical_p: float = parameter(
        1.0, "Sample from this much of the typical tokens.", HelpGroup.DECODING, gt=0, le=1
    )
    bad_words_ids: list[list[int]] | None = parameter(
        None,
        "Runs of token ids that the answer must not have.",
        HelpGroup.ANSWERS,
        traits=Trait.NO_PIVOT,
        max_length=1000,
    )
    banned: list[str] | None = parameter(
        None, "Phrases that the answer must not contain.", HelpGroup.ANSWERS, max_length=1000
    )
    top_n_tokens: int = parameter(
        0,
        "Give each token's likeliest rivals.",
        HelpGroup.ANSWERS,
        commands=_WITH_WHOLE_PREDICTIONS,
        traits=Trait.NO_PIVOT,
        ge=0,
        le=MAX_TOP_TOKENS,
    )
    seed: int | None = parameter(
        None, "Makes a sample repeatable.", HelpGroup.DECODING, ge=-(2**63), lt=2**64
    )


@dataclass(frozen=True)
class AnswerOptions:
    """These say what an answer must look like, and what is reported with it."""

    max_length: int | None = parameter(
        None, "max_new_tokens, plus 1 for the start token.", HelpGroup.DECODING, ge=2
    )
    min_length: int | None = parameter(
        None, "min_new_tokens, plus 1 for the start token.", HelpGroup.DECODING, ge=0
    )
    answer_prefix: str | None = parameter(
        None,
        "The answer starts with this.",
        HelpGroup.ANSWERS,
        traits=Trait.NO_PIVOT,
        max_length=10_000,
    )
    choices: list[str] | None = parameter(
        None,
        "The answer is the likeliest of these.",
        HelpGroup.ANSWERS,
        usual_in=Command.ON_ROWS & ~Command.TRAIN,
        traits=Trait.CONSTRAINT | Trait.NO_PIVOT,
        setting_form=SettingForm(bounds={"min_length": 1}),
        min_length=1,
        max_length=10_000,
    )
    min_confidence: float | None = parameter(
        None, "A choice that is less sure gives way to `fallback`.", HelpGroup.ANSWERS, ge=0, le=1
    )
    fallback: str | None = parameter(
        None, "The answer in its place.", HelpGroup.ANSWERS, max_length=1000
    )
    regex: str | None = parameter(
        None,
        "The whole answer matches this pattern.",
        HelpGroup.ANSWERS,
        traits=Trait.CONSTRAINT | Trait.NO_PIVOT,
        setting_form=SettingForm(),
    )
    json_schema: dict[str, Any] | None = parameter(
        None,
        "The answer is JSON that fits this schema.",
        HelpGroup.ANSWERS,
        traits=Trait.CONSTRAINT | Trait.NO_PIVOT,
        setting_form=SettingForm(),
    )
    grammar: str | None = parameter(
        None,
        "The whole answer matches this Lark grammar.",
        HelpGroup.ANSWERS,
        traits=Trait.CONSTRAINT | Trait.NO_PIVOT,
        setting_form=SettingForm(),
    )
    details: bool = parameter(
        False,
        "Give each token, with its log probability.",
        HelpGroup.ANSWERS,
        commands=_WITH_WHOLE_PREDICTIONS,
        traits=Trait.WITHOUT_GENERATING | Trait.NO_PIVOT,
    )
    stop: list[str] | None = parameter(
        None,
        "The answer ends with the first of these that appears.",
        HelpGroup.ANSWERS,
        traits=Trait.NO_PIVOT,
        max_length=MAX_STOPS,
    )
    clean_up_tokenization_spaces: bool | None = parameter(
        None,
        "Remove the spaces before punctuation in the answer.",
        HelpGroup.ANSWERS,
        setting_form=SettingForm(
            "Remove the spaces before punctuation. Default: as the model's tokenizer does."
        ),
    )


@dataclass(frozen=True)
class TranslationOptions:
    """These say how a text is translated, or otherwise run in segments."""

    source_language: str | None = parameter(
        None,
        "A code, an English name, or auto.",
        HelpGroup.TRANSLATION,
        scope=Scope.PER_INSTANCE,
        setting_form=SettingForm("The language of the text: a code, an English name, or auto."),
        **_NAME_BOUNDS,
    )
    target_language: str | None = parameter(
        None,
        "A code or an English name.",
        HelpGroup.TRANSLATION,
        scope=Scope.PER_INSTANCE,
        commands=~Command.TRANSLATE,  # it has --to
        usual_in=Command.SERVE | Command.PREDICT | Command.EVALUATE,
        setting_form=SettingForm("The language to translate into: a code or an English name."),
        **_NAME_BOUNDS,
    )
    split: Literal["auto", "off", "sentences", "chunks", "merge"] = parameter(
        "auto",
        "Run a text in pieces. auto is sentences for a translation, and merge gives one summary.",
        HelpGroup.TRANSLATION,
        setting_form=SettingForm(),
    )
    protect: bool | None = parameter(
        None,
        "Keep what must not be translated letter for letter. Default: for a translation.",
        HelpGroup.TRANSLATION,
    )
    check: bool | None = parameter(
        None,
        "Check each sentence against its source, and try it again. Default: for a translation.",
        HelpGroup.TRANSLATION,
        commands=~Command.TRANSLATE,  # which has a --check of its own
    )
    protect_patterns: list[str] | None = parameter(
        None, "More to protect, as regular expressions.", HelpGroup.TRANSLATION, max_length=32
    )
    line_breaks: Literal["auto", "keep", "join"] = parameter(
        "auto",
        "Whether a line break ends a sentence. auto joins lines that were wrapped.",
        HelpGroup.TRANSLATION,
    )
    text_format: Literal["plain", "html", "xml", "markdown", "message"] = parameter(
        "plain",
        "The markup of a text to translate. Only its words change.",
        HelpGroup.TRANSLATION,
        commands=~Command.TRANSLATE,  # a file's name gives its format
    )
    message_syntax: Literal["auto", "printf", "java"] = parameter(
        "auto",
        "What formats a message, which decides how % and ' are written.",
        HelpGroup.TRANSLATION,
        commands=~Command.TRANSLATE,
    )
    plural_count: int | None = parameter(
        None,
        "For one form of a plural message: a number that takes that form.",
        HelpGroup.TRANSLATION,
        commands=~Command.TRANSLATE,
        ge=0,
        le=1_000_000,
    )
    ignore_tags: list[str] | None = parameter(
        None,
        "Elements whose content is left alone.",
        HelpGroup.TRANSLATION,
        traits=Trait.TAG_LIST,
        max_length=MAX_TAGS,
    )
    splitting_tags: list[str] | None = parameter(
        None,
        "Elements that always end a sentence.",
        HelpGroup.TRANSLATION,
        traits=Trait.TAG_LIST,
        max_length=MAX_TAGS,
    )
    non_splitting_tags: list[str] | None = parameter(
        None,
        "Elements that never end a sentence.",
        HelpGroup.TRANSLATION,
        traits=Trait.TAG_LIST,
        max_length=MAX_TAGS,
    )
    glossary: dict[str, str] | str | None = parameter(
        None,
        "Terms with their translations, or the name of one of `glossaries`.",
        HelpGroup.TRANSLATION,
    )
    alignment: bool = parameter(
        False,
        "Say which words translate each other.",
        HelpGroup.TRANSLATION,
        commands=_WITH_WHOLE_PREDICTIONS,
        on_tgi=False,
    )


@dataclass(frozen=True)
class RedactionOptions:
    """These say what is removed from a text before the generator reads it."""

    redact: bool | list[str] = parameter(
        False,
        "Replace personal data by placeholders: true, or a list of types.",
        HelpGroup.REDACTION,
        commands=_WITH_WHOLE_PREDICTIONS | Command.ON_ROWS,
        traits=Trait.WITHOUT_GENERATING,
    )
    redact_patterns: dict[str, str] | None = parameter(
        None,
        "More types to redact, as an object of names and regular expressions.",
        HelpGroup.REDACTION,
        commands=_WITH_WHOLE_PREDICTIONS | Command.ON_ROWS,
        traits=Trait.WITHOUT_GENERATING,
        max_length=32,
    )
    restore: bool = parameter(
        False,
        "Put the redacted values back into the answer.",
        HelpGroup.REDACTION,
        commands=_WITH_WHOLE_PREDICTIONS | Command.ON_ROWS,
    )


@dataclass(frozen=True)
class RequestOptions:
    """These say how a request is read and run, whatever its task is."""

    special_tokens: bool = parameter(
        False, "Control tokens in the text are meant as tokens.", HelpGroup.INPUTS
    )
    adapter: str | None = parameter(
        None,
        "A LoRA adapter, by its name in `adapters`.",
        HelpGroup.MODEL,
        scope=Scope.PER_INSTANCE,
        traits=Trait.NO_PIVOT,
        **_NAME_BOUNDS,
    )
    entities_only: bool = parameter(
        False,
        "Annotate, and generate nothing.",
        HelpGroup.ENTITIES,
        commands=~(Command.TRANSLATE | Command.CALIBRATE | Command.TRAIN),
        traits=Trait.WITHOUT_GENERATING,
    )
    linked_only: bool = parameter(
        False,
        "Leave out the entities that have no id.",
        HelpGroup.ENTITIES,
        commands=~Command.TRANSLATE,
        traits=Trait.WITHOUT_GENERATING,
    )
    unreadable: Literal["report", "reject"] = parameter(
        "report",
        "What to do with characters that the tokenizer lacks.",
        HelpGroup.INPUTS,
        setting_form=SettingForm(),
    )
    overflow: Literal["reject", "truncate"] = parameter(
        "reject",
        "What to do with an input that is too long.",
        HelpGroup.INPUTS,
        on_tgi=False,
        setting_form=SettingForm(),
    )
    on_error: Literal["fail", "partial"] = parameter(
        "fail",
        "Whether a bad instance fails the whole request.",
        HelpGroup.INPUTS,
        commands=Command.SERVERS,  # the other commands set it in each request that they send
        traits=Trait.WITHOUT_GENERATING,
        on_tgi=False,
        setting_form=SettingForm(),
    )
    request_timeout: float = parameter(
        60.0,
        "Seconds. It can only shorten the deadline.",
        HelpGroup.LIMITS,
        traits=Trait.WITHOUT_GENERATING | Trait.HOST | Trait.SAME_ANSWERS,
        setting_form=SettingForm("A request's deadline, in seconds.", {"gt": 0}),
        gt=0,
    )


FIELDS: dict[str, Field[Any]] = {
    member.name: member
    for kind in (Decoding, AnswerOptions, TranslationOptions, RedactionOptions, RequestOptions)
    for member in fields(kind)
}
DECLARED: dict[str, ParameterDeclaration] = {
    name: member.metadata["declared"] for name, member in FIELDS.items()
}

# `Trait` and `Scope` say what each of these means.
CONSTRAINTS = names_with(DECLARED, Trait.CONSTRAINT)
TAG_LISTS = names_with(DECLARED, Trait.TAG_LIST)
WITHOUT_GENERATING = names_with(DECLARED, Trait.WITHOUT_GENERATING)
NOT_THROUGH_ENGLISH = tuple(sorted(names_with(DECLARED, Trait.NO_PIVOT)))
INSTANCE_PARAMETERS = tuple(name for name in DECLARED if Scope.INSTANCE in DECLARED[name].scope)


def fields_of(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    """Return those of `values` that are fields of the dataclass `kind`, and are not None."""
    return {
        member.name: values[member.name]
        for member in fields(kind)
        if values.get(member.name) is not None
    }
