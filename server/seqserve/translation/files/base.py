"""What every adapter has."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from lxml import etree

MAX_BYTES = 64 << 20  # of a file
MAX_INFLATED_BYTES = 256 << 20  # of an archive


class DocumentError(ValueError):
    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)


class Unit(NamedTuple):
    """A text that is translated by itself."""

    text: str
    line: int
    text_format: str = "plain"
    ignore_tags: tuple[str, ...] = ()
    splitting_tags: tuple[str, ...] = ()
    is_message: bool = False  # of an interface: its line breaks are meant, and it may have plurals


class Languages(NamedTuple):
    """As BCP 47 tags."""

    source: str | None
    target: str


class Document(NamedTuple):
    units: list[Unit]
    render: Callable[[list[str]], bytes]  # from an answer for each unit. Call it once.
    language: str | None = None  # that the file says its source is in


def is_language(code: str | None, other: str | None) -> bool:
    """Whether these differ at most in their territory or script."""
    one, two = ((own or "").replace("_", "-").split("-")[0].lower() for own in (code, other))
    return bool(one) and one == two


def decoded(data: bytes, encoding: str) -> str:
    """Any byte order mark stays."""
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    except LookupError:
        raise DocumentError(f"the encoding {encoding} is unknown") from None
    else:
        if "\0" not in text:
            return text
        line = text.count("\n", 0, text.index("\0")) + 1
    problem = f"it is not {encoding.upper()}. Save it as UTF-8, or name its --encoding"
    raise DocumentError(problem, line)


def line_numbers(text: str, offsets: Iterable[int]) -> list[int]:
    """Of rising offsets."""
    found, line, last = [], 1, 0
    for at in offsets:
        line, last = line + text.count("\n", last, at), at
        found.append(line)
    return found


def parse_xml(data: bytes | str) -> "etree._Element":
    """No entity is expanded, and nothing outside is loaded."""
    try:
        return etree.fromstring(data, etree.XMLParser(resolve_entities=False, strip_cdata=False))
    except etree.XMLSyntaxError as error:
        raise DocumentError(error.msg.partition(", line ")[0], error.lineno) from None
