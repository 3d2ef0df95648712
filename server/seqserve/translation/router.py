"""Translates by language pair: on the model that has the pair, or on two that meet in English.

The translation APIs, `seqserve translate` and the runner name languages, and never a model.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from seqserve.concurrency import gather_or_cancel
from seqserve.port.language_pairs import ANY_SOURCE, SupportedPairs
from seqserve.request.context import current_stats
from seqserve.request.errors import InvalidRequestError
from seqserve.request.replies import Prediction, Usage
from seqserve.request.schema import Request, check_count
from seqserve.text.languages import require_language, tag_of
from seqserve.translation.glossary.terms import Glossary, Terms
from seqserve.translation.host import ModelHost
from seqserve.translation.languages.detection import is_auto
from seqserve.translation.languages.source import SourceLanguage, assumed_warning, detect_source
from seqserve.translation.pivot import PIVOT, translate_through_english

_REDACTING = ("redact", "redact_patterns", "on_error")

PairsByModel = Mapping[str, SupportedPairs]


class Router:
    """Sends texts to whichever of a service's models can translate them."""

    def __init__(self, host: ModelHost) -> None:
        self.host = host
        # The last result of `pairs`, and what it was worked out from.
        self._targets_by_source: dict[str, list[str]] = {}
        self._listed_from: PairsByModel = {}

    async def translate(
        self,
        texts: list[str],
        source: str | None,
        target: str,
        terms: Glossary | Terms | None = None,
        **parameters: Any,
    ) -> list[Prediction]:
        """Return a prediction for each text. Raises RequestError.

        If `source` is None or auto, each text's language is detected. `terms` take the place of the
        parameter `glossary`.
        """
        self.host.check_ready()
        check_count(len(texts), self.host.settings.max_queue)
        target_code = require_language("target_language", target).code
        parameters = parameters | {"target_language": target, "on_error": "fail"}
        if terms:
            parameters["glossary"] = terms
        if source and not is_auto(source):
            source_code = require_language("source_language", source).code
            return await self._translate(
                texts, source_code, target_code, parameters | {"source_language": source}
            )

        likely = await self.likely_sources(target_code)
        indices_by_language: dict[SourceLanguage, list[int]] = {}
        for index, text in enumerate(texts):
            indices_by_language.setdefault(detect_source(text, likely), []).append(index)
        predictions: dict[int, Prediction] = {}

        async def translate_from(language: SourceLanguage) -> None:
            indices = indices_by_language[language]
            group = [texts[index] for index in indices]
            group_parameters = parameters | {"source_language": language.code}
            answers = await self._translate(
                group, language.code, target_code, group_parameters, language
            )
            for index, prediction in zip(indices, answers, strict=True):
                predictions[index] = prediction | {"detected_language": language.code}

        await gather_or_cancel(map(translate_from, indices_by_language))
        return [predictions[index] for index in range(len(texts))]

    async def route(self, source: str, target: str) -> list[str]:
        """Return the names of the one or two models for a pair. Raises RequestError if none."""
        known_pairs = self.host.known_pairs()
        route = find_route(known_pairs, source, target)
        if not route or not all(known_pairs[name].is_stated for name in route):
            route = find_route(await self.host.probe_pairs(), source, target)
        if route:
            return route
        pairs = await self.pairs()
        source_name, target_name = tag_of(source).name, tag_of(target).name
        if source in pairs:
            field, hint = (
                "target_language",
                f"It can translate {source_name} to {', '.join(pairs[source])}.",
            )
        else:
            field, hint = "source_language", f"Its sources are {', '.join(pairs)}."
        raise InvalidRequestError(
            f"No model here translates from {source_name} to {target_name}. {hint}",
            [{"field": field}],
        )

    async def check(self, source: str | None, target: str) -> None:
        """Raise RequestError unless this pair is served. With no `source`, any source will do."""
        target_code = require_language("target_language", target).code
        if source or not await self.likely_sources(target_code):
            await self.route(require_language("source_language", source or PIVOT).code, target_code)

    def check_takes_files(self, parameters: dict[str, Any]) -> None:
        """Raise RequestError if texts are redacted, since a file has more than its texts."""
        if self.host.redacts(parameters):
            raise InvalidRequestError(
                "A file cannot be redacted: it would be stored as it is, and its comments, keys "
                "and properties are not scanned. Send its texts."
            )

    async def pairs(self, may_load: bool = True) -> dict[str, list[str]]:
        """Return the targets of each source language. Raises RequestError if there are none.

        Unless `may_load`, a model is left out until its pairs are known.
        """
        self.host.check_ready()
        pairs_by_model = await self.host.probe_pairs() if may_load else self.host.known_pairs()
        if pairs_by_model != self._listed_from:
            self._targets_by_source = await asyncio.to_thread(_targets_by_source, pairs_by_model)
            self._listed_from = pairs_by_model
        if may_load and not self._targets_by_source:
            raise InvalidRequestError(
                "This server has no translator. Its operator can serve one, or set language_pairs."
            )
        return self._targets_by_source

    async def likely_sources(self, target: str) -> list[str]:
        """Return the languages that can be translated to `target`, with English first.

        Models are only loaded and probed for this if none whose pairs are known has the target.
        """
        sources = _sources_for(self.host.known_pairs(), target)
        if not sources:
            sources = _sources_for(await self.host.probe_pairs(), target)
        return sorted(sources, key=lambda language: (language != PIVOT, language))

    async def _translate(
        self,
        texts: list[str],
        source: str,
        target: str,
        parameters: dict[str, Any],
        detected: SourceLanguage | None = None,
    ) -> list[Prediction]:
        """Translate texts of one language, in as few requests as the model allows."""
        predictions = [_unchanged(text) for text in texts]
        not_blank = [index for index, text in enumerate(texts) if text.strip()]
        if source == target and detected and detected.is_assumed:
            current_stats().warnings["language_assumed"] = None
            for unchanged in predictions:
                unchanged["warnings"] = [assumed_warning(source)]
        if source == target and not_blank and self.host.redacts(parameters):
            await self._redact_unchanged([predictions[index] for index in not_blank], parameters)
        if source == target or not not_blank:
            return predictions
        route = await self.route(source, target)
        template = Request([], parameters, model=route[0], is_text_only=True)
        if detected:
            template = replace(template, detection="assumed" if detected.is_assumed else "sure")
        batch_size = self.host.max_instances(route[0])
        for start in range(0, len(not_blank), batch_size):
            indices = not_blank[start : start + batch_size]
            request = replace(template, instances=[texts[index] for index in indices])
            if len(route) == 1:
                reply = await self.host.answer(request)
            else:
                reply = await translate_through_english(self.host, request, route[1])
            for index, prediction in zip(indices, reply["predictions"], strict=True):
                predictions[index] = cast(Prediction, prediction)
        return predictions

    async def _redact_unchanged(
        self, predictions: list[Prediction], parameters: dict[str, Any]
    ) -> None:
        """Redact texts that need no translation, since they go back as answers."""
        options = {name: parameters[name] for name in _REDACTING if name in parameters}
        restores = parameters.get("restore", self.host.settings.parameter_defaults.get("restore"))
        for prediction in predictions:
            request = Request([prediction["answer"]], options | {"entities_only": True})
            (scanned,) = cast(list[Prediction], (await self.host.answer(request))["predictions"])
            if redacted := scanned.get("redacted"):
                prediction["redacted"] = redacted
                prediction["answer"] = prediction["answer"] if restores else redacted


def find_route(pairs_by_model: PairsByModel, source: str, target: str) -> list[str]:
    """Return the name of one model, or of two that meet in English, or an empty list.

    Models whose pairs are stated come before those that were only probed, and then a direct model
    before a pivot. Among equals, one that reads a whole group of languages comes last, and
    otherwise the first that is listed wins.
    """
    stated = {name: pairs for name, pairs in pairs_by_model.items() if pairs.is_stated}
    for candidates in (stated, pairs_by_model):
        if direct := _first_model(candidates, source, target):
            return [direct]
        first, second = (
            _first_model(candidates, source, PIVOT),
            _first_model(candidates, PIVOT, target),
        )
        if first and second:
            return [first, second]
    return []


def _first_model(pairs_by_model: PairsByModel, source: str, target: str) -> str | None:
    names = (name for name, pairs in pairs_by_model.items() if pairs.supports(source, target))
    return min(names, key=lambda name: pairs_by_model[name].is_for_group, default=None)


def _sources_for(pairs_by_model: PairsByModel, target: str) -> set[str]:
    sources = {source for pairs in pairs_by_model.values() for source in pairs.sources}
    return {source for source in sources if find_route(pairs_by_model, source, target)}


def _targets_by_source(pairs_by_model: PairsByModel) -> dict[str, list[str]]:
    models = pairs_by_model.values()
    all_targets = sorted({target for model in models for target in model.targets})
    sources = {source for model in models for source in model.sources}
    if any(source == ANY_SOURCE for model in models for source, _ in model.pairs):
        sources |= {PIVOT, *all_targets}
    targets_by_source = {}
    for source in sorted(sources):
        targets = [
            target
            for target in all_targets
            if target != source and find_route(pairs_by_model, source, target)
        ]
        if targets:
            targets_by_source[source] = targets
    return targets_by_source


def _unchanged(text: str) -> Prediction:
    """Return the prediction for a text that is blank, or already in the target language."""
    usage = Usage(input_tokens=0, output_tokens=0)
    return Prediction(
        answer=text, finish_reason="stop", logprob=0.0, score={}, entities=[], usage=usage
    )
