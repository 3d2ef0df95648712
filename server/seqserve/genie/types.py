"""From an entity's types in the database to the names that the model was trained on."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.formats.genie_folder import GenieFolder, read_json

_MODES = {"no": "off", "yes": "soft", "force": "strict"}  # their names for a while
HIDDEN = "\0"  # before a type that takes a place in the list and is not printed


class TypeNames:
    def __init__(self, folder: GenieFolder, database: str | None, table: str | None) -> None:
        self._exact: dict[str, str] = {}
        self._patterns: list[tuple[str, str]] = []
        self._printed: dict[str, str] | None = None  # None: the database does not say
        self._strict = False
        root = Path(database or folder.path)
        vocabulary = root / "wiki_entity_data/type_mappings/wiki/type_vocab_to_wikidataqid.json"
        qids: dict[str, str] = read_json(vocabulary) if vocabulary.exists() else {}
        if qids and (numbered := root / "es_material/typeqid2id.json").exists():
            known = read_json(numbered)
            names = {qid: name for name, qid in qids.items()}
            self._printed = {name: names[qid] for name, qid in qids.items() if qid in known}
        if folder.is_july:
            self._read_july(folder, root / "es_material", qids)
        else:
            self._read_table(folder, table)

    def name(self, kind: str) -> str | None:
        """None for a type that the model never sees."""
        lowered = kind.lower()
        patterns = (name for pattern, name in self._patterns if fnmatchcase(lowered, pattern))
        if mapped := self._exact.get(lowered) or next(patterns, None):
            return mapped
        if self._strict:
            return None
        return kind if self._printed is None else self._printed.get(kind)

    def _read_table(self, folder: GenieFolder, setting: str | None) -> None:
        mode = folder.get("ned_normalize_types", "off")
        mode = _MODES.get(mode, mode)
        if mode == "off":
            return
        self._strict = mode == "strict"
        own = folder.get("almond_type_mapping_path")
        file = Path(setting) if setting else own and folder.locate(own)
        if not file:
            raise StartError(
                f"{folder.path} was trained with ned_normalize_types {mode}. Set type_mapping to "
                f"{own or 'genienlp/ned/database_files/almond_type_mapping.json'}"
            )
        table = read_json(file)
        if any(isinstance(value, dict) for value in table.values()):
            table = _for_domains(table, folder.get("ned_domains", []), file)
        for name, kinds in table.items():
            for kind in kinds:
                if "*" in kind:
                    self._patterns.append((kind, name))
                else:
                    self._exact.setdefault(kind, name)

    def _read_july(self, folder: GenieFolder, tables: Path, qids: dict[str, str]) -> None:
        def read(name: str) -> dict[str, Any]:
            file = tables / f"almond_{name}.json"
            return _for_domains(read_json(file), folder.get("almond_domains", []), file)

        names = {qid: name for name, qid in read("type2qid").items()}
        kinds = qids if self._printed is None else self._printed
        self._printed = {kind: names.get(qids[kind], HIDDEN + kind) for kind in kinds}
        if folder.get("bootleg_post_process_types"):
            self._exact = read("type_mapping_matching")
            self._patterns = [(f"*{p}*", n) for p, n in read("type_mapping_inclusion").items()]


def _for_domains(table: dict[str, Any], domains: list[str], file: Path) -> dict[str, Any]:
    if missing := [domain for domain in domains if domain not in table]:
        raise StartError(f"{file} lacks the model's domain {missing[0]}")
    return {key: value for domain in domains for key, value in table[domain].items()}
