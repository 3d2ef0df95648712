"""The text rules of a genienlp model.

An input is a task prefix for some models, then the context, a separator and the question. Each
field is rewritten by its task (`tasks.py`), the utterance gets entity markup (`entity_text.py`),
and ThingTalk's tokens are spelt as words (`special_tokens.py`). An answer goes the other way.
"""

import logging
from dataclasses import dataclass, replace
from typing import Any

from seqserve.contract.mention import Mention
from seqserve.formats.genie_folder import GenieFolder
from seqserve.genie import tasks
from seqserve.genie.banned import BannedAliases
from seqserve.genie.entity_text import EntityText
from seqserve.genie.special_tokens import SpecialTokens
from seqserve.genie.types import TypeNames
from seqserve.request.errors import invalid
from seqserve.settings import Settings
from seqserve.text.input_parts import ADDED, InputPart
from seqserve.text.prompt import Fields
from seqserve.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

# The original T5s, whose inputs genienlp starts with a task prefix.
_PREFIXED_T5S = ("t5-small", "t5-base", "t5-large", "t5-3b", "t5-11b")


@dataclass(frozen=True)
class GenieRules:
    """The `TextRules` of a genienlp model, for one task and one target language."""

    folder: GenieFolder
    special_tokens: SpecialTokens
    entity_text: EntityText | None
    task: tasks.GenieTask = tasks.GENERIC
    prefix: str = ""
    rewrites_answers = True

    @property
    def writes_entities(self) -> bool:
        return self.entity_text is not None

    def utterance(self, fields: Fields) -> str | None:
        """Return the name of the field that the annotator reads, unless that field is blank."""
        name = "text" if "text" in fields else self.task.utterance
        return name if name and fields.get(name, "").strip() else None

    def input_parts(self, fields: Fields, mentions: list[Mention]) -> list[InputPart]:
        """Return the parts of the input: the prefix, the context, a separator and the question."""
        context = self._field_parts("context", fields, mentions)
        question = self._field_parts("question", fields, mentions)
        parts = [InputPart(ADDED, self.prefix, trusted=True), *context]
        # In July 2021, genienlp wrote the separator even after an empty context.
        if question and (context or self.folder.is_july_2021):
            separator = (
                " " if self.folder.get("no_separator", self.folder.is_july_2021) else " </s> "
            )
            parts.append(InputPart(ADDED, separator, trusted=True, is_separator=True))
        return self.special_tokens.spell_out(parts + question)

    def answer(self, decoded: str) -> str:
        """Return the model's output with ThingTalk's tokens and the placeholders restored."""
        return tasks.postprocess(self.task, self.special_tokens.restore(decoded), self._detokenizes)

    @property
    def _detokenizes(self) -> bool:
        return bool(self.folder.get("almond_detokenize_sentence"))

    def _field_parts(self, name: str, fields: Fields, mentions: list[Mention]) -> list[InputPart]:
        """Return the parts for "context" or "question", or none if it is empty."""
        label = name
        if "text" in fields and name == (self.task.utterance or "context"):
            label = "text"  # a plain `text` stands for the task's utterance
        text = fields.get(label, "")
        override = self.folder.get(f"override_{name}")  # the model was trained on a fixed text
        if override is not None:
            label, text, mentions = ADDED, override, []

        words = tasks.preprocess(
            self.task, name, text, lower=self.folder.get("lower"), detokenize=self._detokenizes
        )
        rewritten = tasks.join_words(words)
        if not rewritten:
            return []
        if self.entity_text and name == self.task.utterance:
            return self.entity_text.write(label, text, words, mentions)
        return [InputPart(label, rewritten)]


class GenieModel:
    """Reads a genienlp model's tables once, and then gives the text rules for each request."""

    def __init__(
        self,
        folder: GenieFolder,
        settings: Settings,
        base_config: dict[str, Any],
        tokenizer: Tokenizer,
    ) -> None:
        """`base_config` is from the config of the transformers model that was fine-tuned."""
        self._folder = folder
        self._base_config = base_config
        self._tokenizer = tokenizer
        self._is_marian: bool = base_config["model_type"] == "marian"
        self._is_prefixed_t5 = folder.get("pretrained_model") in _PREFIXED_T5S

        entity_text = None
        if folder.entity_style != "off":
            types = TypeNames(folder, settings.database_dir, settings.type_mapping)
            entity_text = EntityText(folder, types, BannedAliases(settings.banned_phrases))
        special_tokens = SpecialTokens(folder, is_t5=base_config["model_type"] in ("t5", "mt5"))
        self._rules = GenieRules(folder, special_tokens, entity_text)
        warn_of_calibrators([file.stem for file in sorted(folder.path.glob("*.calib"))])

    @property
    def reads_locale(self) -> bool:
        """Whether the option `tgt_locale` can change the model's input."""
        return self._is_prefixed_t5 or self._is_marian

    def rules(self, task: str, locale: str | None) -> GenieRules:
        """Return the rules for a task. Raises InvalidRequestError for a locale that a T5 lacks."""
        locale = locale or self._folder.get("eval_tgt_languages", "en")
        language = locale.partition("-")[0]
        return replace(self._rules, task=tasks.find_task(task), prefix=self._prefix(language))

    def _prefix(self, language: str) -> str:
        if self._is_marian:
            return self._marian_prefix(language)
        if self._is_prefixed_t5:
            return self._t5_prefix(language)
        return ""

    def _marian_prefix(self, language: str) -> str:
        """Return the language's token, which only a model with several targets has."""
        token = f">>{language}<<"
        ids = self._tokenizer.encode(token).ids
        is_in_vocabulary = len(ids) == 1 and ids[0] != self._tokenizer.unknown_id
        return f"{token} " if is_in_vocabulary else ""

    def _t5_prefix(self, language: str) -> str:
        t5_task = "summarization" if language == "en" else f"translation_en_to_{language}"
        t5_tasks = self._base_config["task_specific_params"] or {}
        if t5_task not in t5_tasks:
            raise invalid("options.tgt_locale", "is not a language that this T5 knows")
        return str(t5_tasks[t5_task]["prefix"])


def warn_of_calibrators(names: list[str]) -> None:
    """Log that these calibrators of genienlp's, if there are any, will not be loaded."""
    if names:
        log.warning(
            "genienlp's calibrators are skipped, because their files hold code: %s. "
            "To get is_correct, run `seqserve calibrate`, and set calibration to its file.",
            ", ".join(names),
        )
