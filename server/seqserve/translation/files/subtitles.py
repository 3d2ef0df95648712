"""SubRip (.srt) and WebVTT (.vtt) subtitles.

Only the cues' text changes, so times, settings and notes stay as they are. A cue has a turn for
each speaker. A sentence that runs over several turns is translated whole, and its translation is
then divided among them in proportion to their lengths.
"""

import re
from dataclasses import dataclass
from itertools import accumulate, count, pairwise

import regex

from seqserve.translation.files.base import (
    DocumentError,
    FileLanguages,
    ParsedFile,
    TranslationUnit,
    decode_text,
)

_MAX_TURNS = 8  # in one sentence
# Between two turns of one sentence, and between two of which the second begins in lower case.
_MAX_PAUSE_SECONDS, _MAX_PAUSE_IN_CLAUSE_SECONDS = 1.0, 3.0
_MAX_LINE_CHARS = 42
_PUNCTUATION_BONUS_CHARS = 12  # how far a cut may move so as to fall at punctuation

_TIME = r"(?:(\d+):)?(\d{1,2}):(\d{1,2})[.,](\d{1,3})"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
# The start of one of WebVTT's blocks that are not cues.
_NOTE = re.compile(r"\ufeff?(?:WEBVTT|NOTE|STYLE|REGION)\b")
_NAME = r"\p{Lu}[\p{Lu}\d .'-]{1,30}:\s+"  # a speaker's, as in ANNA:
# A line that starts with a dash, with >>, with a voice tag or with a name has a new speaker.
_NEW_SPEAKER = regex.compile(rf"\s*(?:[-–—]|>>|<v[ .]|{_NAME})")
# What comes before a turn's words: a position, a voice, a speaker's dash or a music sign.
_PREFIX = regex.compile(rf"(?:\{{\\[^{{}}]*\}}|<v[ .][^<>]*>|[-–—♪]+\s*|>>\s*|{_NAME}|\s+)*")
_TIMESTAMP = re.compile(r"<\d[\d:.]+>")  # from which the words after it are spoken
_CUE_TAG = re.compile(r"</?(?:[bciuv]|lang)(?:[ .][^<>]*)?>|<\d[\d:.]+>")
_STAND_IN = re.compile(r'<span id="(\d+)"[^<>]*>|</span>|<!--(\d+)-->')
_LANGUAGE_HEADER = re.compile(r"\A(\ufeff?WEBVTT.*\n(?:.*\S.*\n)*?Language: *)[\w-]+")
_TAG = re.compile(r"<(?P<slash>/?)(?P<name>[A-Za-z]+)[^<>]*>")
# These two allow closing tags after the punctuation. (?r) makes them search from the end.
_ENDS_IN_PUNCTUATION = regex.compile(r"(?r)\p{P}(?:</\w+>)*\s*\Z")
_ENDS_SENTENCE = regex.compile(  # an ellipsis does not end one
    r"(?r)(?:(?<!\.)[\p{Sentence_Terminal})\]♪][\"'”’]*)(?:\s|</\w+>)*\Z"
)
# A word, with its tags and the space after it. In Chinese and Japanese, each character is one.
_WORD = regex.compile(
    r"(?:<[^<>]*>)*[\p{Han}\p{Hiragana}\p{Katakana}]\p{P}*\s*|(?:<[^<>]*>|\S)+\s*"
)


@dataclass
class _SpeakerTurn:
    """One speaker's lines in one cue."""

    first_line: int  # an index into the file's lines
    lines: list[str]
    start: float  # the cue's times, in seconds
    end: float
    prefix: str  # what comes before its words, and is not translated

    @property
    def text(self) -> str:
        return " ".join(map(str.strip, self.lines)).removeprefix(self.prefix)


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return the file's sentences, as HTML. Raises DocumentError."""
    text = _LANGUAGE_HEADER.sub(rf"\g<1>{languages.target}", decode_text(data, encoding))
    lines = re.split(r"\r\n|\r|\n", text)
    # WebVTT escapes its text as HTML does. SubRip has tags too, but no way to escape & and <.
    is_subrip = not text.lstrip("\ufeff").startswith("WEBVTT")
    sentences = _group_into_sentences(_parse_turns(lines, is_subrip))

    def render(translations: list[str]) -> bytes:
        replacements = [[line] for line in lines]  # the lines to write for each line that was read
        for turns, translation in zip(sentences, translations, strict=True):
            if is_subrip:
                translation = _unescape_subrip(translation)
            else:
                translation = _from_html(translation, _sentence_text(turns))
            if translation == _sentence_text(turns):
                continue
            for turn, share in zip(turns, _divide(translation, turns), strict=True):
                for index in range(turn.first_line, turn.first_line + len(turn.lines)):
                    replacements[index] = []
                share = share.replace("-->", "->")  # or the line could be taken for a cue's times
                replacements[turn.first_line] = _wrap(turn.prefix + share)
        newline = "\r\n" if "\r\n" in text else "\n"
        return newline.join(line for new_lines in replacements for line in new_lines).encode()

    units = []
    for turns in sentences:
        sentence = _sentence_text(turns)
        html = _escape_subrip(sentence) if is_subrip else _to_html(sentence)
        units.append(TranslationUnit(html, line=turns[0].first_line + 1, text_format="html"))
    return ParsedFile(units, render)


def _parse_turns(lines: list[str], is_subrip: bool) -> list[_SpeakerTurn]:
    turns: list[_SpeakerTurn] = []
    times: tuple[float, float] | None = None  # those of the cue that the line is in
    is_in_note = False
    is_first_of_cue = False
    for index, (line, next_line) in enumerate(pairwise([*lines, ""])):
        if line.isspace() and times and not is_subrip:  # in WebVTT, only an empty line ends a cue
            is_first_of_cue = True
        elif not line.strip():
            times = None
            is_in_note = False
        elif is_in_note or (not times and _NOTE.match(line)):
            is_in_note = not _TIMING.fullmatch(next_line)
        elif timing := _TIMING.fullmatch(line):
            times = _seconds(*timing.groups()[:4]), _seconds(*timing.groups()[4:])
            is_first_of_cue = True
        elif _TIMING.fullmatch(next_line) and (not times or line.strip().isdigit()):
            times = None  # the line is the next cue's number or name
        elif not times:
            line_number = index + 1
            if "->" in next_line:  # this line is the cue's number, and the next has the fault
                line_number += 1
            problem = "a cue needs times, as in 00:00:01,000 --> 00:00:02,000"
            raise DocumentError(problem, line_number)
        elif is_first_of_cue or _NEW_SPEAKER.match(line):
            start, end = times
            prefix = _PREFIX.match(line.strip())
            turns.append(_SpeakerTurn(index, [line], start, end, prefix[0] if prefix else ""))
            is_first_of_cue = False
        else:
            turns[-1].lines.append(line)
    return turns


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction}")


def _group_into_sentences(turns: list[_SpeakerTurn]) -> list[list[_SpeakerTurn]]:
    sentences: list[list[_SpeakerTurn]] = []
    for turn in turns:
        if sentences and _continues(sentences[-1], turn):
            sentences[-1].append(turn)
        else:
            sentences.append([turn])
    return sentences


def _continues(sentence: list[_SpeakerTurn], turn: _SpeakerTurn) -> bool:
    """Return whether the turn carries on the sentence of the turns before it."""
    has_new_voice = re.search(r"[-–—>♪:]", turn.prefix)
    describes_sound = turn.text.startswith(("(", "["))
    previous = sentence[-1]
    is_in_clause = turn.text[:1].islower()
    max_pause = _MAX_PAUSE_IN_CLAUSE_SECONDS if is_in_clause else _MAX_PAUSE_SECONDS
    return (
        not has_new_voice
        and not _TIMESTAMP.search(previous.text + turn.text)  # which must stay in its own cue
        and not describes_sound
        and len(sentence) < _MAX_TURNS
        and turn.start - previous.end <= max_pause
        and not _ENDS_SENTENCE.search(previous.text)
    )


def _sentence_text(turns: list[_SpeakerTurn]) -> str:
    return " ".join(turn.text for turn in turns)


def _to_html(text: str) -> str:
    """Write WebVTT's tags as spans, and its timestamps as comments, each with its number."""
    numbers, depth = count(), 0

    def stand_in(tag: re.Match[str]) -> str:
        nonlocal depth
        number, is_closing = next(numbers), tag[0][1] == "/"
        if _TIMESTAMP.fullmatch(tag[0]) or (is_closing and not depth):
            return f"<!--{number}-->"
        depth += -1 if is_closing else 1
        language = re.fullmatch(r"<lang\S* ([\w-]+)>", tag[0])
        attribute = f' lang="{language[1]}"' if language else ""
        return "</span>" if is_closing else f'<span id="{number}"{attribute}>'

    return _CUE_TAG.sub(stand_in, text)


def _from_html(translation: str, source: str) -> str:
    """Undo `_to_html`. The timestamps keep their order, wherever their words have gone."""
    tags, timestamps = _CUE_TAG.findall(source), iter(_TIMESTAMP.findall(source))
    open_names: list[str] = []

    def original(stand_in: re.Match[str]) -> str:
        number = stand_in[1] or stand_in[2]
        if not number or int(number) >= len(tags):
            return f"</{open_names.pop()}>" if open_names else stand_in[0]
        tag: str = tags[int(number)]
        if stand_in[1]:
            open_names.append(re.split("[ .>]", tag[1:])[0])
        return next(timestamps, "") if _TIMESTAMP.fullmatch(tag) else tag

    return _STAND_IN.sub(original, translation)


def _escape_subrip(text: str) -> str:
    """Escape each & and <, except in SubRip's own tags: b, i, s, u and font."""
    text = text.replace("&", "&amp;")
    return re.sub(r"<(?!/?(?:[bisu]|font[^<>]*)>)", "&lt;", text, flags=re.IGNORECASE)


def _unescape_subrip(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _divide(translation: str, turns: list[_SpeakerTurn]) -> list[str]:
    """Return each turn's share of a sentence's translation.

    A tag that is open at a cut is closed there, and opened again in the next share.
    """
    words = _WORD.findall(translation)
    shares = []
    share = ""
    open_tags: list[re.Match[str]] = []
    for turn, (start, end) in zip(turns, pairwise(_find_cuts(words, turns)), strict=True):
        text = "".join(words[start:end]).strip()
        # If the words have run out, the share before stays on the screen.
        if text:
            share = "".join(tag[0] for tag in open_tags) + text
            for tag in _TAG.finditer(text):
                open_tags = open_tags[:-1] if tag["slash"] else [*open_tags, tag]
            if end < len(words):
                share += "".join(f"</{tag['name']}>" for tag in reversed(open_tags))
        shares.append(share or turn.text)
    return shares


def _find_cuts(words: list[str], turns: list[_SpeakerTurn]) -> list[int]:
    """Return the index of each turn's first word, and then the number of words.

    The cuts follow the lengths of the turns' own texts, and move to punctuation where some is near.
    """
    # For a cut before each word, and after the last: the characters before it, and its bonus.
    offsets = [0, *accumulate(_visible_length(word) for word in words)]
    bonuses = [0] + [
        _PUNCTUATION_BONUS_CHARS if _ENDS_IN_PUNCTUATION.search(word) else 0 for word in words
    ]
    source_ends = list(accumulate(_visible_length(turn.text) + 1 for turn in turns))

    cuts = [0]
    for turns_before, source_end in enumerate(source_ends[:-1], 1):
        ideal_offset = offsets[-1] * source_end / source_ends[-1]
        # Give this turn at least one word, and if possible leave one for each turn after it.
        earliest = min(cuts[-1] + 1, len(words))
        latest = max(earliest, len(words) - (len(turns) - turns_before))
        costs = {
            cut: abs(offsets[cut] - ideal_offset) - bonuses[cut]
            for cut in range(earliest, latest + 1)
        }
        cuts.append(min(costs, key=costs.__getitem__))
    return [*cuts, len(words)]


def _wrap(text: str) -> list[str]:
    """Return the text as one line, or as two even ones if it is too long for one."""
    spaces = [space.start() for space in re.finditer(r" (?![^<>]*>)", text)]  # outside any tag
    if _visible_length(text) <= _MAX_LINE_CHARS or not spaces:
        return [text]
    cut = min(spaces, key=lambda offset: abs(offset - len(text) / 2))
    return [text[:cut], text[cut + 1 :]]


def _visible_length(text: str) -> int:
    return len(_TIMESTAMP.sub("", _TAG.sub("", text)))
