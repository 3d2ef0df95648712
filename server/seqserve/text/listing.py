"""Lists a model input token by token, with where each token came from, for the tokenize routes."""

from seqserve.request.replies import InputToken
from seqserve.text.input_parts import ADDED, ENTITIES, EncodedInput
from seqserve.text.tokenizer import Tokenizer

_SERVER_LABELS = (ADDED, ENTITIES)


def list_tokens(tokenizer: Tokenizer, encoded: EncodedInput, sent_text: str) -> list[InputToken]:
    """Return every token of the input, in order.

    A token's `start` and `stop` are offsets in `sent_text`, or 0 if the server added the token.
    """
    parts = encoded.parts
    joined_text = "".join(part.text for part in parts)
    kept_text = "".join(part.text for part in parts if part.label not in _SERVER_LABELS)
    # Adding `shift` takes an offset in the joined text to one in the text that was sent.
    # Truncation may have cut the start of that.
    shift = 0 if sent_text.startswith(kept_text) else max(0, sent_text.rfind(kept_text))

    text_start = len(tokenizer.start_ids)
    text_end = text_start + len(encoded.spans)
    tokens = _list_control_tokens(tokenizer, encoded.ids[:text_start])
    part_start = 0
    for part, token_indexes in zip(parts, encoded.ranges, strict=True):
        is_added = part.label in _SERVER_LABELS
        for index in token_indexes:
            # A token that begins in the part before is shown from the start of this one.
            start, stop = (max(part_start, offset) for offset in encoded.spans[index])
            token = _token(encoded.ids[text_start + index], joined_text[start:stop], part.label)
            if not is_added:
                token["start"] = start + shift
                token["stop"] = stop + shift
            tokens.append(token)
        part_start += len(part.text)
        if is_added:
            shift -= len(part.text)
    return tokens + _list_control_tokens(tokenizer, encoded.ids[text_end:])


def _list_control_tokens(tokenizer: Tokenizer, ids: list[int]) -> list[InputToken]:
    return [_token(id_, tokenizer.controls.get(id_, ""), ADDED) for id_ in ids]


def _token(id_: int, text: str, label: str) -> InputToken:
    is_added = label in _SERVER_LABELS
    return {"id": id_, "text": text, "start": 0, "stop": 0, "added": is_added, "part": label}
