"""A model input, token by token, with where each came from."""

from seqserve.request.replies import InputToken
from seqserve.text.input_parts import ADDED, ENTITIES, Encoded
from seqserve.text.tokenizer import Tokenizer


def list_tokens(tokenizer: Tokenizer, encoded: Encoded, sent: str) -> list[InputToken]:
    """`start` and `stop` are in the text that was `sent`, and 0 for what the server added."""
    own = "".join(s.text for s in encoded.segments if s.part not in (ADDED, ENTITIES))
    shift = 0 if sent.startswith(own) else max(0, sent.rfind(own))  # its start may have been cut
    joined = "".join(segment.text for segment in encoded.segments)
    first = len(tokenizer.before)
    before, after = encoded.ids[:first], encoded.ids[first + len(encoded.spans) :]
    tokens = [_token(id_, tokenizer.controls.get(id_, ""), ADDED) for id_ in before]
    position = 0
    for segment, indexes in zip(encoded.segments, encoded.ranges, strict=True):
        is_added = segment.part in (ADDED, ENTITIES)
        for index in indexes:
            start, stop = (max(position, at) for at in encoded.spans[index])
            token = _token(encoded.ids[first + index], joined[start:stop], segment.part)
            tokens.append(
                token if is_added else token | {"start": start + shift, "stop": stop + shift}
            )
        position += len(segment.text)
        shift -= len(segment.text) * is_added
    return tokens + [_token(id_, tokenizer.controls.get(id_, ""), ADDED) for id_ in after]


def _token(id_: int, text: str, part: str) -> InputToken:
    added = part in (ADDED, ENTITIES)
    return {"id": id_, "text": text, "start": 0, "stop": 0, "added": added, "part": part}
