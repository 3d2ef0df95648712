"""What a model's settings and files say about it as a translator, before it has run."""

import contextlib
import json
import re
from pathlib import Path

from seqserve.contract.generation import ModelFacts
from seqserve.port.language_pairs import ANY_SOURCE, LanguagePair, SupportedPairs
from seqserve.settings import Settings
from seqserve.text.instructions import Instruction, find_instruction
from seqserve.text.languages import ModelLanguages, is_group, parse_tag

_TRANSLATING_ARCHITECTURES = ("m2m_100", "marian", "nllb-moe")
_OPUS_MT_NAME = re.compile(r"opus-mt-(?:tc-big-|tc-base-)?([a-z]{2,3}-[a-z]{2,3})(?:@.*)?$")


class ModelTraits:
    """How one model is told to translate: by its design, its language tokens or an instruction."""

    def __init__(self, settings: Settings, facts: ModelFacts, languages: ModelLanguages) -> None:
        self.languages = languages
        # The `translator` setting, which overrides every other sign. None is auto.
        self.forced_translator = (
            None if settings.translator == "auto" else settings.translator == "true"
        )
        if settings.genie:
            self.forced_translator = False
        self.is_built_to_translate = (
            facts.architecture.get("model_type") in _TRANSLATING_ARCHITECTURES
            or languages.has_leading_tokens
        )
        self.prompt_instruction = _prompt_instruction(settings)
        # The input begins with the caller's text, so an instruction there reaches the model as one.
        self.reads_typed_instructions = (
            settings.prompt.lstrip().startswith("{text}") and not settings.genie
        )
        tasks = (facts.architecture.get("task_specific_params") or {}).values()
        self.task_prefixes = [
            task["prefix"] for task in tasks if isinstance(task, dict) and task.get("prefix")
        ]
        # A fine-tuned model's config still has its base's prefixes, so these are only hints.
        self.hinted_pairs = [
            pair for prefix in self.task_prefixes if (pair := _pair_of(find_instruction(prefix)))
        ]
        self.stated_pairs = _configured_pairs(settings) or self._pairs_in_files()
        # Even a request that names no language, and has no instruction, may be a translation.
        self.always_needs_languages = (
            self.forced_translator
            or self.prompt_instruction.translates
            or self.is_built_to_translate
            or languages.has_effect
        )
        self._may_translate = _may_translate(settings)

    @property
    def likely_pairs(self) -> list[LanguagePair]:
        """The pairs that it probably has, by its settings and files alone."""
        return self.stated_pairs or self.hinted_pairs

    @property
    def prompts_for_target(self) -> bool:
        """True if its prompt has a place for the target language."""
        return self.languages.prompts_for("target_language")

    @property
    def takes_instructions(self) -> bool:
        """True if a `target_language` becomes an instruction of the kind that it was trained on."""
        is_hinted = self.reads_typed_instructions and bool(self.hinted_pairs)
        return is_hinted and not self.languages.has_effect

    @property
    def is_dedicated(self) -> bool:
        """True if it is there to translate, and is not merely able to."""
        if self.forced_translator is not None:
            return self.forced_translator
        is_said_to = bool(self.stated_pairs) or self.prompt_instruction.translates
        takes_a_target = self.prompts_for_target or self.languages.has_source_token
        return is_said_to or self.is_built_to_translate or takes_a_target

    @property
    def has_unknown_pairs(self) -> bool:
        """True if it takes any `target_language`, and only a probe can tell which ones work."""
        takes_any_target = self.prompts_for_target or self.takes_instructions
        return takes_any_target and not self.stated_pairs and self.forced_translator is not False

    def supported_pairs(self) -> SupportedPairs | None:
        """Return its pairs, or None if only a probe can tell them."""
        languages = self.languages
        if not self._may_translate:
            return SupportedPairs()
        if self.stated_pairs:
            return SupportedPairs(self.stated_pairs)
        targets = [tag.language for tag in languages.tags]
        if languages.has_source_token:
            return SupportedPairs(among=frozenset(targets))
        if not targets and (only_target := languages.fixed_language("target")):
            targets = [only_target.language]
        if targets:
            return SupportedPairs([(ANY_SOURCE, target) for target in targets])
        return None if self.has_unknown_pairs else SupportedPairs()

    def _pairs_in_files(self) -> list[LanguagePair]:
        source = self.languages.fixed_language("source") or self.prompt_instruction.source
        target = self.languages.fixed_language("target") or self.prompt_instruction.target
        if source and target:
            return [(source.language, target.language)]
        if source and self.languages.has_leading_tokens:
            targets = dict.fromkeys(tag.language for tag in self.languages.tags)
            return [(source.language, language) for language in targets]
        return []


def pairs_without_loading(settings: Settings) -> SupportedPairs | None:
    """Return a model's pairs from its settings, its name or its tokenizer's config.

    Returns None if the model must be loaded to tell.
    """
    if not _may_translate(settings):
        return SupportedPairs()
    if configured := _configured_pairs(settings):
        return SupportedPairs(configured)
    pair = _pair_of(_prompt_instruction(settings)) or _marian_pair(settings.source)
    return SupportedPairs([pair]) if pair else None


def _may_translate(settings: Settings) -> bool:
    if not settings.generates or settings.genie or settings.translator == "false":
        return False
    if settings.translator == "true" or settings.language_pairs:
        return True
    has_no_task = not settings.prompt.partition("{text}")[0].strip()
    prompts_for_target = "{target_language}" in settings.prompt
    return has_no_task or prompts_for_target or _prompt_instruction(settings).translates


def _prompt_instruction(settings: Settings) -> Instruction:
    return find_instruction(settings.prompt.partition("{text}")[0])


def _pair_of(instruction: Instruction) -> LanguagePair | None:
    if instruction.source and instruction.target:
        return instruction.source.language, instruction.target.language
    return None


def _configured_pairs(settings: Settings) -> list[LanguagePair]:
    pairs = (pair.partition("-") for pair in settings.language_pairs)
    return [(_language_code(source), _language_code(target)) for source, _, target in pairs]


def _language_code(code: str) -> str:
    tag = parse_tag(code)
    return tag.language if tag else code


def _marian_pair(model: str) -> LanguagePair | None:
    """Return the one pair of a Marian model, which is a folder or a hub id. A group is no pair."""
    codes = match[1].split("-") if (match := _OPUS_MT_NAME.search(model)) else []
    with contextlib.suppress(OSError, ValueError, KeyError):  # it is not a Marian model's folder
        config = json.loads(Path(model, "tokenizer_config.json").expanduser().read_bytes())
        codes = f"{config['source_lang']}-{config['target_lang']}".split("-")
    if len(codes) != 2:
        return None
    source, target = map(parse_tag, codes)
    if source and target and not is_group(source) and not is_group(target):
        return source.language, target.language
    return None
