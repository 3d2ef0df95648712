"""What each of genienlp's tasks does to a field on the way in, and to an answer on the way out."""

import re
import unicodedata
from dataclasses import dataclass

_PLACEHOLDER = re.compile(r"[A-Z]+_")
_LONG_PREFIX = re.compile(r"^(QUOTED_(?=STRING_)|GENERIC_(?=ENTITY_))")
_RESTORED = {"STRING_": "QUOTED_", "ENTITY_": "GENERIC_"}
_CLOSING = frozenset(",.?!:)]}")
_CJK = (
    "[\u2e80-\u2eff\u3001\u3002\u3040-\u30ff\u3300-\u4dbf\u4e00-\u9fff\uf900-\ufaff\ufe30-\ufe4f"
    "！，？\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f]"
)
_BETWEEN_CJK = re.compile(f"{_CJK} {_CJK}")


@dataclass(frozen=True)
class Task:
    almond: bool = True  # else no rule applies, not even trimming
    programs: tuple[str, ...] = ()  # the fields that hold ThingTalk
    utterance: str | None = None
    short_placeholders: bool = True
    implies_dialogue: bool = False  # `$dialogue` is left out of the context and the output


GENERIC = Task(almond=False)
_CONTEXTUAL = Task(programs=("context",), utterance="question")
_NLU = Task(programs=("context",), utterance="question", implies_dialogue=True)
_NATURAL = Task(utterance="context", short_placeholders=False)
TASKS = {
    "almond": Task(utterance="context"),
    "almond_dialogue_nlu": _NLU,
    "almond_dialogue_nlu_agent": _NLU,
    "almond_dialogue_nlg": Task(programs=("context", "question")),
    "almond_dialogue_policy": _CONTEXTUAL,
    "contextual_almond": _CONTEXTUAL,
    "reverse_almond": Task(programs=("context",), utterance="context"),
    "almond_translate": _NATURAL,
    "almond_natural_seq2seq": _NATURAL,
}


def find_task(name: str) -> Task:
    return TASKS.get(name.partition(".")[0], GENERIC)


@dataclass
class Token:
    """What stands between two spaces of a field."""

    start: int  # in the field as sent
    end: int
    text: str  # as the model is to read it
    space: str = " "  # before it

    @property
    def is_placeholder(self) -> bool:
        return bool(_PLACEHOLDER.match(self.text))


def tokens(task: Task, field: str, text: str, lower: bool, detokenize: bool) -> list[Token]:
    found = []
    position = 0
    for word in text.rstrip("\n").split(" "):
        plain = unicodedata.normalize("NFD", word)
        found.append(Token(position, position + len(word), plain.lower() if lower else plain))
        position += len(word) + 1
    if task.almond:
        if task.implies_dialogue and field == "context" and text.startswith("$dialogue "):
            del found[0]
        _rewrite(found, task, field in task.programs, detokenize)
        written = [index for index, token in enumerate(found) if token.text.strip()]
        found = found[written[0] : written[-1] + 1] if written else []
        if found:
            found[0].text = found[0].text.lstrip()
            found[-1].text = found[-1].text.rstrip()
    if found:
        found[0].space = ""
    return found


def _rewrite(found: list[Token], task: Task, is_program: bool, detokenize: bool) -> None:
    quoted = False
    previous = ""
    for token in found:
        if task.short_placeholders:
            token.text = _LONG_PREFIX.sub("", token.text)
        quoted ^= token.text == '"'
        is_code = is_program and not quoted
        if detokenize:
            closes = token.text in _CLOSING or token.text.startswith("'")
            if _BETWEEN_CJK.match(f"{previous[-1:]} {token.text}") or (closes and not is_code):
                token.space = ""
        elif is_code and not token.is_placeholder and not token.text.startswith(("@", "^^")):
            token.text = token.text.replace("_", " ")
        previous = token.text


def answer(task: Task, text: str, detokenize: bool) -> str:
    if not task.almond:
        return text
    if detokenize:
        text = re.sub(_CJK, r" \g<0> ", text)
    text = " ".join(_RESTORED.get(word[:7], "") + word for word in text.split())
    return f"$dialogue {text}" if task.implies_dialogue and not text.startswith("$") else text
