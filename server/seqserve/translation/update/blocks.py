"""Plans the update of a page, whose blocks have no keys.

Its record lists the result's blocks as they last were, each with the hash of its source. So there
are two comparisons: the result with that list, to see what a reviewer has done, and the source with
that list, to see what is new, gone or moved.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from math import inf, log
from typing import Self

from seqserve.translation.files.base import DocumentError
from seqserve.translation.files.headings import with_anchors
from seqserve.translation.files.source_file import FileWarning, SourceFile
from seqserve.translation.memory import fits
from seqserve.translation.update.plan import Record, ResultError, Update, digest, replaced_review

_NO_SOURCE = "-"  # for a block that a reviewer added
# The costs of aligning blocks. A pair also costs the logarithm of the ratio of their lengths.
_UNPAIRED, _OTHER_KIND = 1.0, 1.5
_MAX_DRIFT = 50  # of one list of blocks from the other, beyond the difference in their numbers


@dataclass
class _Block:
    """A block of a result, as the lock has it."""

    source: str  # a hash, as is the next
    result: str
    kind: str  # its first mark, such as # for a heading, or "a" for words
    length: int
    is_edited: bool
    text: str | None = None  # as it is now: "" if a reviewer has deleted it, None if it is missing
    added_after: list[str] = field(default_factory=list)  # blocks of a reviewer's own

    @classmethod
    def of(cls, source: str, text: str, is_edited: bool) -> Self:
        first = text.lstrip()[:1]
        kind = first if first and first in "#-*>|`<!:" else "a"
        return cls(source, _hash(text), kind, len(text.strip()), is_edited, text)

    @classmethod
    def parse(cls, line: str) -> Self:
        source, result, kind, length, state = line.split()
        return cls(source, result, kind, int(length), state == "edited")

    def __str__(self) -> str:
        state = "edited" if self.is_edited else "model"
        return f"{self.source} {self.result} {self.kind} {self.length} {state}"


def plan_blocks(file: SourceFile, source: bytes, result: bytes | None, record: Record) -> Update:
    """Raises DocumentError for a fault of the source's, and ResultError for the result's."""
    document = file.parse(source)
    units = document.units
    hashes = [_hash(unit.text) for unit in units]
    start, blocks = _Block.of(_NO_SOURCE, "", False), []
    if result is not None:
        blocks = [_Block.parse(line) for line in record.get("blocks", ())]
        if "blocks" not in record:  # people made it, and it is taken to be of this source
            blocks = [
                _Block.of(*pair, True) for pair in zip(hashes, (u.text for u in units), strict=True)
            ]
        blocks = _as_they_are_now(blocks, _texts_of(file, result), start, "blocks" in record)
    paired = _pair([block.source for block in blocks], hashes)
    kept = {index: blocks[old] for old, index in paired.items() if blocks[old].text is not None}
    pending = {index: unit for index, unit in enumerate(units) if index not in kept}
    update = Update(document, pending, lambda translations: finish(translations))

    # What a reviewer added after a block that is gone stays after whatever has taken its place.
    added = {index: list(block.added_after) for index, block in kept.items()}
    added[-1], index = start.added_after, -1
    for old, block in enumerate(blocks):
        index = paired.get(old, index + (index + 1 in pending))
        if old not in paired:
            added.setdefault(index, []).extend(block.added_after)
            if block.is_edited and block.text and any(map(str.isalpha, block.text)):
                line = units[max(index, 0)].line if units else 1
                update.replaced_reviews.append(replaced_review(line, block.text))
    in_place = {paired[old] for old in paired if paired.get(old + 1, len(units)) == paired[old] + 1}
    in_place -= {len(units) - 1} - {paired.get(len(blocks) - 1)}
    anchored = {
        index: with_anchors(units[index].text, block.text or "", units[index].anchors)
        for index, block in kept.items()
    }
    is_current = result is not None and not pending and len(in_place) == len(blocks)
    is_current = is_current and all(anchored[index] == kept[index].text for index in kept)
    if not is_current:
        line = units[min(pending)].line if pending else 1
        message = f"{len(pending)} blocks need translating." if pending else "Blocks have changed."
        update.outdated.append(FileWarning(line, "stale", message))

    def find_mismatches() -> list[FileWarning]:
        problem = "Its translation has other placeholders or tags."
        return [
            FileWarning(unit.line, "mismatch", problem)
            for unit, block in ((units[index], block) for index, block in sorted(kept.items()))
            if block.is_edited and block.text and not unit.anchors and unit.existing is None
            if not fits(unit.text, block.text, "plain", is_plural=False)
        ]

    def finish(translations: dict[int, str]) -> tuple[bytes | None, Record]:
        written = [_Block.of(_NO_SOURCE, text, True) for text in added[-1]]
        for index, unit in enumerate(units):
            text = anchored[index] if index in kept else translations[index]
            group = [_Block.of(hashes[index], text, index in kept and kept[index].is_edited)]
            group += [_Block.of(_NO_SOURCE, extra, True) for extra in added.get(index, ())]
            if index not in in_place and unit.text_format != "html":
                _end_as(group, unit.text)
            if result and (index not in kept or index not in in_place):
                _use_line_ends_of(result, group)
            written += group
        data = None if is_current else document.render([block.text or "" for block in written])
        return data, {"blocks": [str(block) for block in written]}

    update.find_mismatches = find_mismatches
    return update


def _hash(text: str) -> str:
    return digest(text.strip().replace("\r\n", "\n"))


def _texts_of(file: SourceFile, result: bytes) -> list[str]:
    # A page is written in the encoding that it was read in, and any other text in UTF-8.
    reader = file if file.suffix in (".htm", ".html") else replace(file, encoding=None)
    try:
        return [unit.text for unit in reader.parse(result).units]
    except DocumentError as error:
        raise ResultError(error) from None


def _end_as(group: list[_Block], source: str) -> None:
    """Give blocks that have a new neighbour the blank lines that keep them apart from it."""
    ending = source[len(source.rstrip()) :]
    blank_line = "\r\n\r\n" if "\r" in source else "\n\n"
    for block in group:
        if block.text and block is group[-1]:
            block.text = block.text.rstrip() + ending
        elif block.text and block is group[0] and ending.count("\n") < 2 and block.kind == "a":
            block.text = block.text.rstrip() + blank_line


def _use_line_ends_of(result: bytes, group: list[_Block]) -> None:
    """A reviewer's editor may have saved the result with other line ends than the source has."""
    newline = "\r\n" if b"\r\n" in result[:4096] else "\n"
    for block in group:
        block.text = (block.text or "").replace("\r\n", "\n").replace("\n", newline)


def _as_they_are_now(
    blocks: list[_Block], texts: list[str], start: _Block, has_record: bool
) -> list[_Block]:
    """Return the blocks that have a source, each with its text and what a reviewer added to it."""
    now = [_Block.of(_NO_SOURCE, text, True) for text in texts]

    def align(old: list[int], new: list[int]) -> list[tuple[int, int]]:
        old = [index for index in old if blocks[index].length]
        pairs = _align([blocks[index] for index in old], [now[index] for index in new])
        return [(old[first], new[second]) for first, second in pairs]

    paired = _pair([block.result for block in blocks], [block.result for block in now], align)
    owners = {new: blocks[old] for old, new in paired.items() if blocks[old].source != _NO_SOURCE}
    for block in blocks:
        block.text = "" if has_record else None
    previous = start
    for index, block in enumerate(now):
        if owner := owners.get(index):
            owner.is_edited |= owner.result != block.result
            owner.text, previous = block.text, owner
        else:
            previous.added_after.append(texts[index])
    return [block for block in blocks if block.source != _NO_SOURCE]


def _pair(
    old: list[str],
    new: list[str],
    align: Callable[[list[int], list[int]], list[tuple[int, int]]] = lambda old, new: [],
) -> dict[int, int]:
    """Return the index in `new` of each old item: of an equal one in its place, else of an equal
    one anywhere, else of the one that `align` gives it among those that have taken its place."""
    if old == new:
        return {index: index for index in range(len(old))}
    opcodes = SequenceMatcher(None, old, new).get_opcodes()
    paired: dict[int, int] = {}
    for kind, old_start, old_end, new_start, new_end in opcodes:
        if kind == "equal":
            paired.update(zip(range(old_start, old_end), range(new_start, new_end), strict=True))
    free: dict[str, deque[int]] = defaultdict(deque)
    for index in sorted(set(range(len(new))) - set(paired.values())):
        free[new[index]].append(index)
    for index, item in enumerate(old):
        if index not in paired and free[item]:
            paired[index] = free[item].popleft()
    taken = set(paired.values())
    for kind, old_start, old_end, new_start, new_end in opcodes:
        if kind == "replace":
            left = [index for index in range(old_start, old_end) if index not in paired]
            paired.update(align(left, [i for i in range(new_start, new_end) if i not in taken]))
    return paired


def _align(old: Sequence[_Block], new: Sequence[_Block]) -> list[tuple[int, int]]:
    """Pair blocks by their kinds and lengths, in order, as Gale and Church align sentences."""
    if [block.kind for block in old] == [block.kind for block in new]:
        return [(index, index) for index in range(len(old))]
    drift = abs(len(old) - len(new)) + _MAX_DRIFT
    best: dict[tuple[int, int], tuple[float, tuple[int, int]]] = {(0, 0): (0.0, (0, 0))}
    for i in range(len(old) + 1):
        for j in range(max(0, i - drift), min(len(new), i + drift) + 1):
            steps = {(i - 1, j): _UNPAIRED, (i, j - 1): _UNPAIRED}
            if i and j:
                ratio = abs(log((old[i - 1].length + 10) / (new[j - 1].length + 10)))
                steps[i - 1, j - 1] = min(ratio, 1.9) + _OTHER_KIND * (
                    old[i - 1].kind != new[j - 1].kind
                )
            if i or j:
                best[i, j] = min((best.get(at, (inf,))[0] + cost, at) for at, cost in steps.items())
    pairs, (i, j) = [], (len(old), len(new))
    while i or j:
        before = best[i, j][1]
        if before == (i - 1, j - 1):
            pairs.append(before)
        i, j = before
    return pairs
