"""Writes entities into an utterance, in the format that a genienlp model was trained on.

As in genienlp, each word first gets the features of the entity that it is part of. A run of
adjacent words with equal features is then written as one mention.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import groupby

from seqserve.contract.mention import Mention
from seqserve.formats.genie_folder import GenieFolder
from seqserve.genie.banned import BannedAliases
from seqserve.genie.tasks import GenieWord, join_words
from seqserve.genie.types import HIDDEN, TypeNames
from seqserve.text.input_parts import ENTITIES, InputPart


@dataclass(frozen=True)
class _EntityFeatures:
    """What is known of the entity that a word is part of."""

    types: tuple[str, ...]
    candidates: tuple[tuple[str | None, float], ...]  # the id and probability of each


# Adjacent words and the features that they share, which are None outside any entity.
_WordRun = tuple[_EntityFeatures | None, list[GenieWord]]


class EntityText:
    """A genienlp model's entity markup, which is in one of two styles.

    append: `with chris pratt <e> chris pratt ( film actor | human ) [ Q503706 ] ; </e>`
    insert: `with <e> ( film actor | human )[ Q503706 ]chris pratt </e>`
    """

    def __init__(self, folder: GenieFolder, types: TypeNames, banned: BannedAliases) -> None:
        self._folder = folder
        self._types = types
        self._banned = banned
        # The keys and their defaults are those of genienlp's training arguments.
        self._attributes = folder.get("entity_attributes", ["type_id"])
        is_bootleg = folder.get("ned_retrieve_method", "bootleg") == "bootleg"
        self._min_probability = folder.get("bootleg_prob_threshold", 0.3) if is_bootleg else 0
        july_2021_sizes = folder.get("ned_features_size") or [2]
        self._max_types = folder.get("max_types_per_qid", july_2021_sizes[0])
        self._min_words = folder.get("min_entity_len", 1)
        self._max_words = folder.get("max_entity_len", 4)

    def write(
        self, label: str, text: str, words: list[GenieWord], mentions: list[Mention]
    ) -> list[InputPart]:
        """Return an utterance and its markup as parts. `text` is the utterance as it was sent."""
        pairs = zip(words, self._features_by_word(text, words, mentions), strict=True)
        runs = [
            (features, [word for word, _ in run])
            for features, run in groupby(pairs, key=lambda pair: pair[1])
        ]
        if self._folder.entity_style == "append":
            return [InputPart(label, join_words(words)), *self._appended(runs)]
        return self._inserted(label, runs)

    def _appended(self, runs: list[_WordRun]) -> list[InputPart]:
        entries = ""
        for features, words in runs:
            if features:
                entry = [join_words(words).lstrip(), *self._format_attributes(features), ";"]
                entries += " " + " ".join(entry)
        return [
            InputPart(ENTITIES, " <e>", trusted=True),
            InputPart(ENTITIES, entries),
            InputPart(ENTITIES, " </e>", trusted=True),
        ]

    def _inserted(self, label: str, runs: list[_WordRun]) -> list[InputPart]:
        parts = []
        for features, words in runs:
            if not features:
                parts.append(InputPart(label, join_words(words)))
                continue
            attributes = "".join(self._format_attributes(features))
            if self._folder.is_july_2021:
                attributes += " "
            parts += [
                InputPart(ENTITIES, f"{words[0].space_before}<e> ", trusted=True),
                InputPart(ENTITIES, attributes),
                InputPart(label, join_words(words).lstrip()),
                InputPart(ENTITIES, " </e>", trusted=True),
            ]
        return parts

    def _features_by_word(
        self, text: str, words: list[GenieWord], mentions: list[Mention]
    ) -> list[_EntityFeatures | None]:
        features_by_word: list[_EntityFeatures | None] = [None] * len(words)
        # One span can have several mentions, which are Bootleg's candidates, the likeliest first.
        spans = groupby(mentions, key=lambda mention: (mention.start, mention.end))
        for (start, end), candidates in spans:
            first_word = bisect_right(words, start, key=lambda word: word.end)
            end_word = bisect_left(words, end, key=lambda word: word.start)
            word_count = end_word - first_word
            if (
                not self._min_words <= word_count <= self._max_words
                or text[start:end] in self._banned
                or any(word.is_placeholder for word in words[first_word:end_word])
            ):
                continue
            if features := self._features_of(list(candidates)):
                features_by_word[first_word:end_word] = [features] * word_count
        return features_by_word

    def _features_of(self, candidates: list[Mention]) -> _EntityFeatures | None:
        """Return the features of one span, or None if it has no type that the model knows."""
        likely = [mention for mention in candidates if mention.probability >= self._min_probability]
        kept = likely[: self._folder.max_qids]
        types: list[str] = []
        for mention in kept:
            names = dict.fromkeys(map(self._types.name, mention.types))
            new_names = [name for name in names if name and name not in types]
            types += new_names[: self._max_types]
        if not types:
            return None
        return _EntityFeatures(
            types=tuple(types),
            candidates=tuple((mention.id, mention.probability) for mention in kept),
        )

    def _format_attributes(self, features: _EntityFeatures) -> list[str]:
        """Return `( type | type )` and `[ id | id ]`, or whichever the model was trained with."""
        attributes = []
        if "type_id" in self._attributes:
            types = [name for name in features.types if not name.startswith(HIDDEN)]
            if not self._folder.is_july_2021:
                types.sort()
            attributes.append(f"( {' | '.join(types)} )")
        if "qid" in self._attributes:
            ids = sorted(id_ for id_, _ in features.candidates if id_)
            attributes.append(f"[ {' | '.join(ids)} ]")
        return attributes
