"""Plans the update of a file of keyed strings. Its record has two hashes for each key: that of the
last source, and that of the model's translation, by which a reviewer's edit is told."""

import re
from collections.abc import Iterator

from seqserve.translation.files.base import FORM_SEPARATOR, DocumentError, TranslationUnit
from seqserve.translation.files.outline import Outline, merge
from seqserve.translation.files.source_file import FileWarning, SourceFile
from seqserve.translation.memory import fits
from seqserve.translation.update.plan import Record, ResultError, Update, digest, replaced_review

_BY_A_PERSON = "-"  # in place of the second hash
# Two texts that are alike in these have the same arguments, and are spared a full parse.
_MAY_BE_AN_ARGUMENT = re.compile(r"\{[^{}]*+\}|<[^<>]*+>|[%$@:{}<]\S*+")


def plan_keyed(file: SourceFile, source: bytes, result: bytes | None, record: Record) -> Update:
    """Raises DocumentError for a fault of the source's, and ResultError for the result's."""
    try:
        old = None if result is None else file.outline_of_result(result)
    except DocumentError as error:
        raise ResultError(error) from None
    document = file.parse(source, old.plural_forms if old else "")
    indices: dict[str, list[int]] = {}  # of each key's units
    for index, unit in enumerate(document.units):
        indices.setdefault(unit.key, []).append(index)
    sources = {
        key: digest(FORM_SEPARATOR.join(document.units[index].text for index in of_key))
        for key, of_key in indices.items()
    }
    last: dict[str, list[str]] = {key: text.split() for key, text in record.get("keys", {}).items()}
    current = {key: entry.message for key, entry in old.leaves.items()} if old else {}
    # A string whose key has changed, or that has moved in a list, takes its translation with it.
    vacated = {
        source_hash: key
        for key, (source_hash, _) in last.items()
        if sources.get(key) != source_hash and current.get(key) and not (old and old.retire)
    }
    moved: dict[str, str] = {}  # the old key, by the new
    changed: set[str] = set()
    update = Update(document, {}, lambda translations: finish(translations))
    for key, of_key in indices.items():
        unit, translation = document.units[of_key[0]], current.get(key)
        is_stale = key in last and last[key][0] != sources[key]
        is_stale |= bool(
            old and key in old.leaves and old.leaves[key].origin not in (None, unit.text)
        )
        if not is_stale and (translation or (translation == unit.text == "")):
            continue
        changed.add(key)
        code = "stale" if translation else "missing"
        update.outdated.append(FileWarning(unit.line, code, f"{key!r} needs translating."))
        if sources[key] in vacated and len(of_key) == 1 and unit.plural_count is None:
            moved[key] = vacated[sources[key]]
        else:
            for index in of_key:
                unit = document.units[index]
                update.pending[index] = unit._replace(existing=None) if old else unit
    removed = {key for key in last if key not in sources and key in current}
    update.outdated += [
        FileWarning(1, "stale", f"{key!r} has no source.") for key in sorted(removed)
    ]

    def is_by_a_person(key: str) -> bool:
        return key not in last or last[key][1] != digest(current[key] or "")

    for key in sorted((changed if old and old.retire else changed | removed) - {*moved.values()}):
        if (translation := current.get(key)) and is_by_a_person(key):
            line = document.units[indices[key][0]].line if key in indices else 1
            update.replaced_reviews.append(replaced_review(line, translation))

    def find_mismatches() -> list[FileWarning]:
        kept = (key for key in indices if key not in changed and is_by_a_person(key))
        units = ((key, [document.units[index] for index in indices[key]]) for key in kept)
        return [
            warning for key, forms in units for warning in _mismatches(forms, current[key] or "")
        ]

    def finish(translations: dict[int, str]) -> tuple[bytes | None, Record]:
        data, written = None, {}
        if old is None or changed or removed:
            for key, old_key in moved.items():
                translations[indices[key][0]] = current[old_key] or ""
            texts = [
                translations.get(index, unit.existing or unit.text)
                for index, unit in enumerate(document.units)
            ]
            data = file.render(document, texts)
            fresh = file.outline_of_result(data)
            written = {key: fresh.leaves[key].message for key in changed if key in fresh.leaves}
            if old and result:
                data = _merged(file, result, old, fresh, changed, removed)
        keys = {}
        for key, source_hash in sources.items():
            by = last.get(moved.get(key, key), ["", _BY_A_PERSON])[1]
            is_new = key in written and key not in moved
            keys[key] = f"{source_hash} {digest(written[key] or '') if is_new else by}"
        return data, {"keys": keys}

    update.find_mismatches = find_mismatches
    return update


def _merged(
    file: SourceFile,
    result: bytes,
    old: Outline,
    new: Outline,
    changed: set[str],
    removed: set[str],
) -> bytes:
    encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(result[:2])
    text = merge(old, new, changed, removed)
    data = ("\ufeff" + text).encode(encoding) if encoding else text.encode()
    try:
        file.outline_of_result(data)
    except DocumentError as error:
        raise ResultError(f"it would not be valid once updated, at {error}") from None
    return data


def _mismatches(units: list[TranslationUnit], message: str) -> Iterator[FileWarning]:
    for unit, form in zip(units, message.split(FORM_SEPARATOR), strict=False):
        may_differ = _MAY_BE_AN_ARGUMENT.findall(unit.text) != _MAY_BE_AN_ARGUMENT.findall(form)
        if may_differ and not fits(unit.text, form, "message", unit.plural_count is not None):
            problem = f"{unit.key!r} has other placeholders or tags than its source: {form!r}"
            yield FileWarning(unit.line, "mismatch", problem)
