"""Where the pipeline meets translation: it gives each instance of a request its `Translation`."""

import asyncio
from dataclasses import replace
from typing import Any

from seqserve.contract.parameters import RequestOptions, TranslationOptions, fields_of
from seqserve.port.handler import Handler
from seqserve.request.errors import invalid
from seqserve.request.schema import FIELD_NAMES, Request
from seqserve.text.languages import LanguageTag
from seqserve.text.prompt import Fields
from seqserve.translation.glossary.loading import missing_column_error
from seqserve.translation.glossary.terms import Terms
from seqserve.translation.languages.task import Task, resolve_task
from seqserve.translation.merge import MergedSummary
from seqserve.translation.message.handler import MessageTranslation
from seqserve.translation.options import TranslationPlan, resolve_options
from seqserve.translation.segment.patterns import find_matches
from seqserve.translation.translate import Translation
from seqserve.translation.translator import Translator
from seqserve.workers.helpers import Helper


class TranslationWrapper:
    """What the translations of one request have in common."""

    def __init__(
        self,
        translator: Translator,
        request: Request,
        options: TranslationOptions,
        request_options: RequestOptions,
        pattern_helper: Helper,
        *,
        needs_whole_answers: bool,
        can_align: bool,
    ) -> None:
        """Check the options against the model. Raises RequestError.

        `needs_whole_answers` says that each answer must be one output of the model's, as under a
        constraint. `can_align` is false for a model that does not read a text as it was sent.
        """
        self._translator, self._request = translator, request
        self._options, self._request_options = options, request_options
        self._needs_whole_answers, self._can_align = needs_whole_answers, can_align
        self._glossary = translator.glossaries.resolve(options.glossary)
        self._is_glossary_required = "glossary" in request.parameters
        self._patterns = options.protect_patterns or ()
        self._pattern_helper = pattern_helper
        self._check_languages(options)

    @property
    def has_glossary(self) -> bool:
        return self._glossary is not None

    async def check(self) -> None:
        """Raise RequestError if one of the caller's patterns does not compile."""
        if self._patterns:
            await find_matches(self._pattern_helper, self._patterns, [])

    def handler_for(self, fields: Fields, parameters: dict[str, Any], has_target: bool) -> Handler:
        """Return the handler of an instance, given its own parameters. Raises RequestError."""
        options = self._options
        if own_options := fields_of(TranslationOptions, parameters):
            options = replace(options, **own_options)
        if self._request_options.entities_only:
            self._check_languages(options)
            return Handler(fields)
        texts = [fields[name] for name in FIELD_NAMES if fields.get(name)]
        task = resolve_task(
            self._translator.traits,
            options,
            texts[0],
            known_pairs=self._translator.known_pairs,
            may_have_instruction=not self._request.is_text_only,
        )
        if self._request.detection:
            is_assumed = self._request.detection == "assumed"
            task = replace(task, detected_language=task.source_code, is_source_assumed=is_assumed)
        needs_whole_answer = self._needs_whole_answers or has_target or len(texts) > 1
        can_be_assembled = task.translates and not needs_whole_answer
        if options.alignment and not self._can_align:
            raise invalid("alignment", "cannot apply, since a genienlp model rewrites its input")
        resolved = resolve_options(
            options,
            self._request.parameters.keys(),
            translates=task.translates,
            can_be_assembled=can_be_assembled,
            has_glossary=self.has_glossary,
            has_target=has_target,
            has_special_tokens=self._request_options.special_tokens,
        )
        if resolved.split == "off":
            task = self._task_without_splitting(task, options)
        plan = TranslationPlan(
            task=task,
            options=resolved,
            is_split_by_default=options.split == "auto",
            adapter=parameters.get("adapter", self._request_options.adapter),
            glossary=self._glossary if can_be_assembled else None,
            is_glossary_required=self._is_glossary_required,
            patterns=self._patterns,
            scores_a_target=has_target,
        )
        handler: type[Translation] = Translation
        if resolved.text_format == "message":
            handler = MessageTranslation
        elif resolved.split == "merge":
            handler = MergedSummary
        return handler(fields, plan, self._translator, self._pattern_helper)

    async def mask_terms(self, source: LanguageTag | None, target: LanguageTag | None) -> None:
        """Use the glossary's terms for this pair, and hide them from the model by placeholders.

        This is for the first half of a pivot, where the model writes another language than theirs.
        """
        if self._glossary is None:
            return
        terms = await asyncio.to_thread(self._glossary.between, source, target)
        if terms is None and self._is_glossary_required:
            raise missing_column_error()
        self._glossary = await asyncio.to_thread((terms or Terms({})).masked)

    def _check_languages(self, options: TranslationOptions) -> None:
        """Raise RequestError if the model cannot take the languages that the options name."""
        traits = self._translator.traits
        traits.languages.frame(*resolve_task(traits, options).carried)

    def _task_without_splitting(self, task: Task, options: TranslationOptions) -> Task:
        if not task.translates and not task.detected_language:
            # Not even the splitter reads the source language, so the model must, or it is refused.
            self._translator.traits.languages.frame(options.source_language, None)
        if options.protect is False:  # the caller wants the model as it is, whatever the pair
            return replace(task, needs_pair_probe=False)
        return task
