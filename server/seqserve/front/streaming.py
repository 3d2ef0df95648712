"""Hands over one instance's answer a token at a time, while it is generated.

An instance's segments run side by side, so each one's tokens wait for the segments before it. The
tokens of a segment whose text may still change wait for its final answer.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from seqserve.contract.generation import FinishReason, NewToken
from seqserve.front import finish
from seqserve.front.state import InstanceState, RequestState
from seqserve.port.segment import Answer, Segment
from seqserve.request.replies import Entity, TopToken, Unreadable, Warning_
from seqserve.text.stream_text import StreamText, Token, end_of_stop

Ending = FinishReason | Literal["stop_sequence"]
# An answer of several segments ends in the first of these ways that any of them did.
_ENDINGS: tuple[Ending, ...] = ("length", "stop_sequence", "stop")
GAP_ID = -1  # of a token that holds text from between two segments, which the model did not write


@dataclass
class StreamedAnswer:
    """An answer so far. Its tokens pile up here, so a slow reader never holds up a worker."""

    input_tokens: int
    truncated: dict[str, int]
    unreadable: list[Unreadable]
    entities: list[Entity]
    detected_language: str | None = None
    redacted: str | None = None
    seed: int | None = None
    tokens: list[Token] = field(default_factory=list)
    tops: list[list[TopToken]] = field(default_factory=list)  # one list for each token
    probability: float | None = None
    finish_reason: Ending | None = None  # is set with the last token, as the warnings are
    warnings: list[Warning_] = field(default_factory=list)

    @property
    def answer(self) -> str:
        return "".join(token.text for token in self.tokens)

    @property
    def output_tokens(self) -> int:
        return sum(token.id != GAP_ID for token in self.tokens)


class AnswerStream:
    """Watches the generation of a request's one instance, and reports its answer as it grows."""

    def __init__(self, state: RequestState, on_update: Callable[[StreamedAnswer], None]) -> None:
        self._state, self._on_update = state, on_update
        self._joiner: _Joiner | None = None  # until the first token, when the gaps are known

    @property
    def output_tokens(self) -> int:
        return self._joiner.result.output_tokens if self._joiner else 0

    def watch(self, segment: Segment | None, tokens: list[NewToken]) -> StreamedAnswer:
        """Take a segment's new tokens, and report the answer unless it had already ended."""
        self._joiner = joiner = self._joiner or _Joiner(self._state.instances[0])
        if not joiner.result.finish_reason:
            joiner.result.seed = self._state.seed
            joiner.add(segment, tokens)
            self._on_update(joiner.result)
        return joiner.result

    def close(self) -> StreamedAnswer:
        """Return the whole answer. That of an instance with no segments is only reported now."""
        return self.watch(None, [])


class _Joiner:
    """Puts the tokens of an instance's segments, and the gaps between them, into one answer."""

    def __init__(self, instance: InstanceState) -> None:
        handler = instance.handler
        self.result = StreamedAnswer(
            input_tokens=handler.input_tokens,
            truncated=handler.truncated(),
            unreadable=instance.unreadable,
            entities=finish.entities(instance),
            detected_language=handler.detected_language,
        )
        if instance.redaction:
            self.result.redacted = instance.redaction.reply_keys()["redacted"]
        self._instance, self._restorer = instance, instance.restorer()
        self._segments, self._gaps = handler.segments, handler.gaps()
        # In a whole answer, the segment's own detokenizer looks for these.
        self._stops = () if handler.is_whole else instance.plan.answers.detokenizer.stop
        self._tail = ""  # the end of the answer so far, in which a stop string may have begun
        self._has_stopped = False
        self._endings: set[Ending] = {"stop"}
        self._arrived: dict[int, list[NewToken]] = defaultdict(list)  # by the id() of the segment
        self._current = 0  # the index of the segment whose turn it is
        self._begin_segment()

    def add(self, segment: Segment | None, tokens: list[NewToken]) -> None:
        """Take a segment's new tokens, and move into the result all that can now be sent."""
        self._arrived[id(segment)] += tokens
        while self._current < len(self._segments) and not self._has_stopped:
            has_ended = self._advance(self._segments[self._current])
            if not has_ended and not self._has_stopped:
                return
            self._current += 1
            self._begin_segment()
        self._send_gap()
        if self._has_stopped:
            self._endings.add("stop_sequence")
        self.result.finish_reason = next(ending for ending in _ENDINGS if ending in self._endings)
        self.result.warnings = finish.collect_warnings(self._instance, self._current)

    def _begin_segment(self) -> None:
        self._text = StreamText(self._instance.detokenizer())
        self._tokens_spelt = 0  # that `_text` has been given. It may hold some of them back.
        self._tokens_sent = 0
        self._chars_sent = 0

    def _advance(self, segment: Segment) -> bool:
        """Send what can be sent of a segment, and return whether it has ended."""
        answer = segment.answers[0] if segment.answers else None
        tokens = answer.output.as_new_tokens() if answer else self._arrived[id(segment)]
        if answer and answer.output.answer is not None:  # it is a choice or a target
            detokenizer = self._instance.detokenizer(answer.output)
            if segment.unsure_answer:
                detokenizer = replace(detokenizer, verbatim=answer.text)
            self._text = StreamText(detokenizer)
            self.result.probability = answer.output.probability
        if segment.is_streamable and not self._restorer:  # which needs each placeholder whole
            self._send_as_spelt(tokens, are_all=answer is not None)
        if not answer:
            return False
        if self._text.has_stopped:
            self._endings.add("stop_sequence")
        else:
            self._send_rest(answer, tokens[self._tokens_sent :])
            self._endings.add(answer.output.finish_reason)
        self._arrived.pop(id(segment), None)
        return True

    def _send_as_spelt(self, tokens: list[NewToken], are_all: bool) -> None:
        """Send new tokens with their own text, up to one whose letter the handler may restore."""
        detokenizer = self._text.detokenizer
        for token in tokens[self._tokens_spelt :]:
            if detokenizer.marks_unknown and token.id == detokenizer.tokenizer.unknown_id:
                return
            self._tokens_spelt += 1
            is_last = are_all and self._tokens_spelt == len(tokens)
            for spelt in self._text.add(token.id, token.logprob, is_last):
                self._send(spelt, tokens[self._tokens_sent])
            if self._text.has_stopped:
                return

    def _send_rest(self, answer: Answer, unsent: list[NewToken]) -> None:
        """Send the tokens that have waited, with the rest of the answer's text on one of them."""
        if not unsent:
            return
        is_shown = self._text.detokenizer.tokenizer.is_shown
        tokens = [Token(token.id, token.logprob, not is_shown(token.id)) for token in unsent]
        # Some clients drop special tokens, so the text must be on an ordinary one.
        carrier = next((token for token in reversed(tokens) if not token.special), tokens[-1])
        carrier.text, carrier.special = answer.text[self._chars_sent :], False
        for spelt, token in zip(tokens, unsent, strict=True):
            self._send(spelt, token)

    def _send(self, spelt: Token, token: NewToken) -> None:
        self._send_gap()
        self._tokens_sent += 1
        self._chars_sent += len(spelt.text)
        self._append(spelt, finish.top_tokens(self._instance, token.top))

    def _send_gap(self) -> None:
        """Send the gap before the current segment, once. A stream has at least one token."""
        gap = self._gaps[self._current]
        if gap or not self._segments:
            self._append(Token(GAP_ID, 0.0, False, gap), [])
            self._gaps[self._current] = ""

    def _append(self, token: Token, top: list[TopToken]) -> None:
        if self._has_stopped:
            return
        if (end := end_of_stop(self._tail, token.text, self._stops)) is not None:
            token.text, self._has_stopped = token.text[:end], True
        longest_stop = max(map(len, self._stops), default=1)
        self._tail = (self._tail + token.text)[-longest_stop:]
        if self._restorer:
            token.text = self._restorer.restore(token.text)
        self.result.tokens.append(token)
        self.result.tops.append(top)
