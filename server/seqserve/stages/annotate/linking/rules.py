"""Applies the `link_rules` setting: a table of texts that always link to one id, or never link.

A row has a `text`, and an `id`, which is empty if the text must never be linked. It may also have
`near`, words of which one must be in the same text, and the name of the `catalog` that has the id.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from seqserve.catalog.entity import Catalog
from seqserve.catalog.table import parse_name_list
from seqserve.catalog.words import MAX_ALIAS_WORDS, alias_keys, spaced_key
from seqserve.contract.errors import StartError
from seqserve.contract.mention import Mention
from seqserve.formats import tables
from seqserve.stages.annotate.linking import spelling
from seqserve.stages.annotate.linking.document import TaggedDocument
from seqserve.stages.annotate.linking.scoring import linked_mention
from seqserve.stages.annotate.matches import drop_overlaps


class _LinkRule(NamedTuple):
    line: int
    text: str
    entity_id: str  # empty if the text must never be linked
    near_phrases: list[str]  # as spaced keys. If there are none, the rule always applies.
    catalog_name: str  # it may be empty


class LinkRules:
    """The rules of one file. Raises StartError if that is malformed, or has an unknown id."""

    def __init__(self, path: Path, encoding: str | None, catalogs: Mapping[str, Catalog]) -> None:
        try:
            rules = _read_rules(path, encoding)
            self._link_by_line = _resolve_ids(rules, catalogs)
        except (StartError, OSError, UnicodeError, ValueError) as error:
            raise StartError(f"{path}: {error}") from None
        self._rules_by_key: dict[str, list[_LinkRule]] = {}
        # The first rule that fits is used, so those with a condition go first.
        for rule in sorted(rules, key=lambda rule: not rule.near_phrases):
            for key in alias_keys(rule.text):
                self._rules_by_key.setdefault(key, []).append(rule)
        self._key_prefixes = {
            key[:length] for key in self._rules_by_key for length in range(1, len(key) + 1)
        }

    def apply(self, document: TaggedDocument, mentions: list[Mention]) -> list[Mention]:
        """Return the mentions, with the rules' links added and the forbidden links removed.

        A longer name that is linked stays so: a rule for Mexico does not touch New Mexico.
        """
        mention_at = {
            offset: mention for mention in mentions for offset in range(mention.start, mention.end)
        }
        forced_links = []
        forbidden_offsets: set[int] = set()
        for rule, start, end in self._find_rules(document):
            if _is_longer_link(mention_at.get(start), start, end):
                continue
            if rule.entity_id:
                forced_links.append(replace(self._link_by_line[rule.line], start=start, end=end))
            else:
                forbidden_offsets.update(range(start, end))
        forced_links.sort(key=lambda link: link.end - link.start, reverse=True)
        remaining = []
        for mention in mentions:
            if mention.id and forbidden_offsets.issuperset((mention.start, mention.end - 1)):
                mention = Mention(mention.start, mention.end, probability=mention.probability)
            remaining.append(mention)
        return drop_overlaps([*forced_links, *remaining])

    def _find_rules(self, document: TaggedDocument) -> Iterator[tuple[_LinkRule, int, int]]:
        """Yield the first rule that fits each run of words, with the run's start and end."""
        text = document.text
        spaced_text = f" {' '.join(word.plain.casefold() for word in document.words)} "
        has_phrase: dict[str, bool] = {}  # so that a long text is searched once for each phrase
        for match in document.find_aliases(self._look_up, self._key_prefixes.__contains__):
            for rule in match.candidates:
                for phrase in rule.near_phrases:
                    if phrase not in has_phrase:
                        has_phrase[phrase] = f" {phrase} " in spaced_text
                if rule.near_phrases and not any(map(has_phrase.get, rule.near_phrases)):
                    continue
                offsets = spelling.match_symbols(rule.text, text, match.start, match.end)
                if offsets is None:
                    continue
                start, end = offsets
                # Letter case matters only to a rule that links.
                if rule.entity_id and spelling.is_miscased(
                    rule.text, text[start:end], match.words, document.is_cased
                ):
                    continue
                yield rule, start, end
                break

    def _look_up(self, key: str) -> list[_LinkRule]:
        return self._rules_by_key.get(key, [])


def _is_longer_link(mention: Mention | None, start: int, end: int) -> bool:
    """Return whether the mention at `start` is linked, reaches `end`, and is longer than that."""
    if mention is None or not mention.id:
        return False
    return mention.end >= end and mention.end - mention.start > end - start


def _read_rules(path: Path, encoding: str | None) -> list[_LinkRule]:
    with tables.open_text(path, encoding) as file:
        if tables.is_json_lines(path):
            rows = tables.json_rows(file)
        else:
            rows = tables.table_rows(file, {"text", "id"}.issubset, "text and id")
        return [_parse_rule(row) for row in rows]


def _parse_rule(row: tables.Row) -> _LinkRule:
    if row.problem:
        raise StartError(f"line {row.line}: {row.problem}")
    cells = {tables.column_key(name): cell for name, cell in row.cells.items()}
    text = _cell_text(cells.get("text"))
    if not 0 < len(spaced_key(text).split()) <= MAX_ALIAS_WORDS:
        raise StartError(f"line {row.line}: its text should have from 1 to {MAX_ALIAS_WORDS} words")
    near_phrases = [
        spaced_key(phrase)
        for entry in parse_name_list(cells.get("near"), "near")
        for phrase in entry.split(",")
    ]
    entity_id = _cell_text(cells.get("id"))
    return _LinkRule(row.line, text, entity_id, near_phrases, _cell_text(cells.get("catalog")))


def _cell_text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _resolve_ids(rules: list[_LinkRule], catalogs: Mapping[str, Catalog]) -> dict[int, Mention]:
    """Return the link that each rule with an id makes, by its line. The links have no offsets yet.

    Raises StartError unless exactly one catalog has the id.
    """
    linking_rules = [rule for rule in rules if rule.entity_id]
    ids = {rule.entity_id for rule in linking_rules}
    entities_by_catalog = {name: catalog.by_ids(ids) for name, catalog in catalogs.items()}
    link_by_line = {}
    for rule in linking_rules:
        names = [name for name in catalogs if rule.entity_id in entities_by_catalog[name]]
        if rule.catalog_name and len(catalogs) > 1:
            names = [name for name in names if name == rule.catalog_name]
        if not names:
            raise StartError(f"line {rule.line}: no catalog has the id {rule.entity_id}")
        if len(names) > 1:
            raise StartError(
                f"line {rule.line}: several catalogs have the id {rule.entity_id}. "
                "Name one, in a column called catalog"
            )
        entity = entities_by_catalog[names[0]][rule.entity_id]
        link_by_line[rule.line] = linked_mention(
            entity, start=0, end=0, probability=1.0, catalog_name=names[0]
        )
    return link_by_line
