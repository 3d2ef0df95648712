"""Keeps links to a Markdown file's headings alive, by giving a translated heading its old id."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple
from urllib.parse import unquote

from seqserve.translation.markup.docs_sites import SiteView
from seqserve.translation.markup.markdown import parse_events

_LINK = re.compile(
    r"""(?:\]\(|\]:[ \t]+|href=["']|\bto=["']|ref ")<?([^\s#()<>"']*)#([^\s()<>"']+)"""
)
_HAS_ID = re.compile(r"(?m)^#.*\{:? ?#[\w-]+ ?\}")


class Site(NamedTuple):
    """What is known of the other pages around a file."""

    linked: Collection[str] = ()  # the fragments that they link to
    has_heading_ids: bool = False  # its tools read `{#id}`. Otherwise an id needs an HTML anchor.


def linked_fragments(text: str) -> set[str]:
    """Return the fragments that a page links to, in itself or in its site."""
    return {unquote(fragment) for page, fragment in _LINK.findall(text) if "//" not in page}


def anchors_by_block(text: str, blocks: Iterable[str], site: Site) -> list[tuple[str, ...]]:
    """Return, for each heading of each block, what to add after its translation, or ""."""
    linked = {*site.linked, *linked_fragments(text)}
    has_heading_ids = site.has_heading_ids or _HAS_ID.search(text)
    seen = Counter[str]()
    anchors = []
    for block in blocks:
        in_block = []
        for title, _, has_id in _headings(block) if linked else ():
            # GitHub, Hugo and Docusaurus keep every space as a hyphen, and MkDocs joins them.
            github = re.sub(r"[^\w\- ]", "", title.lower().strip()).replace(" ", "-")
            repeat, seen[github] = seen[github], seen[github] + 1
            slugs = [github, re.sub("-+", "-", github).strip("-")]
            slugs = [f"{slugs[0]}-{repeat}", f"{slugs[1]}_{repeat}"] if repeat else slugs
            slug = next((slug for slug in slugs if slug in linked and not has_id), None)
            anchor = f" {{#{slug}}}" if has_heading_ids else f' <a id="{slug}"></a>'
            in_block.append(anchor if slug else "")
        anchors.append(tuple(in_block) if any(in_block) else ())
    return anchors


def with_anchors(source: str, translation: str, anchors: tuple[str, ...]) -> str:
    """Add the anchors to those headings of a translated block that have changed and lack one."""
    if not anchors:
        return translation
    headings = zip(_headings(source), _headings(translation), anchors, strict=False)
    for (old_title, _, _), (title, end, has_id), anchor in reversed(list(headings)):
        if title != old_title and not has_id and anchor.strip() not in translation:
            translation = translation[:end] + anchor + translation[end:]
    return translation


def _headings(block: str) -> list[tuple[str, int, bool]]:
    """Return each heading's words, the end of its content, and whether it has an id."""
    if not re.search(r"#|\n[=-]", block):
        return []
    view, headings, title, end = SiteView(block, 0, len(block)).text, [], None, 0
    has_id = False
    for event in parse_events(view):
        if event.tag == "Heading" and event.kind == "Start":
            is_real = view[event.start] == block[event.start]  # and not some site's syntax
            title, has_id = "" if is_real else None, bool(event.value["id"])
        elif event.tag == "Heading" and title is not None:
            headings.append((title, end, has_id))
            title = None
        elif title is not None:
            end = max(end, event.end)
            is_hidden = view[event.start : event.end] != block[event.start : event.end]
            if event.kind in ("Code", "Text"):
                title += re.sub("%\u01bf*%", "", event.value) if is_hidden else event.value
    return headings
