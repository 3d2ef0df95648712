"""Decides whether an instance is a translation, between which languages, and how the model is told.

A language can come from a parameter, from detection, from an instruction in the text or in the
prompt, or from the model's files. Those that are present must agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from seqserve.contract.parameters import TranslationOptions
from seqserve.port.language_pairs import LanguagePair, SupportedPairs
from seqserve.request.errors import InvalidRequestError
from seqserve.text.instructions import Instruction, find_instruction
from seqserve.text.languages import LanguageTag, parse_language, require_language, tag_of
from seqserve.translation.languages.detection import AUTO
from seqserve.translation.languages.source import detect_source
from seqserve.translation.languages.traits import ModelTraits

MAX_PAIRS_IN_MESSAGE = 20


@dataclass(frozen=True, kw_only=True)
class Task:
    """What the model is asked to do with one instance. A language that nothing names is None."""

    translates: bool = False
    source: LanguageTag | None = None
    target: LanguageTag | None = None
    # The source and target that language tokens or the prompt must carry, in the caller's words.
    carried: tuple[str | None, str | None] = (None, None)
    typed_instruction: str = ""  # that the caller's text begins with
    added_instruction: str = ""  # that the server puts before the text
    detected_language: str | None = None
    is_source_assumed: bool = False  # detection could not tell it
    needs_pair_probe: bool = False  # only a probe can tell whether the model has this pair

    @property
    def instruction(self) -> str:
        """What goes before each sentence in the model's input."""
        return self.typed_instruction + self.added_instruction

    @property
    def source_code(self) -> str | None:
        return self.source.code if self.source else None

    @property
    def target_code(self) -> str | None:
        return self.target.code if self.target else None


def resolve_task(
    model: ModelTraits,
    options: TranslationOptions,
    text: str = "",
    *,
    known_pairs: Sequence[LanguagePair] = (),
    may_have_instruction: bool = True,
) -> Task:
    """Return the task for a text, or with no text the one that the parameters alone give.

    Detection prefers the sources of `known_pairs`. Raises RequestError if the languages disagree
    with an instruction, or with the pairs that the model is stated to have.
    """
    typed = _typed_instruction(model, text) if may_have_instruction else Instruction()
    instruction = typed if typed.translates or typed.target else model.prompt_instruction
    source, target, detected = options.source_language, options.target_language, None
    is_assumed = False
    if source and source.lower() == AUTO:
        served = [pair_source for pair_source, _ in known_pairs or model.hinted_pairs]
        if instruction.source:
            served = [instruction.source.code]
        elif not served and model.languages.has_source_token:
            served = [tag.code for tag in model.languages.tags]
        if text:
            served = sorted(set(served), key=lambda code: (code != "en", code))
            detected, is_assumed = detect_source(text[len(typed.text) :], served)
        source = detected

    translates = model.forced_translator
    if translates is None:
        translates = bool(model.is_built_to_translate or instruction.translates or target)
    adds_instruction = bool(target) and model.takes_instructions and not instruction.translates
    carried = carried_languages(
        model,
        source,
        target,
        is_instructed=adds_instruction or instruction.translates or bool(model.forced_translator),
        is_source_used=translates or options.split != "off" or bool(detected),
    )
    source_tag = _agreed_language("source_language", source, instruction.source, instruction)
    target_tag = _agreed_language("target_language", target, instruction.target, instruction)
    source_tag = source_tag or model.languages.fixed_language("source")
    target_tag = target_tag or model.languages.fixed_language("target")
    added = ""
    if adds_instruction and target_tag:
        source_tag = source_tag or tag_of(model.hinted_pairs[0][0])
        added = instruction_for(source_tag, target_tag)

    takes_any_pair = adds_instruction or typed.translates or model.prompts_for_target
    task = Task(
        translates=translates,
        source=source_tag,
        target=target_tag,
        carried=carried,
        typed_instruction=typed.text,
        added_instruction=added,
        detected_language=detected,
        is_source_assumed=is_assumed,
        needs_pair_probe=translates and takes_any_pair and not model.stated_pairs,
    )
    stated_pairs = model.stated_pairs
    if translates and stated_pairs and not any(_fits(task, pair) for pair in stated_pairs):
        raise unsupported_pair_error(task, stated_pairs)
    return task


def instruction_for(source: LanguageTag, target: LanguageTag) -> str:
    """Return the instruction that T5 was trained to translate after."""
    return f"translate {source.name} to {target.name}: "


def carried_languages(
    model: ModelTraits,
    source: str | None,
    target: str | None,
    *,
    is_instructed: bool,
    is_source_used: bool,
) -> tuple[str | None, str | None]:
    """Return the source and target that the model's language tokens or prompt must carry.

    A language that an instruction carries is left out, and so is a source that only the sentence
    splitter uses. Any other stays, so that a model with no place for it refuses it.
    """
    languages = model.languages
    if source and (is_instructed or is_source_used) and "source_language" not in languages.sides:
        # A name that is no language stays to be refused, and so does one that the files must match.
        needs_checking = not parse_language(source) or languages.fixed_language("source")
        source = source if needs_checking else None
    if is_instructed and "target_language" not in languages.sides:
        target = None
    return source, target


def unsupported_pair_error(task: Task, pairs: Sequence[LanguagePair]) -> InvalidRequestError:
    """Return the refusal of a task whose pair is not one of the model's `pairs`."""
    sides = (("from", task.source), ("to", task.target))
    direction = " ".join(f"{word} {tag.name}" for word, tag in sides if tag)
    names = ", ".join(
        f"{source}-{target} ({tag_of(source).name} to {tag_of(target).name})"
        for source, target in pairs[:MAX_PAIRS_IN_MESSAGE]
    )
    has_target = any(task.target_code == target for _, target in pairs)
    field = "source_language" if has_target else "target_language"
    return InvalidRequestError(
        f"This model cannot translate {direction}. It can do {names}.",
        [{"field": field, "pairs": [f"{source}-{target}" for source, target in pairs]}],
    )


def _typed_instruction(model: ModelTraits, text: str) -> Instruction:
    """Return the instruction that a text begins with. One with nothing after it is only text."""
    if not text or not model.reads_typed_instructions:
        return Instruction()
    instruction = find_instruction(text, model.task_prefixes)
    return instruction if text[len(instruction.text) :].strip() else Instruction()


def _agreed_language(
    field: str, parameter: str | None, instructed: LanguageTag | None, instruction: Instruction
) -> LanguageTag | None:
    """Return the language of one side. Raises RequestError if parameter and instruction differ."""
    if not parameter:
        return instructed
    if not instructed:
        return parse_language(parameter)
    tag = require_language(field, parameter)
    if tag.code == instructed.code:
        return tag
    message, pairs = f"{field} should be {instructed.name}, as the model's instruction says.", []
    if instruction.target:
        source = instruction.source.code if instruction.source else AUTO
        pairs = [f"{source}-{instruction.target.code}"]
        message += f" It does {pairs[0]}."
    raise InvalidRequestError(message, [{"field": field, "pairs": pairs}])


def _fits(task: Task, pair: LanguagePair) -> bool:
    source, target = pair
    return SupportedPairs([pair]).supports(task.source_code or source, task.target_code or target)
