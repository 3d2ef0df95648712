"""Plans the update of subtitles or of a Word file, which is written again whole or not at all."""

from seqserve.translation.files.source_file import FileWarning, SourceFile
from seqserve.translation.update.plan import Record, ResultError, Update, digest


def plan_whole(file: SourceFile, source: bytes, result: bytes | None, record: Record) -> Update:
    """Raises DocumentError for a fault of the source's, and ResultError if both have changed."""
    document, source_hash = file.parse(source), digest(source)
    last_source, last_result = record.get("whole", f"{source_hash} -").split()
    if result is not None and last_source == source_hash:
        return Update(document, {}, lambda _: (None, {"whole": f"{source_hash} {last_result}"}))

    def finish(translations: dict[int, str]) -> tuple[bytes, Record]:
        data = file.render(document, list(translations.values()))
        return data, {"whole": f"{source_hash} {digest(data)}"}

    if result is not None and digest(result) != last_result:
        raise ResultError(
            "it was edited, and its source has changed too. A file of this format cannot be "
            "merged, so move it away, and carry the edits over to its new translation"
        )
    outdated = [FileWarning(1, "stale", "It has changed.")]
    return Update(document, dict(enumerate(document.units)), finish, outdated)
