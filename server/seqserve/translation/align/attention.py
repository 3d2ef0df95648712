"""Relates the tokens of an attention map to the characters of the text and of the answer."""

from dataclasses import replace

from seqserve.contract.mention import Mention
from seqserve.port.port import Port
from seqserve.port.segment import Answer
from seqserve.text.offsets import Span, locate
from seqserve.text.prompt import Fields
from seqserve.translation.align.alignment import AnswerAttention


def source_token_spans(
    port: Port, fields: Fields, mentions: list[Mention], field: str, length: int
) -> list[Span | None]:
    """Return each input token's span within the last `length` characters of one field.

    Those characters are the sentence, after any instruction. Other tokens have no span.
    """
    _, encoded = replace(port.gate, truncate=True).fit(fields, mentions)
    spans: list[Span | None] = [None] * len(encoded.ids)
    leading_tokens = len(port.gate.tokenizer.start_ids)
    # Truncation may have dropped the start of the field, and entity markup may interrupt it.
    kept_text = "".join(part.text for part in encoded.parts if part.label == field)
    sentence_start = len(fields[field]) - length
    offset_in_sentence = max(0, fields[field].find(kept_text)) - sentence_start
    offset_in_input = 0
    for part, token_indices in zip(encoded.parts, encoded.ranges, strict=True):
        if part.label == field:
            shift = offset_in_sentence - offset_in_input
            for index in token_indices:
                start, end = encoded.spans[index]
                if end + shift > 0:
                    spans[leading_tokens + index] = (max(0, start + shift), end + shift)
            offset_in_sentence += len(part.text)
        offset_in_input += len(part.text)
    return spans


def attention_of_probe(
    port: Port, instruction: str, sentence: str, answer: Answer
) -> list[AnswerAttention]:
    """Return each map of attention that the answer to one of the server's own sentences has."""
    source = source_token_spans(port, {"text": instruction + sentence}, [], "text", len(sentence))
    target = answer_token_spans(port, answer)
    return [AnswerAttention(source, target, head) for head in answer.output.attention]


def answer_token_spans(port: Port, answer: Answer) -> list[Span | None]:
    """Return each output token's span in the answer's text. A control token has none."""
    tokens = answer.output.tokens
    shown = [index for index, token in enumerate(tokens) if port.gate.tokenizer.is_shown(token)]
    texts = [port.detokenizer.token_text(tokens[index]) for index in shown]
    spans = dict(zip(shown, locate(texts, answer.text), strict=True))
    return [spans.get(index) for index in range(len(tokens))]
