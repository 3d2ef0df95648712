"""Reads any file of keyed strings in one language, given its format's `outline` function."""

from collections.abc import Callable, Iterator

from seqserve.translation.files.base import FileLanguages, ParsedFile, TranslationUnit
from seqserve.translation.files.outline import Outline, OutlineEntry
from seqserve.translation.message.plurals import PluralForm, showing_count, target_forms
from seqserve.translation.segment.edits import Edit, apply_edits

# For each plural form, by its group's path, its name and its category: the entry that it is
# translated from, the text, and the count.
_Origins = dict[tuple[str, str, str], tuple[OutlineEntry, str, int | None]]


def read_keyed(
    source: Outline,
    outline: Callable[[str], Outline],
    languages: FileLanguages,
    describe: Callable[[TranslationUnit], TranslationUnit] = lambda unit: unit,
) -> ParsedFile:
    """Return a unit for each string, with each plural in the forms of the target language.

    `describe` adds what the format knows of a unit, such as its syntax.
    """
    origins: _Origins = {}

    def rewritten(entry: OutlineEntry) -> str:
        if not entry.children:
            return source.text[entry.start : entry.end]
        texts = {child: rewritten(child) for child in entry.children}
        children = _with_target_forms(entry, texts, languages, origins)
        edit = source.with_children(entry, children)
        return apply_edits(source.text, [edit], entry.start, entry.end)

    has_plurals = any(entry.plural for entry in source.leaves.values())
    layout = outline(rewritten(source.root)) if has_plurals else source

    entries, units = [], []
    for group in _groups(layout.root):
        for entry in group.children or ():
            if entry.message is None:
                continue
            plain = (source.leaves.get(entry.path, entry), entry.message, None)
            origin, text, count = origins.get((group.path, *(entry.plural or ("", ""))), plain)
            line = source.line_of(origin)
            entries.append(entry)
            units.append(
                describe(TranslationUnit(text, line, "message", key=entry.path, plural_count=count))
            )

    def render(translations: list[str]) -> bytes:
        edits = [
            Edit(*entry.value, entry.spell(translation))
            for entry, translation in zip(entries, translations, strict=True)
            if translation != entry.message  # a string that has not changed keeps its escapes
        ]
        return apply_edits(layout.text, sorted(edits)).encode()

    return ParsedFile(units, render)


def _groups(group: OutlineEntry) -> Iterator[OutlineEntry]:
    yield group
    for child in group.children or ():
        if child.children:
            yield from _groups(child)


def _with_target_forms(
    group: OutlineEntry, texts: dict[OutlineEntry, str], languages: FileLanguages, origins: _Origins
) -> list[tuple[OutlineEntry | None, str]]:
    """Return a group's children with the target's plural forms, and add those to `origins`."""
    plurals: dict[str, dict[str, OutlineEntry]] = {}
    for child in group.children or ():
        if child.plural and child.message is not None:
            plurals.setdefault(child.plural[0], {})[child.plural[1]] = child
    needed: dict[str, dict[str, PluralForm]] = {}
    for name, present in plurals.items():
        if "other" not in present:
            continue
        forms = target_forms(present, languages.source, languages.target, name.endswith("_ordinal"))
        needed[name] = {form.category: form for form in forms}
        for form in forms:
            origin = present[form.source_category]
            text = origin.message or ""
            if form.serves_several and form.source_category == "one":
                text = showing_count(text, present["other"].message or "")
            origins[group.path, name, form.category] = origin, text, form.plural_count

    children: list[tuple[OutlineEntry | None, str]] = []
    for child, text in texts.items():
        name, category = child.plural or ("", "")
        if not child.plural or name not in needed:
            children.append((child, text))
            continue
        if category == "other":
            # The category's name is the last "other" before the value, in every format.
            before, _, after = text[: child.value[0] - child.start].rpartition("other")
            rest = after + text[child.value[0] - child.start :]
            new = (form for form in needed[name] if form not in plurals[name])
            children += [(None, before + form + rest) for form in new]
        if category in needed[name]:
            children.append((child, text))
    return children
