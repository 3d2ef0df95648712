"""Puts a sentence's inline tags round the words that translate their own. They always nest."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from seqserve.text.offsets import Span
from seqserve.translation.alignment import Alignment, best_run
from seqserve.translation.overlay import Mark


@dataclass
class _Node:
    mark: Mark
    closing: Mark | None = None
    children: list["_Node"] = field(default_factory=list)

    @property
    def is_cut(self) -> bool:
        """It is one tag of a pair whose other is not in this sentence."""
        return not self.closing and self.mark.role != "point"


class _Place(NamedTuple):
    unit: int  # of the target, which it comes before
    mark: Mark


def place(
    marks: tuple[Mark, ...], alignment: Alignment, units: list[Span], source: str
) -> list[tuple[int, Mark]]:
    """In order, each with its offset in the answer. `units` are the source's, as it was sent."""
    target, at, found = alignment.target, 0, []
    for unit, mark in _Placer(alignment, units).place(_tree(marks), 0, len(target)):
        leans_left = mark.role == "close" or (
            mark.role == "point" and not source[mark.start - 1 : mark.start].isspace()
        )
        if unit and (leans_left or unit == len(target)):
            at = max(at, target[unit - 1][1])
        elif unit < len(target):
            at = max(at, target[unit][0])
        found.append((at, mark))
    return found


def _tree(marks: tuple[Mark, ...]) -> list[_Node]:
    starts = {mark.start for mark in marks}
    stack = [_Node(marks[0])]
    for mark in marks:
        if mark.role == "close" and mark.partner in starts:
            stack.pop().closing = mark
        else:
            stack[-1].children.append(node := _Node(mark))
            stack += [node] * (mark.role == "open" and mark.partner in starts)
    return stack[0].children


@dataclass
class _Placer:
    alignment: Alignment
    units: list[Span]

    def place(self, nodes: list[_Node], first: int, end: int) -> list[_Place]:
        """Among the target's units from `first` up to `end`."""
        found: list[_Place] = []
        siblings: list[_Node] = []
        for node in nodes:
            if node.is_cut:
                cut = self._cut(node.mark, first, end)
                found += [*self._siblings(siblings, first, cut), _Place(cut, node.mark)]
                first, siblings = cut, []
            else:
                siblings.append(node)
        return found + self._siblings(siblings, first, end)

    def _siblings(self, nodes: list[_Node], first: int, end: int) -> list[_Place]:
        """They may change their order. The surest chooses first."""
        gains = {at: self._gains(node)[first:end] for at, node in enumerate(nodes)}
        is_free, taken = np.ones(end - first, bool), set[int]()
        spans: dict[int, Span] = {}
        for at in sorted(gains, key=lambda at: -gains[at].max(initial=-np.inf)):
            own = set(range(*self._own_units(nodes[at])))
            gain, start, stop = best_run(np.where(is_free, gains[at], -np.inf))
            if own and gain > (0 if own <= taken else -np.inf):
                is_free[start:stop], spans[at] = False, (first + start, first + stop)
                taken |= own
        wide = list(spans.values())
        for at in gains.keys() - spans.keys():
            cut = self._cut(nodes[at].mark, first, end)
            edges = next((span for span in wide if span[0] < cut < span[1]), [cut])
            spans[at] = (cut := min(edges, key=lambda edge: abs(edge - cut))), cut
        found = []
        for at in sorted(spans, key=lambda at: (spans[at], at)):
            node, (start, stop) = nodes[at], spans[at]
            found += [_Place(start, node.mark), *self.place(node.children, start, stop)]
            found += [_Place(stop, node.closing)] if node.closing else []
        return found

    def _own_units(self, node: _Node) -> Span:
        if not node.closing:
            return 0, 0
        first = bisect_right(self.units, node.mark.end, key=lambda unit: unit[1])
        return first, bisect_left(self.units, node.closing.start, key=lambda unit: unit[0])

    def _gains(self, node: _Node) -> np.ndarray:
        """A tag round words takes no punctuation at its edges, unless it had some."""
        first, end = self._own_units(node)
        gains, alignment = self.alignment.gains(first, end), self.alignment
        if first == 0 and end == len(self.units):
            return np.ones_like(gains)
        if alignment.is_source_word[first:end].all():
            return np.where(alignment.is_target_word, gains, np.minimum(gains, 0) / 4 - 0.01)
        return gains

    def _cut(self, mark: Mark, first: int, end: int) -> int:
        unit = bisect_left(self.units, mark.start, key=lambda own: own[0])
        if unit in (0, len(self.units)):
            return end if unit else first
        return self.alignment.cut(unit, first, end)
