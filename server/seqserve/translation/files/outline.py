"""The outline of a file of keyed strings: where each entry is in the file's own text.

With it, a translation can be written into a source's layout, and an existing result can be changed
in place, so that all else in it stays byte for byte.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from seqserve.text.offsets import Span
from seqserve.translation.segment.edits import Edit, apply_edits


@dataclass(eq=False, slots=True)
class OutlineEntry:
    """A string with its key, or a group of entries. The file is the outermost group."""

    key: str
    start: int  # with any comment that belongs to it
    end: int
    children: "list[OutlineEntry] | None" = None  # None unless it is a group
    separator: str = ""  # that must come between its children
    value: Span = (0, 0)  # what a new translation replaces
    message: str | None = None  # None if it is not to be translated
    spell: Callable[[str], str] = str  # gives the text for `value`, from a translation
    plural: tuple[str, str] | None = None  # the name of the plural that it is a form of, and which
    origin: str | None = None  # its source, in a format that has both
    path: str = field(default="", init=False)  # of keys, which `leaves` sets


@dataclass
class Outline:
    """A file's text with its entries."""

    text: str
    root: OutlineEntry
    # Gives what stays of an entry whose source is gone, in a format that keeps such entries.
    retire: Callable[[str], str] | None = None
    plural_forms: str = ""  # gettext's header of that name

    def __post_init__(self) -> None:
        self.leaves = {entry.path: entry for entry in _leaves(self.root)}
        self.newline = "\r\n" if "\r\n" in self.text else "\n"
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", self.text))]

    def line_of(self, entry: OutlineEntry) -> int:
        return bisect_right(self._line_starts, entry.value[0] or entry.start)

    def indent_of(self, entry: OutlineEntry) -> str | None:
        """Return the spaces before an entry, or None if it does not begin its line."""
        before = self.text[self.text.rfind("\n", 0, entry.start) + 1 : entry.start].lstrip("\ufeff")
        return None if before.strip() else before

    def with_children(
        self, group: OutlineEntry, children: list[tuple[OutlineEntry | None, str]]
    ) -> Edit:
        """Return the edit that gives a group these children: each one's text, and its old entry.

        What lay before an old entry stays before it, and so does a comment before one that is gone.
        """
        old = group.children
        assert old
        leads = {b: self.text[a.end : b.start] for a, b in pairwise(old)}
        indent = self.indent_of(old[0])
        usual = group.separator + (" " if indent is None else self.newline + indent)
        is_bare = {entry: lead.strip() == group.separator for entry, lead in leads.items()}
        if bare := Counter(lead for entry, lead in leads.items() if is_bare[entry]):
            usual = bare.most_common(1)[0][0]
        kept = {entry for entry, _ in children}
        comments: dict[OutlineEntry | None, str] = {}  # by the next entry that is kept
        waiting = ""
        for entry in old:
            if entry in kept:
                comments[entry], waiting = waiting, ""
            elif not is_bare.get(entry, True):
                waiting += leads[entry].rstrip()
        parts = []
        for index, (kept_entry, text) in enumerate(children):
            lead = leads.get(kept_entry, usual) if kept_entry else usual
            lead = comments.get(kept_entry, "") + lead
            parts += [lead if index else lead.lstrip().removeprefix(group.separator).lstrip(), text]
        return Edit(old[0].start, old[-1].end, "".join(parts) + waiting)


def merge(old: Outline, new: Outline, changed: Collection[str], removed: Collection[str]) -> str:
    """Return the text of `old` with the entries that only `new` has, `new`'s values at the paths
    that have `changed`, and without those that are `removed`."""

    def moved(span: Span, origin: OutlineEntry, beside: OutlineEntry) -> str:
        """Return a span of the new text, with the line ends and the indentation of the old."""
        text = new.text[slice(*span)].replace(new.newline, "\n")
        new_indent, old_indent = new.indent_of(origin), old.indent_of(beside)
        if new_indent is not None and old_indent is not None:
            text = text.replace("\n" + new_indent, "\n" + old_indent)
        return text.replace("\n", old.newline)

    def merged(entry: OutlineEntry, fresh: OutlineEntry | None) -> str | None:
        text = old.text[entry.start : entry.end]
        if not entry.children or (fresh and fresh.children is None):
            if fresh is None:
                return text if entry.path not in removed else old.retire and old.retire(text)
            if fresh.children or (entry.children is None) != (fresh.children is None):
                whole = moved((fresh.start, fresh.end), fresh, entry)
                is_only_comments = entry is old.root and text.lstrip("\ufeff \r\n")[:1] in "#!/"
                return text + whole if is_only_comments else whole
            if entry.path not in changed:
                return text
            if entry.value[0] == entry.value[1]:  # as in <string/>, which has no place for one
                return moved((fresh.start, fresh.end), fresh, entry)
            edit = Edit(*entry.value, moved(fresh.value, fresh, entry))
            return apply_edits(old.text, [edit], entry.start, entry.end)

        fresh_children = {child.path: child for child in (fresh and fresh.children) or ()}
        present = {child.path for child in entry.children}
        added: dict[
            str | None, list[tuple[OutlineEntry | None, str]]
        ] = {}  # by the path before them
        previous = None
        for path, child in fresh_children.items():
            if path in present:
                previous = path
            else:
                child_text = moved((child.start, child.end), child, entry.children[0])
                added.setdefault(previous, []).append((None, child_text))
        children = added.get(None, [])
        for child in entry.children:
            if (kept := merged(child, fresh_children.get(child.path))) is not None:
                children.append((child, kept))
            children += added.get(child.path, ())
        if not children and fresh is None:
            return None
        return apply_edits(old.text, [old.with_children(entry, children)], entry.start, entry.end)

    return merged(old.root, new.root) or ""


def escape_key(key: str) -> str:
    """Return a key as a part of a path."""
    return key.replace("~", "~0").replace("/", "~1") or "~"


def _leaves(group: OutlineEntry) -> Iterator[OutlineEntry]:
    """Yield the entries that are no groups, and give each entry its path, as in a JSON pointer."""
    seen = Counter[str]()
    for child in group.children or ():
        seen[child.key] += 1
        name = escape_key(child.key)
        name += f"~{seen[child.key]}" if seen[child.key] > 1 else ""
        child.path = f"{group.path}/{name}" if group.path else name
        if child.children is None:
            yield child
        else:
            yield from _leaves(child)
