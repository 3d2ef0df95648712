"""Finds the sources in a folder, and names each result as its framework does."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from seqserve.text.languages import LanguageTag, parse_language, parse_tag
from seqserve.translation.files.headings import Site, linked_fragments
from seqserve.translation.files.source_file import SUFFIXES, TEXT_FORMATS
from seqserve.translation.update.lock import LOCK_NAME

_LANGUAGE = r"[a-z]{2}(?:[-_](?:[A-Z][a-z]{3}|r?[A-Z]{2}|419))*"
_LANGUAGE_AT_END = re.compile(rf"(?:\A|(?<=[._-])){_LANGUAGE}\Z")
_MARKED_FOLDER = re.compile(
    rf"(?:values-)?(?P<language>{_LANGUAGE})(?:\.lproj)?|values-b\+(?P<tag>.*)"
)
_WITH_UNDERSCORES = (".arb", ".po", ".pot", ".properties")  # their tools write pt_BR
_NOT_SOURCES = re.compile(
    r"(?:package(?:-lock)?|[tj]sconfig.*|composer|manifest|Contents)\.json|(?:requirements.*|robots)\.txt"
    r"|(?:gradle.*|local|application.*|log4j.*)\.properties"
)
_PAGES = (".markdown", ".md", ".mdx")
_SITE_CONFIGS = re.compile(r"mkdocs\.ya?ml|docusaurus\.config\.\w+|hugo\.\w+|\.vitepress")


class Input(NamedTuple):
    """A file to translate."""

    path: Path
    folder: Path | None  # that it was found in, if the caller did not name it


class Naming(NamedTuple):
    """Names the results of one run."""

    source: str  # the sources' language, as it may be in their paths
    output: str | None  # the --output flag
    has_one_result: bool
    is_update: bool

    def result_of(self, source: Input, target: str) -> Path:
        """Return where a file's translation goes."""
        path, output = source.path, self.output
        relative = path.relative_to(source.folder) if source.folder else Path(path.name)
        if not output:
            return self.beside(path, target)
        if re.search(r"\{(?:lang|path|name|ext)\}", output):
            suffix = _result_suffix(path)
            fields = {"lang": target, "name": path.stem, "ext": suffix[1:]}
            fields["path"] = str(relative.with_suffix(suffix))
            named = Path(re.sub(r"\{(\w+)\}", lambda field: fields.get(field[1], field[0]), output))
            names_a_file = (
                re.search(r"\{(?:path|ext)\}", output) or named.suffix.lower() in SUFFIXES
            )
            return named if names_a_file else named / fields["path"]
        if self.has_one_result and Path(output).suffix and not Path(output).is_dir():
            return Path(output)
        return Path(output, self.beside(relative, target, is_elsewhere=True))

    def beside(self, path: Path, target: str, is_elsewhere: bool = False) -> Path:
        """Return the path that a framework expects: `de.json` for `en.json`, and so on."""
        suffix, stem = _result_suffix(path), path.stem
        if suffix == ".xcstrings" and not is_elsewhere:  # one catalog has every language
            return path
        tag = parse_language(target)
        code = target if parse_tag(target) or not tag else tag.bcp47
        code = code.replace("-", "_") if suffix.lower() in _WITH_UNDERSCORES else code
        if self.is_update and path.suffix == ".pot" and not is_elsewhere:
            catalog = path.with_name(f"{code}.po")  # where gettext's own tools keep it
            if catalog.exists() and len(list(path.parent.glob("*.pot"))) == 1:
                return catalog
        if (marked := self._marked_stem(path)) is not None:
            return path.with_name(marked + code + suffix)
        for depth, folder in enumerate(path.parents):
            if name := self._folder_for(folder.name, code, tag, depth, suffix):
                return folder.with_name(name) / path.relative_to(folder).with_suffix(suffix)
        return path.with_name(f"{stem}{'_' if suffix == '.properties' else '.'}{code}{suffix}")

    def names_the_source(self, path: Path) -> bool:
        """Return whether the file's own name, or its folder's, says that it is in `source`."""
        return self._marked_stem(path) is not None or self._is_source(path.parent.name)

    def _marked_stem(self, path: Path) -> str | None:
        """Return the part of a file's name before the source's language, if it ends in that."""
        match = _LANGUAGE_AT_END.search(path.stem)
        return path.stem[: match.start()] if match and self._is_source(match[0]) else None

    def _folder_for(
        self, name: str, code: str, tag: LanguageTag | None, depth: int, suffix: str
    ) -> str | None:
        marked = _MARKED_FOLDER.fullmatch(name)
        if name not in ("Base.lproj", "values") and not (
            marked and self._is_source(marked["language"])
        ):
            return None
        if name.startswith("values"):
            if depth or suffix != ".xml" or not tag:
                return None
            if tag.script or (tag.territory or "").isdigit():
                return "values-b+" + tag.bcp47.replace("-", "+")
            return "values-" + tag.bcp47.replace("-", "-r")
        return code + ".lproj" * name.endswith(".lproj")

    def _is_source(self, code: str | None) -> bool:
        return _language_of(code or "") == _language_of(self.source) and bool(
            _language_of(code or "")
        )


@cache
def _language_of(code: str) -> str | None:
    tag = parse_tag(code.replace("-r", "-")) if re.fullmatch(_LANGUAGE, code) else None
    return tag.code if tag else None


def _result_suffix(path: Path) -> str:
    return ".po" if path.suffix.lower() == ".pot" else path.suffix


def find_sources(folder: Path, naming: Naming, targets: list[str]) -> tuple[list[Input], int]:
    """Return a folder's sources, and the number of its other files that are not translations."""
    files = [path for path in _walk(folder) if path.name != LOCK_NAME]
    supported = [Input(path, folder) for path in files if _may_be_a_source(path, naming)]
    # A translation is a file that would be another's result, in any language that a name here has.
    codes = {
        *targets,
        *(code for file in supported for code in _codes_in(file.path.relative_to(folder))),
    }
    codes = {code for code in codes if _language_of(code) != _language_of(naming.source)}
    results = {
        result
        for file in supported
        for code in codes
        for result in {naming.beside(file.path, code), naming.result_of(file, code)}
        if result != file.path
    }
    results = {Path(os.path.abspath(path)) for path in results}
    wanted = {_language_of(target) for target in targets} - {None}
    sources = [
        file
        for file in supported
        if Path(os.path.abspath(file.path)) not in results
        and not _is_named_for(file.path.relative_to(folder), wanted, naming)
    ]
    # Where a template and a catalog in the source's language both exist, the catalog is the source.
    if any(file.path.suffix == ".po" and _is_in(file.path, naming.source) for file in sources):
        sources = [file for file in sources if file.path.suffix != ".pot"]
    others = {*files} - {file.path for file in supported}
    return sources, sum(Path(os.path.abspath(path)) not in results for path in others)


def _may_be_a_source(path: Path, naming: Naming) -> bool:
    if path.suffix.lower() in (".yaml", ".yml"):  # most are some tool's settings
        return naming.names_the_source(path)
    return path.suffix.lower() in SUFFIXES and not _NOT_SOURCES.fullmatch(path.name)


def _is_in(path: Path, language: str) -> bool:
    return _language_of(language) in map(_language_of, _codes_in(path))


def _is_named_for(path: Path, languages: set[str | None], naming: Naming) -> bool:
    """True for a result whose source is gone, or is a template with another name."""
    codes = {_language_of(code) for code in _codes_in(path)}
    is_catalog = path.suffix in (".po", ".strings", ".xml")
    others = codes - {_language_of(naming.source)}
    return bool(others if is_catalog else others & languages)


def _codes_in(path: Path) -> Iterator[str]:
    """Yield what may be a language in a path. In a page's name, as in how-to.md, it needs a dot."""
    for folder in path.parts[:-1]:
        if marked := _MARKED_FOLDER.fullmatch(folder):
            code = (marked["language"] or marked["tag"]).replace("-r", "-").replace("+", "-")
            yield from [code] if _language_of(code) else ()
    if (match := _LANGUAGE_AT_END.search(path.stem)) and _language_of(match[0]):
        is_a_word = path.stem[: match.start()].endswith(("-", "_"))
        if not is_a_word or path.suffix.lower() not in (*TEXT_FORMATS, ".docx", ".xml"):
            yield match[0]


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "node_modules")
        yield from (Path(parent, name) for name in sorted(names) if name[0] != ".")


def site_of(source: Input) -> Site:
    """Return what a Markdown file must know of the pages around it."""
    if source.path.suffix.lower() not in _PAGES:
        return Site()
    folder = (source.folder or source.path.parent).absolute()
    return _site_at(folder, is_whole_folder=bool(source.folder))


@cache
def _site_at(folder: Path, is_whole_folder: bool) -> Site:
    pages = _walk(folder) if is_whole_folder else folder.iterdir()
    has_heading_ids = False
    for parent in (folder, *folder.parents):
        names = os.listdir(parent) if os.access(parent, os.R_OK) else []
        if config := next(filter(_SITE_CONFIGS.fullmatch, names), None):
            is_mkdocs = config.startswith("mkdocs")
            has_heading_ids = not is_mkdocs or b"attr_list" in (parent / config).read_bytes()
            pages = _walk(parent)
        if config or ".git" in names:
            break
    linked: set[str] = set()
    for page in pages:
        if page.suffix.lower() in _PAGES and page.is_file() and os.access(page, os.R_OK):
            linked |= linked_fragments(page.read_text("utf-8", "replace"))
    return Site(sorted(linked), has_heading_ids)
