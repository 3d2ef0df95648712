"""What a model's settings and files say about it as a translator, before it has run."""

import contextlib
import json
import re
from pathlib import Path

from seqserve.contract.generation import ModelFacts
from seqserve.port.language_pairs import ANY_SOURCE, LanguagePair, SupportedPairs
from seqserve.settings import Settings
from seqserve.text.instructions import Instruction, find_instruction
from seqserve.text.languages import languages_in, parse_tag, tag_of
from seqserve.text.model_languages import ModelLanguages

_TRANSLATING_ARCHITECTURES = ("m2m_100", "marian", "nllb-moe")
_OPUS_MT_NAME = re.compile(r"opus-mt-(?:tc-big-|tc-base-)?(\w+-\w+)(?:@.*)?$")
_MBART_NAME = re.compile(r"mbart[\w-]*-(?:one-to-many|(?P<to_english>many-to-one)|(?P<ro>en-ro))")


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
        self.stated_pairs = _configured_pairs(settings) or self._pairs_in_files(settings.source)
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
            return SupportedPairs(self.stated_pairs, is_for_group=self._reads_a_group)
        targets = [tag.code for tag in languages.tags]
        if languages.has_source_token:
            return SupportedPairs(among=frozenset(targets))
        if targets := targets or languages.fixed_languages("target"):
            return SupportedPairs([(ANY_SOURCE, target) for target in targets], is_for_group=True)
        return None if self.has_unknown_pairs else SupportedPairs()

    @property
    def _reads_a_group(self) -> bool:
        return len(self.languages.fixed_languages("source")) > 1

    def _pairs_in_files(self, name: str) -> list[LanguagePair]:
        languages, instruction = self.languages, self.prompt_instruction
        with_tokens = list(dict.fromkeys(tag.code for tag in languages.tags))
        sources = languages.fixed_languages("source")
        if not sources and instruction.source:
            sources = [instruction.source.code]
        targets = with_tokens if languages.has_leading_tokens else []
        if target := languages.fixed_language("target") or instruction.target:
            # A token for another script of the one target is a target too.
            targets = [target.code, *(code for code in targets if tag_of(code).base == target.base)]
        # These have a token for every language, and were taught only some of the pairs.
        if languages.has_source_token and (match := _MBART_NAME.search(name)):
            sources = with_tokens if match["to_english"] else ["en"]
            targets = ["en"] if match["to_english"] else ["ro"] if match["ro"] else with_tokens
        pairs = ((source, target) for source in sources for target in targets if source != target)
        return list(dict.fromkeys(pairs))


def pairs_without_loading(settings: Settings) -> SupportedPairs | None:
    """Return a model's pairs from its settings, its name or its tokenizer's config.

    Returns None if the model must be loaded to tell.
    """
    if not _may_translate(settings):
        return SupportedPairs()
    if configured := _configured_pairs(settings):
        return SupportedPairs(configured)
    pair = _pair_of(_prompt_instruction(settings))
    return SupportedPairs([pair]) if pair else _marian_pairs(settings.source)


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
        return instruction.source.code, instruction.target.code
    return None


def _configured_pairs(settings: Settings) -> list[LanguagePair]:
    pairs = (pair.partition("-") for pair in settings.language_pairs)
    return [(_language_code(source), _language_code(target)) for source, _, target in pairs]


def _language_code(code: str) -> str:
    tag = parse_tag(code)
    return tag.code if tag else code


def _marian_pairs(model: str) -> SupportedPairs | None:
    """Return the pairs of a Marian model, which is a folder or a hub id, if it has one target."""
    codes = match[1].split("-") if (match := _OPUS_MT_NAME.search(model)) else []
    with contextlib.suppress(OSError, ValueError, KeyError):  # it is not a Marian model's folder
        config = json.loads(Path(model, "tokenizer_config.json").expanduser().read_bytes())
        codes = f"{config['source_lang']}-{config['target_lang']}".split("-")
    if len(codes) != 2:
        return None
    sources, targets = map(languages_in, codes)
    # Only its vocabulary says which of a group's languages, or of Chinese's scripts, it can write.
    if not sources or len(targets) != 1 or targets == ["zh"]:
        return None
    pairs = [(source, targets[0]) for source in sources if source != targets[0]]
    return SupportedPairs(pairs, is_for_group=len(sources) > 1)
