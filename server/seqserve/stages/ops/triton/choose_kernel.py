"""A step's choices in one launch: log-softmax, penalties, masks, sampling and the top k.

A program makes one choice, on its own row of `scratch`. Its threads share that row, so a barrier
follows each write. The records are those of `ops/choices.py`, as 32-bit words.
"""

import triton
import triton.language as tl

RECORD_WORDS = tl.constexpr(15)
LOGITS, RENORMALISED = tl.constexpr(0), tl.constexpr(2)
NEVER = tl.constexpr(float("-inf"))
LAST = tl.constexpr(2**31 - 1)


@triton.jit(do_not_specialize=["slots_at", "edits_at", "masks_at", "mask_words", "count"])
def choose(
    logits: tl.tensor,  # [rows, vocabulary]
    words: tl.tensor,  # the records, then each one's row of `scratch`, the edits and the masks
    scratch: tl.tensor,  # [choices with no given token, vocabulary]
    out: tl.tensor,  # [choices, 1 + 3 * count]: the best token, then each token, score and logprob
    slots_at: tl.tensor,
    edits_at: tl.tensor,
    masks_at: tl.tensor,
    mask_words: tl.tensor,
    count: tl.tensor,
    vocabulary: tl.constexpr,
    block: tl.constexpr,
    depth: tl.constexpr,  # a power of two, with depth * block at least the vocabulary
) -> None:
    choice = tl.program_id(0)
    record = words + choice * RECORD_WORDS
    row = logits + tl.load(record).to(tl.int64) * vocabulary
    given, own = tl.load(record + 1), out + choice.to(tl.int64) * (1 + 3 * count)
    peak, best, total = _softmax_parts(row, vocabulary, block)
    # A NaN or an infinity among the logits makes their mass NaN, and that is not at least 1.
    tl.store(own, tl.where(total >= 0.5, best, -1).to(tl.float32))
    shift = peak + tl.log(total)
    if given >= 0:
        logprob = tl.load(row + given).to(tl.float32) - shift
        rank = count * 0
        while rank < count:
            _put(own, rank, given, tl.where(rank == 0, 0.0, NEVER), logprob)
            rank += 1
    else:
        scores = scratch + tl.load(words + slots_at + choice).to(tl.int64) * vocabulary
        mask, scale = tl.load(record + 2), tl.load(record + 3)
        allowed = words + masks_at + tl.maximum(mask, 0).to(tl.int64) * mask_words
        _fill(
            row,
            scores,
            allowed,
            mask >= 0,
            tl.where(scale == LOGITS, 0.0, shift),
            vocabulary,
            block,
        )
        _edit(scores, words + edits_at, tl.load(record + 4), tl.load(record + 5), block)
        if scale == RENORMALISED:
            top, _, mass = _softmax_parts(scores, vocabulary, block)
            _rescale(scores, top + tl.log(mass), 1.0, vocabulary, block)
        if _float(record + 8) > 0:
            _add_noise(scores, record, vocabulary, block)
        _rank(scores, row, shift, own, count, vocabulary, block, depth)


@triton.jit
def _float(at: tl.tensor) -> tl.tensor:
    return tl.load(at).to(tl.float32, bitcast=True)


@triton.jit
def _read(row: tl.tensor, places: tl.tensor, vocabulary: tl.constexpr) -> tl.tensor:
    return tl.load(row + places, places < vocabulary, NEVER).to(tl.float32)


@triton.jit
def _put(
    own: tl.tensor, rank: tl.tensor, token: tl.tensor, score: tl.tensor, logprob: tl.tensor
) -> None:
    tl.store(own + 1 + 3 * rank, token.to(tl.float32))  # a float32 holds any token's id exactly
    tl.store(own + 2 + 3 * rank, score)
    tl.store(own + 3 + 3 * rank, logprob)


@triton.jit
def _lane_bests(row: tl.tensor, vocabulary: tl.constexpr, block: tl.constexpr) -> tl.tensor:
    """Lane i has the tokens i, i + block and so on. NaN counts as minus infinity."""
    lanes = tl.arange(0, block)
    peaks, tokens = tl.full([block], NEVER, tl.float32), tl.zeros([block], tl.int32)
    for start in range(0, vocabulary, block):
        values = _read(row, start + lanes, vocabulary)
        tokens = tl.where(values > peaks, start + lanes, tokens)
        peaks = tl.where(values > peaks, values, peaks)
    return peaks, tokens


@triton.jit
def _best(values: tl.tensor, tokens: tl.tensor) -> tl.tensor:
    """Of equals, the lowest token."""
    peak = tl.max(values, 0)
    return peak, tl.min(tl.where(values == peak, tokens, LAST), 0)


@triton.jit
def _peak(row: tl.tensor, vocabulary: tl.constexpr, block: tl.constexpr) -> tl.tensor:
    peaks, _ = _lane_bests(row, vocabulary, block)
    return tl.max(peaks, 0)


@triton.jit
def _softmax_parts(row: tl.tensor, vocabulary: tl.constexpr, block: tl.constexpr) -> tl.tensor:
    """In one pass: its peak, that token, and the sum of exp(value - peak)."""
    lanes, sums = tl.arange(0, block), tl.zeros([block], tl.float32)
    peaks, tokens = tl.full([block], NEVER, tl.float32), tl.zeros([block], tl.int32)
    for start in range(0, vocabulary, block):
        values = _read(row, start + lanes, vocabulary)
        tokens = tl.where(values > peaks, start + lanes, tokens)
        higher = tl.where(values > peaks, values, peaks)
        base = tl.where(higher > NEVER, higher, 0.0)
        sums, peaks = sums * tl.exp(peaks - base) + tl.exp(values - base), higher
    peak, best = _best(peaks, tokens)
    return peak, best, tl.sum(sums * tl.exp(peaks - peak), 0)


@triton.jit
def _fill(
    row: tl.tensor,
    scores: tl.tensor,
    allowed: tl.tensor,
    has_mask: tl.tensor,
    shift: tl.tensor,
    vocabulary: tl.constexpr,
    block: tl.constexpr,
) -> None:
    for start in range(0, vocabulary, block):
        places = start + tl.arange(0, block)
        bits = tl.load(allowed + places // 32, (places < vocabulary) & has_mask, -1)
        values = _read(row, places, vocabulary) - shift
        values = tl.where((bits >> (places % 32)) & 1 != 0, values, NEVER)
        tl.store(scores + places, values, places < vocabulary)
    tl.debug_barrier()


@triton.jit
def _edit(
    scores: tl.tensor, edits: tl.tensor, first: tl.tensor, end: tl.tensor, block: tl.constexpr
) -> None:
    """A token has at most one edit."""
    while first < end:
        numbers = first + tl.arange(0, block)
        at, is_edit = edits + 4 * numbers, numbers < end
        tokens = tl.load(at, is_edit, 0)
        add = tl.load(at + 1, is_edit, 0).to(tl.float32, bitcast=True)
        negative = tl.load(at + 2, is_edit, 0).to(tl.float32, bitcast=True)
        positive = tl.load(at + 3, is_edit, 0).to(tl.float32, bitcast=True)
        values = tl.load(scores + tokens, is_edit, 0.0) + add
        tl.store(scores + tokens, values * tl.where(values < 0, negative, positive), is_edit)
        first += block
    tl.debug_barrier()


@triton.jit
def _rescale(
    scores: tl.tensor,
    shift: tl.tensor,
    temperature: tl.tensor,
    vocabulary: tl.constexpr,
    block: tl.constexpr,
) -> None:
    for start in range(0, vocabulary, block):
        places = start + tl.arange(0, block)
        values = _read(scores, places, vocabulary)
        values = tl.where(values > NEVER, (values - shift) / temperature, NEVER)
        tl.store(scores + places, values, places < vocabulary)
    tl.debug_barrier()


@triton.jit
def _weight_above(
    scores: tl.tensor,
    floor: tl.tensor,
    by_mass: tl.constexpr,
    vocabulary: tl.constexpr,
    block: tl.constexpr,
) -> tl.tensor:
    sums = tl.zeros([block], tl.float32)
    for start in range(0, vocabulary, block):
        values = _read(scores, start + tl.arange(0, block), vocabulary)
        sums += tl.where(values > floor, tl.exp(values) if by_mass else 1.0, 0.0)
    return tl.sum(sums, 0)


@triton.jit
def _floor(
    scores: tl.tensor,
    wanted: tl.tensor,
    by_mass: tl.constexpr,
    vocabulary: tl.constexpr,
    block: tl.constexpr,
) -> tl.tensor:
    """The lowest score that has less than `wanted` above it, in tokens or in mass.

    Scores are at most 0, and their negations sort as their bits do, so it finds one bit at a time.
    """
    bits = tl.zeros([], tl.int32)
    for bit in range(31):
        tried = bits | (1 << (30 - bit))
        floor = -tried.to(tl.float32, bitcast=True)
        is_few = _weight_above(scores, floor, by_mass, vocabulary, block) < wanted
        bits = tl.where(is_few & (tried <= 0x7F800000), tried, bits)  # beyond that is NaN
    return -bits.to(tl.float32, bitcast=True)


@triton.jit
def _mix(x: tl.tensor) -> tl.tensor:
    """Chris Wellons' lowbias32 hash, as in kernels/sample.cpp."""
    x = (x ^ (x >> 16)) * tl.full([], 0x7FEB352D, tl.uint32)
    x = (x ^ (x >> 15)) * tl.full([], 0x846CA68B, tl.uint32)
    return x ^ (x >> 16)


@triton.jit
def _add_noise(
    scores: tl.tensor, record: tl.tensor, vocabulary: tl.constexpr, block: tl.constexpr
) -> None:
    """The largest score then is a sample. The filters are transformers', in its order."""
    key = tl.load(record + 6).to(tl.uint32, bitcast=True)
    stream = tl.load(record + 7).to(tl.uint32, bitcast=True)
    top_k, top_p, min_p = tl.load(record + 9), _float(record + 10), _float(record + 11)
    _rescale(scores, _peak(scores, vocabulary, block), _float(record + 8), vocabulary, block)
    floor = tl.full([], NEVER, tl.float32)
    if top_k > 0:
        floor = _floor(scores, top_k.to(tl.float32), False, vocabulary, block)
    if top_p < 1:
        sums = tl.zeros([block], tl.float32)
        for start in range(0, vocabulary, block):
            kept = _read(scores, start + tl.arange(0, block), vocabulary)
            sums += tl.where(kept >= floor, tl.exp(kept), 0.0)
        floor = tl.maximum(floor, _floor(scores, top_p * tl.sum(sums, 0), True, vocabulary, block))
    if min_p > 0:
        floor = tl.maximum(floor, tl.log(min_p))
    for start in range(0, vocabulary, block):
        places = start + tl.arange(0, block)
        values = _read(scores, places, vocabulary)
        bits = _mix(_mix(places.to(tl.uint32) ^ key) + stream)
        gumbel = -tl.log(-tl.log(((bits >> 9).to(tl.float32) + 0.5) * 2.0**-23))
        tl.store(
            scores + places, tl.where(values >= floor, values + gumbel, NEVER), places < vocabulary
        )
    tl.debug_barrier()


@triton.jit
def _rank(
    scores: tl.tensor,
    row: tl.tensor,
    shift: tl.tensor,
    own: tl.tensor,
    count: tl.tensor,
    vocabulary: tl.constexpr,
    block: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    """Each lane keeps its best. Once that is taken, only that lane is read again."""
    peaks, tokens = _lane_bests(scores, vocabulary, block)
    rank = count * 0
    while rank < count:
        score, token = _best(peaks, tokens)
        _put(own, rank, token, score, tl.load(row + token).to(tl.float32) - shift)
        places = token % block + tl.arange(0, depth) * block
        values = _read(scores, places, vocabulary)
        is_left = (values < score) | ((values == score) & (places > token))
        value, place = _best(tl.where(is_left, values, NEVER), places)
        is_lane = tl.arange(0, block) == token % block
        peaks, tokens = tl.where(is_lane, value, peaks), tl.where(is_lane, place, tokens)
        rank += 1
