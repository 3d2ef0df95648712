"""Writes placeholders such as [PERSON_1] in place of an instance's finds, and takes them out again.

The values live only in the `Redaction`, which ends with its request.
"""

import re
from bisect import bisect_right
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from seqserve.contract.mention import Mention
from seqserve.redaction.finds import Find
from seqserve.request.replies import Redacted
from seqserve.request.schema import FIELD_NAMES
from seqserve.text.prompt import Fields

_NAME_AND_NUMBER = re.compile(r"[A-Z][A-Z0-9_]{0,80}_\d{1,9}")


class _Replacement(NamedTuple):
    find: Find
    start: int  # of its placeholder, in the redacted text
    end: int


class Redaction:
    """One instance's texts without their finds, and the values that were taken out."""

    def __init__(self, fields: Fields, finds: dict[str, list[Find]]) -> None:
        """`finds` has those of each field, sorted and apart."""
        self.fields: Fields = {}
        self._replacements: dict[str, list[_Replacement]] = {}
        # What stood at each place of a placeholder, in order. They may differ, as `Nina Simone`
        # and `Nina` do.
        self._values: dict[str, list[str]] = {}
        self._names: dict[tuple[str, str], str] = {}  # by type and key
        self._last_numbers = Counter[str]()
        self._typed = {name for text in fields.values() for name in _NAME_AND_NUMBER.findall(text)}
        for field, text in fields.items():
            self._redact(field, text, finds[field])

    def reply_keys(self) -> Redacted:
        """Return the keys that a reply gains. A context and a question are joined by a space."""
        texts = [self.fields[name] for name in FIELD_NAMES if self.fields.get(name)]
        keys = Redacted(redacted=" ".join(texts))
        if len(self.fields) > 1:
            keys["redacted_fields"] = self.fields
        return keys

    def moved_mentions(self, field: str, mentions: list[Mention]) -> list[Mention]:
        """Return a mention of each placeholder, and the others at their places in the new text.

        Of mentions that overlap, the first stays. One that overlaps a find goes, with its link.
        """
        replacements = self._replacements[field]
        moved = [
            Mention(start, end, types=(find.type,), probability=find.probability)
            for find, start, end in replacements
        ]
        taken: set[int] = set()
        for mention in mentions:
            offsets = range(mention.start, mention.end)
            before = bisect_right(replacements, mention.start, key=lambda entry: entry.find.end)
            is_removed = (
                before < len(replacements) and replacements[before].find.start < mention.end
            )
            if not is_removed and taken.isdisjoint(offsets) and not self._is_in_link(mention):
                last = replacements[before - 1] if before else None
                shift = last.end - last.find.end if last else 0
                moved.append(replace(mention, start=mention.start + shift, end=mention.end + shift))
            taken.update(offsets)
        return sorted(moved, key=lambda mention: mention.start)

    def with_placeholders(self, answer: str) -> str:
        """Return a right answer as the model should write it, with placeholders for the values."""
        names = {value: name for name, values in self._values.items() for value in values}
        if not names:
            return answer
        longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(
            rf"(?<!\w)(?:{longest_first})(?!\w)", lambda value: f"[{names[value[0]]}]", answer
        )

    def restorer(self, keeps_order: bool) -> "Restorer":
        """Return what restores one answer. `keeps_order` says that it is a translation."""
        return Restorer(self._values, keeps_order)

    def _redact(self, field: str, text: str, finds: list[Find]) -> None:
        parts, replacements = [], []
        copied_up_to = length = 0
        for find in finds:
            name = self._name_for(find)
            self._values.setdefault(name, []).append(text[find.start : find.end])
            parts += [text[copied_up_to : find.start], f"[{name}]"]
            start = length + find.start - copied_up_to
            copied_up_to, length = find.end, start + len(parts[-1])
            replacements.append(_Replacement(find, start, length))
        self.fields[field] = "".join([*parts, text[copied_up_to:]])
        self._replacements[field] = replacements

    def _name_for(self, find: Find) -> str:
        """Return the name in a value's placeholder. It is none that the texts had already."""
        while (find.type, find.key) not in self._names:
            self._last_numbers[find.type] += 1
            name = f"{find.type}_{self._last_numbers[find.type]}"
            if name not in self._typed:
                self._names[find.type, find.key] = name
        return self._names[find.type, find.key]

    def _is_in_link(self, mention: Mention) -> bool:
        """Return whether a mention's catalog row has a removed value, such as a CEO's name."""
        if not mention.id or not self._values:
            return False
        row = " ".join([mention.id, mention.title or "", *dict(mention.fields).values()]).casefold()
        return any(max(values, key=len).casefold() in row for values in self._values.values())


class Restorer:
    """Puts the values back into one answer, which may come in several parts."""

    def __init__(self, values: dict[str, list[str]], keeps_order: bool) -> None:
        self._values, self._keeps_order = values, keeps_order
        self._times_seen = Counter[str]()
        types = "|".join({name.rpartition("_")[0].replace("_", "[_ ]") for name in values})
        # A model may drop a bracket, change the case or add spaces.
        self._placeholder = re.compile(
            rf"(?P<open>\[ ?)?(?<![A-Za-z])(?P<type>{types})(?(open) ?_? ?| ?_ ?)(?P<number>\d+)"
            r"(?: ?\])?",
            re.IGNORECASE,
        )

    def restore(self, text: str) -> str:
        """Return the next part of the answer, with the values in place of its placeholders."""
        return self._placeholder.sub(self._value_for, text) if self._values else text

    def _value_for(self, match: re.Match[str]) -> str:
        name = f"{match['type'].upper().replace(' ', '_')}_{match['number']}"
        values = self._values.get(name)
        if not values:
            return match[0]
        index = self._times_seen[name]
        self._times_seen[name] += 1
        if self._keeps_order and index < len(values):
            return values[index]
        return max(values, key=len)
