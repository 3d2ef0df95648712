"""Translates ICU messages with plurals and selects, such as `{n, plural, one {# file} ...}`.

In the message itself, such a choice is protected as any placeholder is. Each of its branches is
translated as a text of its own, and is then put back into the choice.
"""

from collections.abc import Callable

import regex

MAX_BRACES = 100  # a message with more is not searched for choices

_BRACES = r"(?P<braces>\{(?:[^{}]++|(?&braces))*+\})"
_CHOICE = regex.compile(
    rf"\{{\s*\w+\s*,\s*(?P<kind>plural|selectordinal|select)\s*,(?:[^{{}}]*+{_BRACES})++\s*\}}"
)
_BRANCH = regex.compile(_BRACES)
_COUNT = "{__count}"  # stands for #, in a form that is protected as a number


def assemble_message(message: str, translate: Callable[[str], str]) -> str:
    """Return the translated message. `translate` gives the translation of any of its texts."""
    translation = translate(message)
    for choice in _choices(message):
        translation = translation.replace(choice[0], _assemble_choice(choice, translate), 1)
    return translation


def _assemble_choice(choice: "regex.Match[str]", translate: Callable[[str], str]) -> str:
    def assemble_branch(branch: "regex.Match[str]") -> str:
        translation = assemble_message(_branch_text(branch[0], choice["kind"]), translate)
        return "{" + translation.replace(_COUNT, "#") + "}"

    return "{" + str(_BRANCH.sub(assemble_branch, choice[0][1:]))


def _choices(message: str) -> "list[regex.Match[str]]":
    return list(_CHOICE.finditer(message)) if 1 < message.count("{") <= MAX_BRACES else []


def _branch_text(branch: str, kind: str) -> str:
    """Return what is inside a branch's braces. In a plural, # is the count."""
    text = branch[1:-1]
    return text if kind == "select" else text.replace("#", _COUNT)
