"""The stretches of an input that the tokenizer turns into its unknown token."""

from seqserve.request.errors import InvalidRequestError
from seqserve.request.replies import Unreadable
from seqserve.text.prompt import Fields
from seqserve.text.tokenizer import Tokenizer


def find_unreadable(tokenizer: Tokenizer, fields: Fields, special_tokens: bool) -> list[Unreadable]:
    found = []
    for name, text in fields.items():
        spans: list[list[int]] = []
        for start, end in tokenizer.unknown_spans(text, special_tokens):
            part = text[start:end]
            if part.strip():
                start, end = end - len(part.lstrip()), start + len(part.rstrip())
            if spans and start <= spans[-1][1]:
                spans[-1][1] = max(end, spans[-1][1])
            else:
                spans.append([start, end])
        found += [Unreadable(field=name, start=s, end=e, text=text[s:e]) for s, e in spans]
    return found


def refusal(instance: int, found: list[Unreadable]) -> InvalidRequestError:
    return InvalidRequestError(
        f"Instance {instance} has {len(found)} stretch(es) that the model cannot read, the first "
        f"at character {found[0]['start']} of its {found[0]['field']}. Replace them, or set "
        "unreadable to report.",
        [{"instance": instance, **one} for one in found],
    )
