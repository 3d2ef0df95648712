"""Decides which of a table's columns make up an instance, and builds the instance from a row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from seqserve.contract.parameters import INSTANCE_PARAMETERS
from seqserve.formats.tables import column_key
from seqserve.request.schema import FIELD_NAMES


@dataclass(frozen=True)
class InputColumns:
    """The columns that the user named, as with `--text_column`.

    A field that is not named comes from the column of its own name. Names are compared by their
    `column_key`. Resume journals and Ray's manifest record these attributes by name.
    """

    text: str | None = None
    context: str | None = None
    question: str | None = None
    target: str | None = None  # holds answers for the model to score
    reference: str | None = None  # holds the right answers, which the model is not sent
    placeholders: tuple[str, ...] = ()  # of the prompt, each filled from the column of its name

    @property
    def needs_header(self) -> bool:
        """Whether any column is named, so that the input cannot be plain text."""
        return bool(self._named_fields or self._other_required_keys)

    def are_in(self, names: Iterable[str]) -> bool:
        """Return whether a table with these column names has all that an instance needs."""
        return bool(self.field_keys(set(map(column_key, names))))

    def field_keys(self, table_keys: set[str]) -> dict[str, str]:
        """Map each field of an instance to the key of its column, given a table's column keys.

        The map is empty if the table lacks a column that is needed.
        """
        named = self._named_fields
        if not table_keys >= {*named.values(), *self._other_required_keys}:
            return {}
        if "text" in named:
            return named
        if not named and "text" in table_keys:
            return {"text": "text"}
        unclaimed_keys = table_keys - set(named.values())
        defaults = {field: field for field in ("context", "question") if field in unclaimed_keys}
        return defaults | named

    def instance(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Return the instance that a row's cells make, or an empty dict if it lacks a column."""
        cells_by_key = {column_key(name): cell for name, cell in cells.items()}
        field_keys = self.field_keys(set(cells_by_key))
        if not field_keys:
            return {}
        instance = {field: cells_by_key[key] for field, key in field_keys.items()}
        if self.target:
            instance["target"] = cells_by_key[column_key(self.target)]
        for placeholder in self.placeholders:
            cell = cells_by_key.get(column_key(placeholder))
            if cell is not None:
                instance.setdefault("fields", {})[placeholder] = cell
        for parameter in INSTANCE_PARAMETERS:
            if cells_by_key.get(parameter):
                instance[parameter] = cells_by_key[parameter]
        return instance

    def redacted_cells(self, cells: Mapping[str, Any], result: Mapping[str, Any]) -> dict[str, Any]:
        """Return the cells that must take the place of a row's texts, if it was to be redacted.

        Each is the redacted text. A row that failed may not have been scanned, so its are None.
        """
        field_keys = self.field_keys(set(map(column_key, cells)))
        field_keys = field_keys or {field: field for field in FIELD_NAMES} | self._named_fields
        texts = result.get("redacted_fields") or dict.fromkeys(field_keys, result.get("redacted"))
        field_keys = field_keys | {name: column_key(name) for name in self.placeholders}
        if self.target:
            field_keys["target"] = column_key(self.target)
        fields_by_key = {key: field for field, key in field_keys.items()}
        return {
            name: texts.get(fields_by_key[column_key(name)])
            for name, cell in cells.items()
            if column_key(name) in fields_by_key and cell not in (None, "")
        }

    def select(self, names: list[str]) -> list[str]:
        """Return those of a table's column names that instances are made from."""
        used_keys = {
            *self.field_keys(set(map(column_key, names))).values(),
            *self._other_required_keys,
            *INSTANCE_PARAMETERS,
            *map(column_key, self.placeholders),
        }
        return [name for name in names if column_key(name) in used_keys]

    def describe(self) -> str:
        """Return the needed columns in words, to follow "it has no" in an error message."""
        fields = " and ".join(self._named_fields.values()) or "text, or context and question"
        return ", and ".join([fields, *self._other_required_keys])

    @property
    def _named_fields(self) -> dict[str, str]:
        """Map each field whose column the user named to that column's key."""
        names = {field: getattr(self, field) for field in FIELD_NAMES}
        return {field: column_key(name) for field, name in names.items() if name}

    @property
    def _other_required_keys(self) -> list[str]:
        return [column_key(name) for name in (self.target, self.reference) if name]
