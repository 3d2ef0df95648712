"""ICU's plurals and selects. Each branch is a text of its own, and the rest is a placeholder."""

from collections.abc import Callable, Iterator

import regex

_BRACES = r"(?P<braces>\{(?:[^{}]++|(?&braces))*+\})"
_CHOICE = regex.compile(
    rf"\{{\s*\w+\s*,\s*(?P<kind>plural|selectordinal|select)\s*,(?:[^{{}}]*+{_BRACES})++\s*\}}"
)
_BRANCH = regex.compile(_BRACES)
_COUNT = "{__count}"  # for #, in a form that is protected as a number
MAX_BRACES = 100


def parts(text: str) -> Iterator[str]:
    """All that must be translated for this message."""
    yield text
    for choice in _choices(text):
        for branch in _BRANCH.findall(choice[0], 1):
            yield from parts(_inner(branch, choice))


def assemble(text: str, translated: Callable[[str], str]) -> str:
    """`translated` takes any of its `parts`."""
    answer = translated(text)
    for choice in _choices(text):

        def branch(match: "regex.Match[str]", choice: "regex.Match[str]" = choice) -> str:
            return f"{{{assemble(_inner(match[0], choice), translated).replace(_COUNT, '#')}}}"

        answer = answer.replace(choice[0], f"{{{_BRANCH.sub(branch, choice[0][1:])}", 1)
    return answer


def _choices(text: str) -> "list[regex.Match[str]]":
    return list(_CHOICE.finditer(text)) if 1 < text.count("{") <= MAX_BRACES else []


def _inner(branch: str, choice: "regex.Match[str]") -> str:
    return branch[1:-1] if choice["kind"] == "select" else branch[1:-1].replace("#", _COUNT)
