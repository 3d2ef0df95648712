"""Links a text to a catalog: by longest match alone, or guided by a tagger's spans."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from seqserve.catalog.entity import Catalog, Entity
from seqserve.catalog.sources import open_catalog
from seqserve.catalog.words import STOP_WORDS, Word, words
from seqserve.contract.mention import Mention
from seqserve.stages.annotate import ranking
from seqserve.stages.annotate.engine import Annotator
from seqserve.stages.annotate.matches import Match, find_matches, is_capitalised, without_overlaps
from seqserve.stages.annotate.stage import AnnotateStage

Found = Match[tuple[Entity, float]]

ENCYCLOPEDIA_SIZE = 10_000
_ALNUM = re.compile(r"[^\W_]")


class Tagger(Annotator, Protocol):
    def is_common_word(self, word: str) -> bool: ...


class Linker:
    def __init__(self, catalog: Catalog, tagger: Tagger | None = None) -> None:
        self._catalog = catalog
        self._tagger = tagger
        self._names_only = _is_encyclopedia(catalog)

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        tagged = self._tagger.annotate(texts) if self._tagger else [[] for _ in texts]
        return [self._link(text, spans) for text, spans in zip(texts, tagged, strict=True)]

    def _link(self, text: str, tagged: Sequence[Mention]) -> list[Mention]:
        all_words = words(text)
        tag_at = {i: span for span in tagged for i in range(span.start, span.end)}
        matches = list(find_matches(all_words, self._candidates, self._catalog.has_prefix))
        if self._tagger:
            matches = [m for m in matches if _is_name(text, m, tag_at, self._tagger)]
            matches.sort(key=lambda match: (_overreaches(text, match, tag_at), -len(match.words)))
            matches += [self._near_match(all_words, tag) for tag in tagged]
        else:
            matches = [m for m in matches if m.has_content or _is_as_in_catalog(text, m)]
            matches.sort(key=lambda match: -len(match.words))
        linked = []
        for match in without_overlaps((match for match in matches if match.candidates), _span):
            label = tag.types[0] if (tag := tag_at.get(match.end - 1)) else None
            near = ranking.context(all_words, match.start, match.end)
            written = text[match.start : match.end]
            entity, share = ranking.choose(match.candidates, written, near, label)
            mention = Mention(match.start, match.end, entity.id, entity.title, entity.types, share)
            linked.append(_with_punctuation(text, mention, entity))
        return without_overlaps([*linked, *tagged], _span)

    def _candidates(self, key: str) -> list[tuple[Entity, float]]:
        found = self._catalog.candidates(key)
        return [pair for pair in found if _is_proper(pair[0])] if self._names_only else found

    def _near_match(self, all_words: list[Word], tag: Mention) -> Found:
        """A tagged name that differs from an alias by an article or a plural."""
        at = [bisect_left(all_words, i, key=lambda word: word.start) for i in (tag.start, tag.end)]
        run = all_words[at[0] : at[1]]
        key = " ".join(word.plain.casefold() for word in run)
        forms = (f"the {key}", f"{key}s", key.removesuffix("s")) if len(key) > 3 else ()
        return Match(run, next(filter(None, map(self._candidates, forms)), []))


def _is_encyclopedia(catalog: Catalog) -> bool:
    """Wikidata has an entry for most common nouns, and tells them from names by lower case."""
    if len(catalog) < ENCYCLOPEDIA_SIZE:
        return False
    sample = catalog.sample(200)
    named = sum(bool(re.fullmatch(r"Q\d+", e.id)) and _is_proper(e) for e in sample)
    return named > len(sample) / 2


def _is_proper(entity: Entity) -> bool:
    return not (entity.title or "").islower()


def _is_name(text: str, match: Found, tag_at: dict[int, Mention], tagger: Tagger) -> bool:
    """The tagger says so, or the match is too distinct to be chance."""
    tags = {tag for word in match.words if (tag := tag_at.get(word.start))}
    if any(t.start >= match.start and not _ALNUM.search(text, match.end, t.end) for t in tags):
        return True
    titles = {(e.title or "").lower() for e, _ in match.candidates if _is_proper(e)}
    if not titles or not match.has_content:
        return False
    content = [word for word in match.words if word.plain not in STOP_WORDS]
    capitalised = is_capitalised(text, content[-1])
    is_title = text[match.start : match.end].lower() in titles
    if len(content) > 1:
        return capitalised or is_title or not tags
    is_rare = not tagger.is_common_word(text[content[0].start : content[0].end])
    return not tags and (is_rare or (is_title and capitalised and len(match.words) == 1))


def _overreaches(text: str, match: Found, tag_at: dict[int, Mention]) -> bool:
    """`in America` and `Star Trek movie` are aliases, but the name inside each is likelier."""
    edges = (match.words[0], match.words[-1])
    loose = [word for word in edges if word.start not in tag_at and text[word.start].islower()]
    has_capitals = any(is_capitalised(text, word) for word in match.words)
    return any(has_capitals or word.plain in STOP_WORDS for word in loose)


def _span(item: Found | Mention) -> range:
    return range(item.start, item.end)


def _is_as_in_catalog(text: str, match: Found) -> bool:
    """`US` and `The Who` are names only when written so."""
    aliases = (alias for entity, _ in match.candidates for alias in entity.aliases)
    whole = tuple(alias for alias in aliases if len(alias) >= match.end - match.start)
    return is_capitalised(text, match.words[-1]) and text.startswith(whole, match.start)


def _with_punctuation(text: str, mention: Mention, entity: Entity) -> Mention:
    """A name can end in punctuation, as `C++` and `Washington, D.C.` do."""
    for name in (entity.title or "", *entity.aliases):
        end = mention.start + len(name)
        is_written = text[mention.start : end].lower() == name.lower()
        if (
            is_written
            and mention.end < end <= len(text)
            and not _ALNUM.search(text, mention.end, end)
        ):
            return replace(mention, end=end)
    return mention


class CatalogStage(AnnotateStage):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._linker = Linker(open_catalog(Path(config["catalog"])))

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        return self._linker
