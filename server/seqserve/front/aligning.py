"""Word alignment in the front: a model's good heads, and their attention over a piece's words."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace

from seqserve.contract.generation import AttentionMap, GenerateJob, Output
from seqserve.contract.mention import Mention
from seqserve.contract.parameters import Decoding
from seqserve.formats.user_cache import read_note, write_note
from seqserve.front.concurrency import together
from seqserve.front.instance import Instance
from seqserve.front.job_errors import error_of
from seqserve.front.planning.plan import Plan
from seqserve.front.splitting import fields_of
from seqserve.front.state import RequestState
from seqserve.request.errors import RequestError
from seqserve.text.gate import ModelInput
from seqserve.text.offsets import Span, locate
from seqserve.text.prompt import Fields
from seqserve.translation import probes
from seqserve.translation.alignment import Attention, good_heads
from seqserve.translation.sentence import Sentence

Run = Callable[[GenerateJob], Awaitable[list[Output]]]

TRY_TOKENS = 48
_METHOD = 1  # of choosing heads


async def find_heads(state: RequestState, one: Instance) -> list[int]:
    """Once for a revision, on its first pair of languages, so that every replica agrees."""
    model = state.model
    async with model.finding_heads:
        if model.heads is None:
            settings = model.settings
            how = [_METHOD, model.revision, model.engine, settings.prompt, settings.devices]
            note = read_note("heads", key := json.dumps(how).encode())
            model.heads = json.loads(note) if note else await _try_heads(state, one)
            write_note("heads", key, json.dumps(model.heads))
    return model.heads


async def attention_of(
    one: Instance, sentence: Sentence, read: ModelInput, text: str, output: Output, run: Run
) -> Attention:
    """`text` is the output's. One that a stop string ended is read again."""
    maps = output.attention
    if not maps:
        job, *_ = one.plan.jobs(read, None)
        answers = json.dumps([output.tokens[:-1]])  # scoring adds an end token
        job = replace(job, decoding=Decoding(), prefix=(), constraint=None, answers=answers)
        (scored,) = await run(replace(job, heads=one.heads))
        maps = scored.attention
    name, (fields, mentions) = one.aligned_field, fields_of(one, sentence)
    source = _source_spans(one.plan, fields, mentions, name, len(sentence.text))
    return _attention(one.plan, source, text, output, maps[0])


async def _try_heads(state: RequestState, one: Instance) -> list[int]:
    plan, name = one.plan, one.aligned_field
    try:
        source, target = next(iter(plan.translator.likely_pairs), ("en", "de"))
        handling = replace(plan.handling, source_language=source, target_language=target)
        if plan.task.translates:
            plan = plan.for_task(plan.translator.task(handling, None), plan.handling)
    except RequestError:
        pass  # it lacks that pair, so the request's own will do
    plan = replace(plan, handling=replace(plan.handling, adapter=None))
    language = plan.task.source.language if plan.task.source else "en"
    most = min(TRY_TOKENS, state.model.planner.limits()["max_output_tokens"])

    async def example(text: str) -> tuple[str, str, list[Attention]]:
        fields = {name: plan.task.typed + plan.task.added + text}
        (job, *_) = plan.jobs(replace(plan.gate, truncate=True).admit(one.index, fields, []), None)
        job = replace(job, decoding=Decoding(most), prefix=(), constraint=None, heads=[])
        try:
            result = await state.model.stages.generator.jobs.submit(job)
        except Exception as error:
            result = error
        if refusal := error_of(one.index, result):
            raise refusal
        output, spans = result[0], _source_spans(plan, fields, [], name, len(text))
        answer = plan.gate.tokenizer.decode(output.tokens)
        return text, answer, [_attention(plan, spans, answer, output, m) for m in output.attention]

    texts = probes.sentences(language if language in probes.LANGUAGES else "en")
    return good_heads(await together(map(example, texts)))


def _source_spans(
    plan: Plan, fields: Fields, mentions: list[Mention], name: str, size: int
) -> list[Span | None]:
    """For each token of the input, its place among the last `size` characters of that field."""
    _, encoded = replace(plan.gate, truncate=True).fit(fields, mentions)
    spans: list[Span | None] = [None] * len(encoded.ids)
    first, joined = len(plan.gate.tokenizer.before), 0
    kept = "".join(segment.text for segment in encoded.segments if segment.part == name)
    at = max(0, fields[name].find(kept)) + size - len(fields[name])
    for segment, indexes in zip(encoded.segments, encoded.ranges, strict=True):
        if segment.part == name:
            for index in indexes:
                start, end = (edge - joined + at for edge in encoded.spans[index])
                spans[first + index] = (max(0, start), end) if end > 0 else None
            at += len(segment.text)
        joined += len(segment.text)
    return spans


def _attention(
    plan: Plan, source: list[Span | None], text: str, output: Output, weights: AttentionMap
) -> Attention:
    tokenizer, piece = plan.gate.tokenizer, plan.answers.detokenizer.piece
    shown = [at for at, token in enumerate(output.tokens) if tokenizer.is_shown(token)]
    spans = dict(zip(shown, locate([piece(output.tokens[at]) for at in shown], text), strict=True))
    return Attention(source, [spans.get(at) for at in range(len(output.tokens))], weights)
