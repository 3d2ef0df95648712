"""Tag projection: puts a sentence's inline tags around the words that translate their content.

The tags form a tree, which is placed from the top down. Each pair gets a run of the answer's units
(its words and punctuation marks), and its children are placed within that run, so the result always
nests. Siblings may change their order, as words do in translation.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from seqserve.text.offsets import Span
from seqserve.translation.align.alignment import Alignment, Floats, best_run
from seqserve.translation.segment.masked_text import InlineTag
from seqserve.translation.segment.sentence import Sentence


@dataclass
class _TagNode:
    """A pair of tags with what they enclose, or a tag by itself."""

    tag: InlineTag
    closing_tag: InlineTag | None = None
    children: list["_TagNode"] = field(default_factory=list)

    @property
    def is_half_of_a_pair(self) -> bool:
        """True if the other tag of its pair is in another sentence."""
        return not self.closing_tag and self.tag.role != "point"


class _TagPosition(NamedTuple):
    unit: int  # of the answer, which the tag comes before
    tag: InlineTag


def project_tags(sentence: Sentence, alignment: Alignment) -> list[tuple[int, InlineTag]]:
    """Return each of the sentence's tags with its offset in the answer, in the answer's order."""
    if not sentence.tags:
        return []
    source, units = sentence.document.source, alignment.target
    projector = _Projector(alignment, [sentence.to_source(span) for span in alignment.source])
    offset, offsets = 0, []
    for unit, tag in projector.place(_build_tree(sentence.tags), 0, len(units)):
        # Between two words there is a space, and the tag goes on one side of it.
        follows_a_word = tag.role == "point" and not source[tag.start - 1 : tag.start].isspace()
        if unit and (tag.role == "close" or follows_a_word or unit == len(units)):
            offset = max(offset, units[unit - 1][1])
        elif unit < len(units):
            offset = max(offset, units[unit][0])
        offsets.append((offset, tag))
    return offsets


def _build_tree(tags: tuple[InlineTag, ...]) -> list[_TagNode]:
    """Return the outermost nodes."""
    starts = {tag.start for tag in tags}
    root = _TagNode(tags[0])  # only its children matter
    open_nodes = [root]
    for tag in tags:
        if tag.role == "close" and tag.partner in starts:
            open_nodes.pop().closing_tag = tag
            continue
        node = _TagNode(tag)
        open_nodes[-1].children.append(node)
        if tag.role == "open" and tag.partner in starts:
            open_nodes.append(node)
    return root.children


@dataclass
class _Projector:
    """Places nodes among the answer's units. Its methods keep within `first` up to `end`."""

    alignment: Alignment
    source_units: list[Span]  # with the offsets of the source, as the tags have

    def place(self, nodes: list[_TagNode], first: int, end: int) -> list[_TagPosition]:
        """Return the positions of these nodes' tags. None moves past half of a pair."""
        if not nodes:
            return []
        positions: list[_TagPosition] = []
        siblings: list[_TagNode] = []
        for node in nodes:
            if node.is_half_of_a_pair:
                cut = self._cut_for(self._unit_after(node.tag), first, end)
                positions += self._place_siblings(siblings, first, cut)
                positions.append(_TagPosition(cut, node.tag))
                first, siblings = cut, []
            else:
                siblings.append(node)
        return positions + self._place_siblings(siblings, first, end)

    def _place_siblings(self, nodes: list[_TagNode], first: int, end: int) -> list[_TagPosition]:
        runs = self._claim_runs(nodes, first, end)
        claimed = list(runs.values())
        # A node with no run of its own gets an empty one, which must not be inside another's.
        cuts_by_unit: dict[int, int] = {}  # many tags may stand between the same two words
        for index, node in enumerate(nodes):
            if index not in runs:
                unit = self._unit_after(node.tag)
                if unit not in cuts_by_unit:
                    cuts_by_unit[unit] = _outside_runs(self._cut_for(unit, first, end), claimed)
                runs[index] = (cuts_by_unit[unit], cuts_by_unit[unit])
        positions = []
        for index in sorted(runs, key=lambda index: (runs[index], index)):
            node, (start, stop) = nodes[index], runs[index]
            positions += [_TagPosition(start, node.tag), *self.place(node.children, start, stop)]
            if node.closing_tag:
                positions.append(_TagPosition(stop, node.closing_tag))
        return positions

    def _claim_runs(self, nodes: list[_TagNode], first: int, end: int) -> dict[int, Span]:
        """Return the run of units for each node that gets one, by index. The surest goes first."""
        gains = {
            index: self._gains(node)[first:end]
            for index, node in enumerate(nodes)
            if range(*self._enclosed_units(node))
        }
        surest_first = sorted(gains, key=lambda index: -gains[index].max(initial=-np.inf))
        is_free, is_word = np.ones(end - first, bool), self.alignment.is_target_word[first:end]
        covered_source_units: set[int] = set()
        runs = {}
        for index in surest_first:
            enclosed = set(range(*self._enclosed_units(nodes[index])))
            gain, start, stop = best_run(np.where(is_free, gains[index], -np.inf))
            has_words = self.alignment.is_source_word[list(enclosed)].any()
            if has_words and not is_word[start:stop].any() and (is_free & is_word).any():
                # The model left its words out. Around a mere comma, a link could not be seen.
                gain, start, stop = best_run(np.where(is_free & is_word, gains[index], -np.inf))
            # If another pair covers the same words, this one needs evidence to get more of them.
            min_gain = 0 if enclosed <= covered_source_units else -np.inf
            if gain > min_gain:
                is_free[start:stop] = False
                runs[index] = (first + start, first + stop)
                covered_source_units |= enclosed
        return runs

    def _enclosed_units(self, node: _TagNode) -> Span:
        """Return the range of source units that a pair encloses, wholly or in part."""
        if not node.closing_tag:
            return 0, 0
        first = bisect_right(self.source_units, node.tag.end, key=lambda unit: unit[1])
        end = bisect_left(self.source_units, node.closing_tag.start, key=lambda unit: unit[0])
        return first, end

    def _gains(self, node: _TagNode) -> Floats:
        """Return, for each unit of the answer, the gain of having it inside this pair."""
        first, end = self._enclosed_units(node)
        gains = self.alignment.gains(first, end)
        if first == 0 and end == len(self.source_units):
            return np.ones_like(gains)
        if self.alignment.is_source_word[first:end].all():
            # Punctuation costs a little, so a pair around words has none at its edges.
            return np.where(self.alignment.is_target_word, gains, np.minimum(gains, 0) / 4 - 0.01)
        return gains

    def _unit_after(self, tag: InlineTag) -> int:
        return bisect_left(self.source_units, tag.start, key=lambda unit: unit[0])

    def _cut_for(self, unit: int, first: int, end: int) -> int:
        """Return the unit of the answer that a tag comes before, given that unit of the source."""
        if unit == 0:
            return first
        if unit == len(self.source_units):
            return end
        return self.alignment.cut(unit, first, end)


def _outside_runs(cut: int, runs: list[Span]) -> int:
    """Move a cut that falls inside one of the runs to the nearer edge of that run."""
    for start, end in runs:
        if start < cut < end:
            return start if cut - start <= end - cut else end
    return cut
