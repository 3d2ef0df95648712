"""Which language pairs a model has, and the way from one language to another among several."""

import contextlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.planning.translator import Pair, parse_pair
from seqserve.settings import Settings
from seqserve.text.instructions import find_instruction
from seqserve.text.languages import is_group, parse_tag

ANY = "*"  # a source language, for a model that detects it
PIVOT = "en"
_OPUS_MT = re.compile(r"opus-mt-(?:tc-big-|tc-base-)?([a-z]{2,3}-[a-z]{2,3})(?:@.*)?$")


@dataclass(frozen=True)
class Ability:
    pairs: Collection[Pair] = ()
    among: Collection[str] = ()  # it translates between any two of these
    is_stated: bool = True  # by its settings or files. Else a few tried sentences suggest it

    @classmethod
    def of(cls, model: LoadedModel) -> Self | None:
        """None if only a survey could tell."""
        settings, translator = model.settings, model.planner.translator
        languages = model.planner.languages
        if not _may_translate(settings):
            return cls()
        if translator.stated:
            return cls(translator.stated)
        tags = [tag.language for tag in languages.tags]
        if languages.is_framed:
            return cls(among=frozenset(tags))
        if targets := tags or [tag.language for tag in [languages.only("target")] if tag]:
            return cls([(ANY, target) for target in targets])
        return cls(translator.pairs, is_stated=False) if translator.is_surveyed else None

    @classmethod
    def without_loading(cls, settings: Settings) -> Self | None:
        """None if only a load could tell."""
        if not _may_translate(settings):
            return cls()
        prompted = find_instruction(settings.prompt.partition("{text}")[0])
        if settings.language_pairs:
            return cls([parse_pair(one) for one in settings.language_pairs])
        if prompted.source and prompted.target:
            return cls([(prompted.source.language, prompted.target.language)])
        source = settings.generator or settings.model
        named = match[1] if (match := _OPUS_MT.search(source)) else ""
        with contextlib.suppress(OSError, ValueError, KeyError):  # then it is no Marian's folder
            saved = json.loads(Path(source, "tokenizer_config.json").expanduser().read_bytes())
            named = f"{saved['source_lang']}-{saved['target_lang']}"
        tags = [parse_tag(code) for code in named.split("-")]
        is_pair = len(tags) == 2 and all(tag and not is_group(tag) for tag in tags)
        return cls([parse_pair(named)]) if is_pair else None

    @property
    def sources(self) -> set[str]:
        return {*self.among, *(source for source, _ in self.pairs)} - {ANY}

    @property
    def targets(self) -> set[str]:
        return {*self.among, *(target for _, target in self.pairs)}

    def has(self, source: str, target: str) -> bool:
        def is_same(one: str, other: str) -> bool:
            return one == other or {one, other} == {"nb", "no"}

        return (source in self.among and target in self.among) or any(
            (own == ANY or is_same(own, source)) and is_same(other, target)
            for own, other in self.pairs
        )


def find_route(abilities: Mapping[str, Ability], source: str, target: str) -> list[str]:
    """The name of one model, or of two that meet in English, or none. The first listed wins."""
    for takes_tried in (False, True):
        usable = {name: own for name, own in abilities.items() if own.is_stated or takes_tried}
        for legs in ([(source, target)], [(source, PIVOT), (PIVOT, target)]):
            found = [next((n for n in usable if usable[n].has(*leg)), "") for leg in legs]
            if all(found):
                return found
    return []


def _may_translate(settings: Settings) -> bool:
    if not settings.generates or settings.genie or settings.translator == "false":
        return False
    before = settings.prompt.partition("{text}")[0]
    is_open = not before.strip() or "{target_language}" in settings.prompt
    is_said = settings.translator == "true" or bool(settings.language_pairs)
    return is_open or is_said or find_instruction(before).translates
