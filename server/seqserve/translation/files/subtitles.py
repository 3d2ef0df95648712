"""SubRip and WebVTT. Only the cues' text changes, so times, settings and notes stay as they are.

A sentence that runs over several cues is translated whole, and shared out among them again.
"""

import re
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import regex

from seqserve.translation.files.base import Document, DocumentError, Languages, Unit, decoded

MAX_CUES = 8  # of one sentence
MAX_PAUSE = 3.0  # seconds, inside one
LINE_CHARS = 42
NEAR_CHARS = 12  # that a cut moves, to fall at punctuation
_PAUSE = regex.compile(r"(?r)\p{P}(?:</\w+>)*\s*\Z")
_TIME = r"(?:(\d+):)?(\d{1,2}):(\d{1,2})[.,](\d{1,3})"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_NO_CUE = re.compile(r"\ufeff?(?:WEBVTT|NOTE|STYLE|REGION)\b")
# A position, a voice, a speaker's dash or a music sign.
_LEAD = re.compile(r"(?:\{\\[^{}]*\}|<v[ .][^<>]*>|[-–—♪]+\s*|>>\s*|\s+)*")
_TAG = re.compile(r"<(/?)([A-Za-z]+)[^<>]*>")
_ENDS = regex.compile(r"(?r)(?:(?<!\.)[\p{Sentence_Terminal})\]♪][\"'”’]*)(?:\s|</\w+>)*\Z")
_WORD = regex.compile(
    r"(?:<[^<>]*>)*[\p{Han}\p{Hiragana}\p{Katakana}]\p{P}*\s*|(?:<[^<>]*>|\S)+\s*"
)


@dataclass
class _Turn:
    """One speaker's lines in one cue."""

    first: int  # of the file's lines
    lines: list[str]
    start: float
    end: float
    lead: str = ""

    @property
    def text(self) -> str:
        return " ".join(map(str.strip, self.lines)).removeprefix(self.lead)


@dataclass
class _Sentence:
    turns: list[_Turn] = field(default_factory=list)

    @property
    def text(self) -> str:
        return " ".join(turn.text for turn in self.turns)

    def takes(self, turn: _Turn) -> bool:
        last = self.turns[-1]
        is_new = re.search(r"[-–—>♪]", turn.lead) or turn.text.startswith(("(", "["))
        is_near = turn.start - last.end <= MAX_PAUSE and len(self.turns) < MAX_CUES
        return is_near and not is_new and not _ENDS.search(last.text)


def read(data: bytes, languages: Languages, encoding: str) -> Document:
    text = decoded(data, encoding)
    lines, sentences = re.split(r"\r\n|\r|\n", text), list[_Sentence]()
    for turn in _turns(lines):
        if not sentences or not sentences[-1].takes(turn):
            sentences.append(_Sentence())
        sentences[-1].turns.append(turn)
    # SubRip has tags, but no way to escape: & and < are themselves.
    is_vtt = text.lstrip("\ufeff").startswith("WEBVTT")

    def render(answers: list[str]) -> bytes:
        found: list[list[str]] = [[line] for line in lines]
        for sentence, answer in zip(sentences, answers, strict=True):
            answer = answer if is_vtt else _unescaped(answer)
            parts = _shared_out(answer, sentence.turns) if answer != sentence.text else []
            for turn, part in zip(sentence.turns, parts, strict=False):
                found[turn.first : turn.first + len(turn.lines)] = [[] for _ in turn.lines]
                found[turn.first] = _wrapped(turn.lead + part.replace("-->", "->"))
        ending = "\r\n" if "\r\n" in text else "\n"
        return ending.join(line for own in found for line in own).encode()

    units = [
        Unit(one.text if is_vtt else _escaped(one.text), one.turns[0].first + 1, "html")
        for one in sentences
    ]
    return Document(units, render)


def _turns(lines: list[str]) -> list[_Turn]:
    turns: list[_Turn] = []
    times, is_note, is_first = None, False, False
    for at, (line, following) in enumerate(pairwise([*lines, ""])):
        if not line.strip():
            times, is_note = None, False
        elif is_note := is_note or (not times and bool(_NO_CUE.match(line))):
            is_note = not _TIMING.fullmatch(following)
        elif match := _TIMING.fullmatch(line):
            times, is_first = [_seconds(*match.groups()[n : n + 4]) for n in (0, 4)], True
        elif _TIMING.fullmatch(following) and (not times or line.strip().isdigit()):
            times = None  # a cue's number or name
        elif not times:
            problem = "a cue needs times, as in 00:00:01,000 --> 00:00:02,000"
            raise DocumentError(problem, at + 1 + ("->" in following))
        elif is_first or re.match(r"\s*(?:[-–—]|>>|<v[ .])", line):
            lead = _LEAD.match(line.strip())
            turns.append(_Turn(at, [line], times[0], times[1], lead[0] if lead else ""))
            is_first = False
        else:
            turns[-1].lines.append(line)
    return turns


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction}")


def _escaped(text: str) -> str:
    text = text.replace("&", "&amp;")
    return re.sub(r"<(?!/?(?:[bisu]|font[^<>]*)>)", "&lt;", text, flags=re.I)


def _unescaped(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _shared_out(answer: str, turns: list[_Turn]) -> list[str]:
    """By the lengths of the source's parts, and at punctuation where some is near."""
    words = _WORD.findall(answer)
    ends = [0, *accumulate(len(_TAG.sub("", word)) for word in words)]
    sizes = [*accumulate(len(_TAG.sub("", turn.text)) + 1 for turn in turns)]
    bonuses = [0, *(NEAR_CHARS * bool(_PAUSE.search(word)) for word in words)]
    cuts = [0]
    for number, size in enumerate(sizes[:-1], 1):
        wanted, first = ends[-1] * size / sizes[-1], min(cuts[-1] + 1, len(words))
        places = range(first, max(first, len(words) - len(turns) + number) + 1)
        costs = {at: abs(ends[at] - wanted) - bonuses[at] for at in places}
        cuts.append(min(costs, key=costs.__getitem__))
    parts, opened = [""], list[re.Match[str]]()
    for start, end in pairwise([*cuts, len(words)]):
        own = "".join(words[start:end]).strip()
        before = "".join(tag[0] for tag in opened)
        for tag in _TAG.finditer(own):
            opened = opened[:-1] if tag[1] else [*opened, tag]
        after = "".join(f"</{tag[2]}>" for tag in reversed(opened)) if end < len(words) else ""
        parts.append(before + own + after if own else parts[-1])  # then the last one stays up
    return [part or turn.text for part, turn in zip(parts[1:], turns, strict=True)]


def _wrapped(text: str) -> list[str]:
    """In two even lines, if it is too long for one."""
    spaces = [match.start() for match in re.finditer(r" (?![^<>]*>)", text)]
    if len(_TAG.sub("", text)) <= LINE_CHARS or not spaces:
        return [text]
    cut = min(spaces, key=lambda at: abs(at - len(text) / 2))
    return [text[:cut], text[cut + 1 :]]
