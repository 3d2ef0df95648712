"""What each of genienlp's tasks does to a field on the way in, and to an answer on the way out.

Genie's client sends text that is already split into words by spaces. A field holds either natural
language or a program in ThingTalk, and values in it are placeholders, such as QUOTED_STRING_0.
"""

import re
import unicodedata
from dataclasses import dataclass

_PLACEHOLDER = re.compile(r"[A-Z]+_")
# A model knows QUOTED_STRING_0 as STRING_0, and GENERIC_ENTITY_a_0 as ENTITY_a_0.
_PLACEHOLDER_PREFIX = re.compile(r"^(QUOTED_(?=STRING_)|GENERIC_(?=ENTITY_))")
_CLOSING_PUNCTUATION = frozenset(",.?!:)]}")
_CJK = (
    "[\u2e80-\u2eff\u3001\u3002\u3040-\u30ff\u3300-\u4dbf\u4e00-\u9fff\uf900-\ufaff\ufe30-\ufe4f"
    "！，？\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f]"
)
_SPACE_BETWEEN_CJK = re.compile(f"{_CJK} {_CJK}")


@dataclass(frozen=True)
class GenieTask:
    """The ways in which genienlp's tasks differ."""

    is_almond: bool = True  # if not, none of the rules below applies, and nothing is even trimmed
    program_fields: tuple[str, ...] = ()  # the fields that hold ThingTalk
    utterance: str | None = None  # the field in which entities are marked
    shortens_placeholders: bool = True
    implies_dialogue: bool = False  # `$dialogue` is left out of the context and the output


GENERIC = GenieTask(is_almond=False)
_CONTEXTUAL = GenieTask(program_fields=("context",), utterance="question")
_NLU = GenieTask(program_fields=("context",), utterance="question", implies_dialogue=True)
_NATURAL = GenieTask(utterance="context", shortens_placeholders=False)
_TASKS = {
    "almond": GenieTask(utterance="context"),
    "almond_dialogue_nlu": _NLU,
    "almond_dialogue_nlu_agent": _NLU,
    "almond_dialogue_nlg": GenieTask(program_fields=("context", "question")),
    "almond_dialogue_policy": _CONTEXTUAL,
    "contextual_almond": _CONTEXTUAL,
    "reverse_almond": GenieTask(program_fields=("context",), utterance="context"),
    "almond_translate": _NATURAL,
    "almond_natural_seq2seq": _NATURAL,
}


def find_task(name: str) -> GenieTask:
    """Return the task of this name, ignoring anything after a dot. An unknown task is generic."""
    return _TASKS.get(name.partition(".")[0], GENERIC)


@dataclass
class GenieWord:
    """What stands between two spaces of a field."""

    start: int  # in the field as it was sent
    end: int
    text: str  # as the model is to read it
    space_before: str = " "

    @property
    def is_placeholder(self) -> bool:
        return bool(_PLACEHOLDER.match(self.text))


def join_words(words: list[GenieWord]) -> str:
    """Return the words' text as the model is to read it."""
    return "".join(word.space_before + word.text for word in words)


def preprocess(
    task: GenieTask, field: str, text: str, *, lower: bool, detokenize: bool
) -> list[GenieWord]:
    """Split a field into words, and rewrite them as genienlp does for this task.

    `lower` and `detokenize` are the model's training arguments `lower` and
    `almond_detokenize_sentence`.
    """
    words = []
    position = 0
    for written in text.rstrip("\n").split(" "):
        normalized = unicodedata.normalize("NFD", written)
        if lower:
            normalized = normalized.lower()
        words.append(GenieWord(position, position + len(written), normalized))
        position += len(written) + 1

    if task.is_almond:
        if task.implies_dialogue and field == "context" and text.startswith("$dialogue "):
            del words[0]
        _rewrite(words, task, is_program=field in task.program_fields, detokenize=detokenize)
        words = _strip(words)
    if words:
        words[0].space_before = ""
    return words


def postprocess(task: GenieTask, text: str, detokenize: bool) -> str:
    """Return the model's output in the form that Genie's client expects."""
    if not task.is_almond:
        return text
    if detokenize:
        text = re.sub(_CJK, r" \g<0> ", text)
    text = " ".join(map(_restore_placeholder, text.split()))
    if task.implies_dialogue and not text.startswith("$"):
        return f"$dialogue {text}"
    return text


def _rewrite(words: list[GenieWord], task: GenieTask, is_program: bool, detokenize: bool) -> None:
    """Shorten placeholders, and then either join up punctuation or split a program's names."""
    is_quoted = False
    previous = ""
    for word in words:
        if task.shortens_placeholders:
            word.text = _PLACEHOLDER_PREFIX.sub("", word.text)
        if word.text == '"':
            is_quoted = not is_quoted
        is_code = is_program and not is_quoted
        if detokenize:
            is_closing = word.text in _CLOSING_PUNCTUATION or word.text.startswith("'")
            continues_cjk = _SPACE_BETWEEN_CJK.match(f"{previous[-1:]} {word.text}")
            if continues_cjk or (is_closing and not is_code):
                word.space_before = ""
        elif is_code and not word.is_placeholder and not word.text.startswith(("@", "^^")):
            word.text = word.text.replace("_", " ")  # but not in a device's or a type's name
        previous = word.text


def _strip(words: list[GenieWord]) -> list[GenieWord]:
    """Remove the white space from both ends, as `str.strip` would from the joined text."""
    nonblank = [index for index, word in enumerate(words) if word.text.strip()]
    if not nonblank:
        return []
    words = words[nonblank[0] : nonblank[-1] + 1]
    words[0].text = words[0].text.lstrip()
    words[-1].text = words[-1].text.rstrip()
    return words


def _restore_placeholder(word: str) -> str:
    if word.startswith("STRING_"):
        return f"QUOTED_{word}"
    if word.startswith("ENTITY_"):
        return f"GENERIC_{word}"
    return word
