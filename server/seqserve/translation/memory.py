"""A translation memory: translations that people have made, which are reused for the same text.

Only an exact match counts, and only if it has the placeholders and tags of its source.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from weakref import WeakValueDictionary

from seqserve.contract.errors import StartError
from seqserve.formats.model_folder import fingerprint_files
from seqserve.text.languages import LanguageTag, parse_tag
from seqserve.translation.markup import ElementRules, MarkupError
from seqserve.translation.markup.skeleton import skeleton_of
from seqserve.translation.message.skeleton import arguments_of

_Key = str | tuple[str, int]  # a text, with its count if it is one form of a plural
_AMBIGUOUS = ""  # stands for a text that has several translations, as "Open" may have
_parse_tag = lru_cache(1024)(parse_tag)


class TranslationMemory:
    """The units of one file."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        """Raises StartError if the file cannot be read."""
        # The readers of files are not otherwise needed in the front.
        from seqserve.translation.files.base import DocumentError
        from seqserve.translation.files.memory_files import read_memory

        self.name = path.name
        self._tables: dict[tuple[str, str], dict[_Key, str]] = {}  # by their languages
        try:
            for source, target, text, translation, count, *_ in read_memory(path, encoding):
                table = self._tables.setdefault((source, target), {})
                key: _Key = text.strip() if count is None else (text.strip(), count)
                translation = translation.strip()
                if translation and table.setdefault(key, translation) != translation:
                    table[key] = _AMBIGUOUS
        except (DocumentError, OSError) as error:
            raise StartError(f"{path}: {getattr(error, 'strerror', None) or error}") from None

    def find(
        self, text: str, count: int | None, source: LanguageTag | None, target: LanguageTag
    ) -> str | None:
        """Return the translation of exactly this text, if there is one."""
        key: _Key = text if count is None else (text, count)
        for (source_code, target_code), table in self._tables.items():
            if (translation := table.get(key)) and _serves(_parse_tag(target_code), target):
                written_in = _parse_tag(source_code)
                if not (source and written_in) or written_in.code == source.code:
                    return translation
        return None


# Models that name the same unchanged file share one copy of it.
_loaded: WeakValueDictionary[str, TranslationMemory] = WeakValueDictionary()


def load_memories(paths: Sequence[str], encoding: str | None) -> list[TranslationMemory]:
    """Return the memory in each file. Raises StartError."""
    memories = []
    for path in (Path(name).expanduser() for name in paths):
        key = repr([path, fingerprint_files([str(path)]), encoding])
        memories.append(_loaded.get(key) or TranslationMemory(path, encoding))
        _loaded[key] = memories[-1]
    return memories


def fits(text: str, translation: str, text_format: str, is_plural: bool) -> bool:
    """Return whether a translation has its source's placeholders and tags.

    One form of a plural may leave out its count, or show it where the source does not.
    """
    try:
        differences = arguments_of(text) ^ arguments_of(translation)
    except MarkupError:
        return False
    if len(differences) > is_plural or any(name.startswith("<") for name in differences):
        return False
    if text_format in ("message", "plain"):
        return True
    before, after = (skeleton_of(side, text_format, ElementRules()) for side in (text, translation))
    return before == after


def _serves(language: LanguageTag | None, wanted: LanguageTag) -> bool:
    """A memory for `pt` serves `pt-BR`, but one for `pt-PT` does not."""
    if not language or language.code != wanted.code:
        return False
    return not (language.territory and wanted.territory) or language.territory == wanted.territory
