"""Maps an entity's types in the database to the names that a genienlp model was trained on.

A type is looked up first in genienlp's type mapping, which turns "film actor" into "person", and
then in the database's own list of types. Models from July 2021 have their mapping in other files.
"""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.formats.genie_folder import GenieFolder
from seqserve.formats.json_file import read_json

# Starts the name of a type that counts towards an entity's limit of types, but is not written.
HIDDEN = "\0"
# Some versions of genienlp had these names for the values of ned_normalize_types.
_MODE_SYNONYMS = {"no": "off", "yes": "soft", "force": "strict"}
_TYPE_VOCABULARY = "wiki_entity_data/type_mappings/wiki/type_vocab_to_wikidataqid.json"


class TypeNames:
    """One model's names for types. Raises StartError if a table that it needs cannot be read."""

    def __init__(
        self, folder: GenieFolder, database_dir: str | None, type_mapping: str | None
    ) -> None:
        # The type mapping: names by lower-case type, and pairs of a glob pattern and a name.
        self._exact: dict[str, str] = {}
        self._patterns: list[tuple[str, str]] = []
        self._is_strict = False  # a type that the mapping lacks is dropped
        # Names for the types that the mapping lacks. If the database has no list, this is None,
        # and each type is its own name.
        self._database_names: dict[str, str] | None = None

        database = Path(database_dir or folder.path)
        vocabulary_file = database / _TYPE_VOCABULARY
        qids_by_type: dict[str, str] = (
            read_json(vocabulary_file) if vocabulary_file.exists() else {}
        )
        numbering_file = database / "es_material/typeqid2id.json"
        if qids_by_type and numbering_file.exists():
            numbered_qids = read_json(numbering_file)
            # Where several types have one Wikidata id, the last gives its name to them all.
            names_by_qid = {qid: type_ for type_, qid in qids_by_type.items()}
            self._database_names = {
                type_: names_by_qid[qid]
                for type_, qid in qids_by_type.items()
                if qid in numbered_qids
            }
        if folder.is_july_2021:
            self._read_july_2021_tables(folder, database / "es_material", qids_by_type)
        else:
            self._read_type_mapping(folder, type_mapping)

    def name(self, type_: str) -> str | None:
        """Return the model's name for a type, or None if the model never sees that type."""
        if mapped := self._map(type_.lower()):
            return mapped
        if self._is_strict:
            return None
        if self._database_names is None:
            return type_
        return self._database_names.get(type_)

    def _map(self, type_: str) -> str | None:
        if name := self._exact.get(type_):
            return name
        for pattern, name in self._patterns:
            if fnmatchcase(type_, pattern):
                return name
        return None

    def _read_type_mapping(self, folder: GenieFolder, type_mapping: str | None) -> None:
        mode = folder.get("ned_normalize_types", "off")
        mode = _MODE_SYNONYMS.get(mode, mode)
        if mode == "off":
            return
        self._is_strict = mode == "strict"

        trained_with = folder.get("almond_type_mapping_path")
        file = None
        if type_mapping:
            file = Path(type_mapping)
        elif trained_with:
            file = folder.locate(trained_with)
        if file is None:
            raise StartError(
                f"{folder.path} was trained with ned_normalize_types {mode}. Set type_mapping to "
                f"{trained_with or 'genienlp/ned/database_files/almond_type_mapping.json'}"
            )

        table = read_json(file)
        is_by_domain = any(isinstance(value, dict) for value in table.values())
        if is_by_domain:
            table = _merge_domains(table, folder.get("ned_domains", []), file)
        for name, types in table.items():
            for type_ in types:
                if "*" in type_:
                    self._patterns.append((type_, name))
                else:
                    self._exact.setdefault(type_, name)

    def _read_july_2021_tables(
        self, folder: GenieFolder, tables_dir: Path, qids_by_type: dict[str, str]
    ) -> None:
        def read_table(name: str) -> dict[str, Any]:
            file = tables_dir / f"almond_{name}.json"
            return _merge_domains(read_json(file), folder.get("almond_domains", []), file)

        names_by_qid = {qid: name for name, qid in read_table("type2qid").items()}
        types = qids_by_type if self._database_names is None else self._database_names
        self._database_names = {
            type_: names_by_qid.get(qids_by_type[type_], HIDDEN + type_) for type_ in types
        }
        if folder.get("bootleg_post_process_types"):
            self._exact = read_table("type_mapping_matching")
            by_substring = read_table("type_mapping_inclusion")
            self._patterns = [(f"*{substring}*", name) for substring, name in by_substring.items()]


def _merge_domains(tables: dict[str, Any], domains: list[str], file: Path) -> dict[str, Any]:
    """Return the tables of these domains as one."""
    merged: dict[str, Any] = {}
    for domain in domains:
        if domain not in tables:
            raise StartError(f"{file} lacks the model's domain {domain}")
        merged.update(tables[domain])
    return merged
