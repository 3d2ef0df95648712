"""Writes entities into an utterance, in the format that the model was trained on."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import groupby

from seqserve.contract.mention import Mention
from seqserve.formats.genie_folder import GenieFolder
from seqserve.genie.banned import Banned
from seqserve.genie.tasks import Token
from seqserve.genie.types import HIDDEN, TypeNames
from seqserve.text.input_parts import ENTITIES, InputPart


@dataclass(frozen=True)
class _Features:
    """Adjacent tokens with equal features are one mention."""

    types: tuple[str, ...]
    readings: tuple[tuple[str | None, float], ...]


def joined(tokens: list[Token]) -> str:
    return "".join(token.space + token.text for token in tokens)


class EntityText:
    """
    append: `with chris pratt <e> chris pratt ( film actor | human ) [ Q503706 ] ; </e>`
    insert: `with <e> ( film actor | human )[ Q503706 ]chris pratt </e>`
    """

    def __init__(self, folder: GenieFolder, types: TypeNames, banned: Banned) -> None:
        self._folder = folder
        self._types = types
        self._banned = banned
        self._attributes = folder.get("entity_attributes", ["type_id"])
        is_bootleg = folder.get("ned_retrieve_method", "bootleg") == "bootleg"
        self._threshold = folder.get("bootleg_prob_threshold", 0.3) if is_bootleg else 0
        july_sizes = folder.get("ned_features_size") or [2]
        self._max_types = folder.get("max_types_per_qid", july_sizes[0])
        self._lengths = range(folder.get("min_entity_len", 1), folder.get("max_entity_len", 4) + 1)

    def write(
        self, part: str, text: str, tokens: list[Token], mentions: list[Mention]
    ) -> list[InputPart]:
        pairs = zip(tokens, self._features(text, tokens, mentions), strict=True)
        runs = [(f, [token for token, _ in run]) for f, run in groupby(pairs, lambda p: p[1])]
        if self._folder.entity_style == "append":
            listed = (
                " ".join([" " + joined(run).lstrip(), *self._labels(features), ";"])
                for features, run in runs
                if features
            )
            return [
                InputPart(part, joined(tokens)),
                InputPart(ENTITIES, " <e>", trusted=True),
                InputPart(ENTITIES, "".join(listed)),
                InputPart(ENTITIES, " </e>", trusted=True),
            ]
        segments = []
        for features, run in runs:
            if not features:
                segments.append(InputPart(part, joined(run)))
                continue
            segments += [
                InputPart(ENTITIES, f"{run[0].space}<e> ", trusted=True),
                InputPart(ENTITIES, "".join(self._labels(features)) + " " * self._folder.is_july),
                InputPart(part, joined(run).lstrip()),
                InputPart(ENTITIES, " </e>", trusted=True),
            ]
        return segments

    def _features(
        self, text: str, tokens: list[Token], mentions: list[Mention]
    ) -> list[_Features | None]:
        """For each token. A span can have several mentions: Bootleg's readings, likeliest first."""
        found: list[_Features | None] = [None] * len(tokens)
        for (start, end), group in groupby(mentions, lambda m: (m.start, m.end)):
            first = bisect_right(tokens, start, key=lambda token: token.end)
            last = bisect_left(tokens, end, key=lambda token: token.start)
            if (
                last - first not in self._lengths
                or text[start:end] in self._banned
                or any(token.is_placeholder for token in tokens[first:last])
            ):
                continue
            kept = [m for m in group if m.probability >= self._threshold][: self._folder.max_qids]
            types: list[str] = []
            for mention in kept:
                names = dict.fromkeys(map(self._types.name, mention.types))
                types += [name for name in names if name and name not in types][: self._max_types]
            if types:
                readings = tuple((mention.id, mention.probability) for mention in kept)
                found[first:last] = [_Features(tuple(types), readings)] * (last - first)
        return found

    def _labels(self, features: _Features) -> list[str]:
        types = [name for name in features.types if not name.startswith(HIDDEN)]
        ids = sorted(id_ for id_, _ in features.readings if id_)
        labels = {
            "type_id": f"( {' | '.join(types if self._folder.is_july else sorted(types))} )",
            "qid": f"[ {' | '.join(ids)} ]",
        }
        return [label for name, label in labels.items() if name in self._attributes]
