"""From a piece's outputs to its answers. That can take more passes of the model."""

import asyncio
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

from seqserve.contract.generation import Output
from seqserve.contract.parameters import Decoding
from seqserve.front.aligning import Run, attention_of
from seqserve.front.concurrency import together
from seqserve.front.instance import Answer, Instance, Piece, join
from seqserve.front.splitting import model_input, sentence_at
from seqserve.front.stopping import cut
from seqserve.request.errors import InputTooLongError
from seqserve.request.replies import Warning_
from seqserve.text.gate import ModelInput
from seqserve.text.languages import LanguageTag
from seqserve.translation import checks, letters
from seqserve.translation.alignment import Attention
from seqserve.translation.letters import UNKNOWN
from seqserve.translation.placing import Placed, lacking_terms, place, place_unaided
from seqserve.translation.sentence import Sentence

INLINE_EDITS, INLINE_TOKENS = 30, 200  # a sentence with more is aligned on a thread
_TERM_MISSING = "The translation lacks the glossary's term for this."
ATTEMPTS = 3  # forms of stand-in that are tried, before a sentence is translated in fragments
MAX_UNKNOWN = 8  # in a sentence. With more, the model is writing a script that it lacks.
# In nats. A proxy may be so much less likely than the unknown token, which the model was taught.
DOUBT = 22.0
WHOLE_WORD = 3.0  # for a word that is one token, and so is known to be a word

_alphabet = lru_cache(256)(letters.alphabet)  # of a hundred letters each


async def mend(one: Instance, piece: Piece, outputs: list[Output], run: Run) -> None:
    """Gives the piece its answers and its warnings."""
    written = [await _spelt(one, piece.input, output, run) for output in outputs]
    answers = written
    if piece.unsteered and (own := await _unaided(one, piece.unsteered, piece.input, written, run)):
        answers, piece.sentence = own, piece.unsteered
    elif piece.sentence:
        read = piece.input
        if piece.unsteered:
            read = model_input(one, piece.sentence)
            written = await _answers(one, piece.sentence, read, run)
        answers = await _restored(one, piece.sentence, read, written, run)
    elif one.plan.handling.alignment:
        text, start = one.fields[one.aligned_field], len(one.plan.task.typed)
        whole = Sentence(text, start, len(text), text[start:])
        answers = [await _placed(one, whole, piece.input, each, run) or each for each in written]
    if one.plan.dialect.warns and not one.given:
        span = {"start": piece.sentence.start, "end": piece.sentence.end} if piece.sentence else {}
        found = _problems(one, piece, written[0], answers[0])
        piece.warnings = [Warning_(code=code, message=message, **span) for code, message in found]  # type: ignore[typeddict-item]
        piece.warnings += [
            Warning_(code="term_missing", message=_TERM_MISSING, start=term.start, end=term.end)
            for term in (lacking_terms(piece.sentence, answers[0].text) if piece.sentence else ())
        ]
    if one.given and one.target is None and _is_unsure(one, answers[0].output):
        piece.unsure, answers[0] = (
            answers[0].text,
            Answer(one.plan.handling.fallback or "", answers[0].output),
        )
    piece.answers = answers


def _is_unsure(one: Instance, output: Output) -> bool:
    """By the chance that it is right, if the model is calibrated, and otherwise by its share."""
    plan, share = one.plan, output.probability or 0
    score = plan.calibration.score(output.logprobs, share) if plan.calibration else {}
    return score.get("is_correct", share) < (plan.handling.min_confidence or 0)


def _problems(
    one: Instance, piece: Piece, written: Answer, answer: Answer
) -> Iterator[tuple[str, str]]:
    task, unknown = one.plan.task, one.plan.gate.tokenizer.unknown
    if answer.output.finish_reason == "length":
        yield "cut", "The answer was cut at max_new_tokens."
    if unknown in answer.output.tokens and not one.plan.handling.protect:
        yield "unwritable", "The answer lacks a character that the model cannot write."
    elif unknown in answer.output.tokens and UNKNOWN in answer.text:
        yield (
            "unwritable",
            "The model cannot write a character of the answer, so U+FFFD stands for it.",
        )
    if task.translates and answer.output.finish_reason == "stop":
        sentence = piece.sentence
        source = sentence.text if sentence else one.fields.get("text", "")[len(task.typed) :]
        # The model's own words are compared, unless they were not the ones that were used.
        if sentence and answer.output is not written.output:
            source, written = sentence.sent, answer
        languages = (tag and tag.language for tag in (task.source, task.target))
        yield from checks.problems(source, written.text, *languages) if source else ()


async def _unaided(
    one: Instance, sentence: Sentence, read: ModelInput, written: list[Answer], run: Run
) -> list[Answer]:
    """None of them, unless each has the glossary's terms already."""
    found = []
    for answer in written:
        if not (own := await _placed(one, sentence, read, answer, run, place_unaided)):
            return []
        found.append(own)
    return found


async def _restored(
    one: Instance, sentence: Sentence, read: ModelInput, written: list[Answer], run: Run
) -> list[Answer]:
    """With what was protected back in its place, by one way or another."""
    found: dict[int, Answer] = {}
    for attempt in range(ATTEMPTS if sentence.held else 1):
        if attempt:
            sentence = sentence_at(one, (sentence.start, sentence.end), attempt)
            try:
                written = await _answers(one, sentence, read := model_input(one, sentence), run)
            except InputTooLongError:
                continue
        for number, answer in enumerate(written):
            if number not in found and (own := await _placed(one, sentence, read, answer, run)):
                found[number] = own
        if len(found) == len(written):
            return [found[number] for number in range(len(written))]
    in_fragments = await _in_fragments(one, sentence, len(written), run)
    return [found.get(number, answer) for number, answer in enumerate(in_fragments)]


async def _placed(
    one: Instance,
    sentence: Sentence,
    read: ModelInput,
    answer: Answer,
    run: Run,
    how: Callable[[Sentence, str, Attention, str | None], Placed | None] = place,
) -> Answer | None:
    language = one.plan.task.target.language if one.plan.task.target else None
    if not one.needs_alignment(sentence):
        text = sentence.restore(answer.text, language)
        return None if text is None else Answer(text, answer.output)
    attention = await attention_of(one, sentence, read, answer.text, answer.output, run)
    placing = partial(how, sentence, answer.text, attention, language)
    is_slow = len(sentence.edits + sentence.terms) > INLINE_EDITS or len(read.ids) > INLINE_TOKENS
    placed = await asyncio.to_thread(placing) if is_slow else placing()
    return placed and Answer(placed.text, answer.output, placed.links)


async def _in_fragments(
    one: Instance, sentence: Sentence, candidates: int, run: Run
) -> list[Answer]:
    """The words between its protected spans are translated apart, so none of those can be lost."""

    async def translated(part: Sentence) -> list[Answer]:
        written = await _answers(one, part, read := model_input(one, part), run)
        bare = (own._replace(text=own.text.rstrip(".")) for own in written)
        return [await _placed(one, part, read, own, run) or own._replace(text="") for own in bare]

    parts = [sentence_at(one, span) for span in sentence.fragments()]
    answers = await together(map(translated, parts))
    cuts = [sentence.start, *(at for part in parts for at in (part.start, part.end)), sentence.end]
    gaps = [sentence.between(*span) for span in zip(cuts[::2], cuts[1::2], strict=True)]
    return [join(gaps, [own[number] for own in answers]) for number in range(candidates)]


async def _answers(one: Instance, sentence: Sentence, read: ModelInput, run: Run) -> list[Answer]:
    heads = one.heads if one.needs_alignment(sentence) else None
    results = await together(run(replace(job, heads=heads)) for job in one.plan.jobs(read, None))
    return [await _spelt(one, read, output, run) for result in results for output in result]


async def _spelt(one: Instance, read: ModelInput, output: Output, run: Run) -> Answer:
    detokenizer, tokenizer = one.detokenizer(output), one.plan.gate.tokenizer
    text, output = cut(output, detokenizer)
    if (
        not detokenizer.marks_unknown
        or not 0 < output.tokens.count(tokenizer.unknown or 0) <= MAX_UNKNOWN
    ):
        return Answer(text, output)
    places = [at for at, token in enumerate(output.tokens) if token == tokenizer.unknown]
    lacking = letters.proxies(
        _alphabet(one.plan.task.target or LanguageTag("de")), one.plan.alphabet.can_write
    )
    found = await together(_letter(one, read, output, at, lacking, run) for at in places)
    first, *rest = text.split(UNKNOWN)
    if len(rest) == len(found):
        text = first + "".join(letter + after for letter, after in zip(found, rest, strict=True))
    return Answer(text, output)


async def _letter(
    one: Instance, read: ModelInput, output: Output, at: int, lacking: dict[str, str], run: Run
) -> str:
    """The one that the unknown token at this place stands for."""
    detokenizer, tokenizer, tokens = one.detokenizer(), one.plan.gate.tokenizer, output.tokens
    starts = [n for n, token in enumerate(tokens) if detokenizer.begins_word(token)]
    start = max((n for n in starts if n <= at), default=0)
    end = min((n for n in starts if n > at), default=len(tokens))
    before, after = detokenizer.decode(tokens[start:at]), detokenizer.decode(tokens[start:end])
    word = before.replace(UNKNOWN, "").strip() + after[len(before) :]
    opens_sentence = not any(map(str.isalpha, detokenizer.decode(tokens[:start])))
    by_ids = {
        tuple(tokenizer.encode_answer(spelt)): letter
        for spelt, letter in letters.candidates(word, lacking, opens_sentence).items()
    }
    if not by_ids:
        return UNKNOWN
    answers = sorted(by_ids)
    job, *_ = one.plan.jobs(read, None)
    decoding, prefix = Decoding(num_return_sequences=len(answers)), tuple(tokens[:start])
    scored = await run(replace(job, decoding=decoding, prefix=prefix, answers=json.dumps(answers)))

    def score(word: Output) -> float:
        logprobs = word.logprobs[start:-1]  # without the end token that scoring adds
        return sum(logprobs) + WHOLE_WORD * (len(logprobs) == 1)

    best = max(scored, key=score)
    is_found = sum(output.logprobs[start:end]) - score(best) < DOUBT
    return by_ids[answers[best.answer or 0]] if is_found else UNKNOWN
