"""The `link_rules` setting: texts that always link to one id, or never link."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from seqserve.catalog.entity import Catalog
from seqserve.catalog.table import names_in
from seqserve.catalog.words import MAX_WORDS, keys, whole_keys
from seqserve.contract.errors import StartError
from seqserve.contract.mention import Mention
from seqserve.formats import tables
from seqserve.stages.annotate.linking import spelling
from seqserve.stages.annotate.linking.readings import Document, link_to
from seqserve.stages.annotate.matches import without_overlaps


class _Rule(NamedTuple):
    line: int
    text: str
    id: str
    near: list[str]
    catalog: str


class Rules:
    def __init__(self, path: Path, encoding: str | None, catalogs: Mapping[str, Catalog]) -> None:
        """Raises StartError."""
        self._rules: dict[str, list[_Rule]] = {}
        try:
            rules = list(_read(path, encoding))
            self._links = _links(rules, catalogs)
        except (StartError, OSError, UnicodeError, ValueError) as error:
            raise StartError(f"{path}: {error}") from None
        for rule in sorted(rules, key=lambda rule: not rule.near):  # the narrower comes first
            for key in keys(rule.text):
                self._rules.setdefault(key, []).append(rule)
        self._prefixes = {key[:n] for key in self._rules for n in range(1, len(key) + 1)}

    def apply(self, document: Document, mentions: list[Mention]) -> list[Mention]:
        """A longer name that is linked stays so: a rule for Mexico is none for New Mexico."""
        at = {place: one for one in mentions for place in range(one.start, one.end)}
        linked, banned = [], set[int]()
        for rule, start, end in self._matches(document):
            around = at.get(start)
            if (
                around
                and around.id
                and around.end >= end
                and around.end - around.start > end - start
            ):
                continue
            if rule.id:
                linked.append(replace(self._links[rule.line], start=start, end=end))
            else:
                banned.update(range(start, end))
        linked.sort(key=lambda one: one.start - one.end)
        kept = (
            Mention(m.start, m.end, probability=m.probability)
            if m.id and banned.issuperset((m.start, m.end - 1))
            else m
            for m in mentions
        )
        return without_overlaps([*linked, *kept], lambda one: range(one.start, one.end))

    def _matches(self, document: Document) -> Iterator[tuple[_Rule, int, int]]:
        text, near = document.text, dict[str, bool]()
        whole = f" {' '.join(word.plain.casefold() for word in document.words)} "
        for match in document.matches(
            lambda key: self._rules.get(key, []), self._prefixes.__contains__
        ):
            for rule in match.candidates:
                near |= {own: f" {own} " in whole for own in rule.near if own not in near}
                span = spelling.span_as(rule.text, text, match.start, match.end)
                if not span or (rule.near and not any(near[own] for own in rule.near)):
                    continue
                how = (rule.text, text[slice(*span)], match.words, document.is_cased)
                if not rule.id or not spelling.is_miscased(*how):
                    yield rule, *span
                    break


def _read(path: Path, encoding: str | None) -> Iterator[_Rule]:
    with tables.open_text(path, encoding) as file:
        found = (
            tables.json_rows(file)
            if tables.is_json_lines(path)
            else tables.table_rows(file, {"text", "id"}.issubset, "text and id")
        )
        for row in found:
            cells = {tables.column_key(name): cell for name, cell in row.cells.items()}
            text, id_, catalog = (
                "" if cells.get(name) is None else str(cells[name]).strip()
                for name in ("text", "id", "catalog")
            )
            if row.problem or not 0 < len(whole_keys(text)[0].split()) <= MAX_WORDS:
                problem = row.problem or f"its text should have from 1 to {MAX_WORDS} words"
                raise StartError(f"line {row.line}: {problem}")
            near = (own for one in names_in(cells.get("near"), "near") for own in one.split(","))
            yield _Rule(row.line, text, id_, [whole_keys(own)[0] for own in near], catalog)


def _links(rules: list[_Rule], catalogs: Mapping[str, Catalog]) -> dict[int, Mention]:
    """By their lines."""
    ids = {rule.id for rule in rules} - {""}
    entities = {name: catalog.by_ids(ids) for name, catalog in catalogs.items()}
    links = {}
    for rule in (rule for rule in rules if rule.id):
        homes = [name for name, own in entities.items() if rule.id in own]
        homes = [name for name in homes if rule.catalog in ("", name) or len(catalogs) == 1]
        if len(homes) != 1:
            problem = "several catalogs have" if homes else "no catalog has"
            hint = ". Name one, in a column called catalog" * bool(homes)
            raise StartError(f"line {rule.line}: {problem} the id {rule.id}{hint}")
        links[rule.line] = link_to(entities[homes[0]][rule.id], 0, 0, 1.0, homes[0])
    return links
