"""A genienlp model's text rules, for one task."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from seqserve.contract.mention import Mention
from seqserve.formats.genie_folder import GenieFolder
from seqserve.genie import tasks
from seqserve.genie.banned import Banned
from seqserve.genie.entity_text import EntityText, joined
from seqserve.genie.special_tokens import SpecialTokens
from seqserve.genie.types import TypeNames
from seqserve.request.errors import invalid
from seqserve.settings import Settings
from seqserve.text.input_parts import ADDED, InputPart
from seqserve.text.prompt import Fields
from seqserve.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_FIRST_T5S = ("t5-small", "t5-base", "t5-large", "t5-3b", "t5-11b")


@dataclass(frozen=True)
class GenieRules:
    folder: GenieFolder
    special_tokens: SpecialTokens
    entity_text: EntityText | None
    task: tasks.Task = tasks.GENERIC
    prefix: str = ""
    rewrites_answers = True

    @property
    def writes_entities(self) -> bool:
        return self.entity_text is not None

    def utterance(self, fields: Fields) -> str | None:
        name = "text" if "text" in fields else self.task.utterance
        return name if name and fields.get(name, "").strip() else None

    def segments(self, fields: Fields, mentions: list[Mention]) -> list[InputPart]:
        context, question = (self._field(n, fields, mentions) for n in ("context", "question"))
        is_spaced = self.folder.get("no_separator", self.folder.is_july)
        separator = InputPart(ADDED, " " if is_spaced else " </s> ", trusted=True, joins=True)
        is_joined = question and (context or self.folder.is_july)
        segments = [InputPart(ADDED, self.prefix, trusted=True), *context]
        return self.special_tokens.spell(segments + ([separator] if is_joined else []) + question)

    def answer(self, decoded: str) -> str:
        return tasks.answer(self.task, self.special_tokens.restore(decoded), self._detokenize)

    @property
    def _detokenize(self) -> bool:
        return bool(self.folder.get("almond_detokenize_sentence"))

    def _field(self, name: str, fields: Fields, mentions: list[Mention]) -> list[InputPart]:
        # A plain `text` stands for the task's utterance.
        part = "text" if "text" in fields and name == (self.task.utterance or "context") else name
        text = fields.get(part, "")
        if (override := self.folder.get(f"override_{name}")) is not None:
            part, text, mentions = ADDED, override, []
        tokens = tasks.tokens(self.task, name, text, self.folder.get("lower"), self._detokenize)
        if not joined(tokens):
            return []
        if self.entity_text and name == self.task.utterance:
            return self.entity_text.write(part, text, tokens, mentions)
        return [InputPart(part, joined(tokens))]


class Genie:
    """What is read once from a model's folder, and gives the rules for each request."""

    def __init__(
        self, folder: GenieFolder, settings: Settings, base: dict[str, Any], tokenizer: Tokenizer
    ) -> None:
        entity_text = None
        if folder.entity_style != "off":
            types = TypeNames(folder, settings.database_dir, settings.type_mapping)
            entity_text = EntityText(folder, types, Banned(settings.banned_phrases))
        special_tokens = SpecialTokens(folder, base["model_type"] in ("t5", "mt5"))
        self._rules = GenieRules(folder, special_tokens, entity_text)
        self._folder, self._base, self._tokenizer = folder, base, tokenizer
        warn_of_calibrators([file.stem for file in sorted(folder.path.glob("*.calib"))])

    @property
    def reads_locale(self) -> bool:
        is_t5 = self._folder.get("pretrained_model") in _FIRST_T5S
        return is_t5 or self._base["model_type"] == "marian"

    def rules(self, task: str, locale: str | None) -> GenieRules:
        language = (locale or self._folder.get("eval_tgt_languages", "en")).partition("-")[0]
        return replace(self._rules, task=tasks.find_task(task), prefix=self._prefix(language))

    def _prefix(self, language: str) -> str:
        if self._base["model_type"] == "marian":  # only a model with several targets has the token
            ids = self._tokenizer.encode(f">>{language}<<").ids
            return f">>{language}<< " if len(ids) == 1 and ids != [self._tokenizer.unknown] else ""
        if self._folder.get("pretrained_model") not in _FIRST_T5S:
            return ""
        name = "summarization" if language == "en" else f"translation_en_to_{language}"
        if name not in (self._base["task_specific_params"] or {}):
            raise invalid("options.tgt_locale", "is not a language that this T5 knows")
        return str(self._base["task_specific_params"][name]["prefix"])


def warn_of_calibrators(scores: list[str]) -> None:
    if scores:
        log.warning(
            "genienlp's calibrators are skipped, because their files hold code: %s. "
            "To get is_correct, run `seqserve calibrate`, and set calibration to its file.",
            ", ".join(scores),
        )
