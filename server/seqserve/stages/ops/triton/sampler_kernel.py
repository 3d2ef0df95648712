"""The sampler in one launch: log-softmax, penalties, masks, sampling and the top k.

Each program makes one choice, on its own row of `scratch`. Its threads share that row, so a barrier
follows each write. A row is read `chunk` tokens at a time, and lane i sees the tokens i, i + chunk,
i + 2 * chunk and so on. The records are those of `ops/sampler.py`, as 32-bit words.
"""

import triton
import triton.language as tl

CHOICE_WORDS = tl.constexpr(15)
EDIT_WORDS = tl.constexpr(4)
# Where the fields of a choice are among its words. The first word is its row of the logits.
FORCED_TOKEN = tl.constexpr(1)
MASK_INDEX = tl.constexpr(2)
SCORE_KIND = tl.constexpr(3)
FIRST_EDIT = tl.constexpr(4)
END_EDIT = tl.constexpr(5)
NOISE_KEY = tl.constexpr(6)
NOISE_STREAM = tl.constexpr(7)
TEMPERATURE = tl.constexpr(8)
TOP_K = tl.constexpr(9)
TOP_P = tl.constexpr(10)
MIN_P = tl.constexpr(11)

LOGITS, RENORMALISED = tl.constexpr(0), tl.constexpr(2)  # kinds of score
MINUS_INF = tl.constexpr(float("-inf"))
INT32_MAX = tl.constexpr(2**31 - 1)
INFINITY_BITS = tl.constexpr(0x7F800000)  # of a float32. Any larger bits are a NaN's.


@triton.jit(
    do_not_specialize=["slots_offset", "edits_offset", "masks_offset", "mask_words", "top_count"]
)
def sample(
    logits: tl.tensor,  # [rows, vocabulary]
    words: tl.tensor,  # the choices, then each choice's row of `scratch`, the edits and the masks
    scratch: tl.tensor,  # [choices with no forced token, vocabulary]
    out: tl.tensor,  # [choices, 1 + 3 * top_count]: the argmax, then each token, score and logprob
    slots_offset: tl.tensor,
    edits_offset: tl.tensor,
    masks_offset: tl.tensor,
    mask_words: tl.tensor,  # in each mask
    top_count: tl.tensor,
    vocabulary: tl.constexpr,
    chunk: tl.constexpr,
    lane_length: tl.constexpr,  # a power of two, such that lane_length * chunk >= vocabulary
) -> None:
    """Make one choice, and write its row of `out`."""
    index = tl.program_id(0)
    choice = words + index * CHOICE_WORDS
    row = logits + tl.load(choice).to(tl.int64) * vocabulary
    forced_token = tl.load(choice + FORCED_TOKEN)
    result = out + index.to(tl.int64) * (1 + 3 * top_count)
    max_logit, argmax, exp_sum = _softmax_statistics(row, vocabulary, chunk)
    # The sum is at least 1, unless a NaN or an infinity among the logits has made it NaN.
    tl.store(result, tl.where(exp_sum >= 0.5, argmax, -1).to(tl.float32))
    logsumexp = max_logit + tl.log(exp_sum)
    if forced_token >= 0:
        logprob = tl.load(row + forced_token).to(tl.float32) - logsumexp
        rank = top_count * 0  # a 0 of the type that the loop gives it
        while rank < top_count:
            _write_token(result, rank, forced_token, tl.where(rank == 0, 0.0, MINUS_INF), logprob)
            rank += 1
    else:
        scores = scratch + tl.load(words + slots_offset + index).to(tl.int64) * vocabulary
        mask_index, score_kind = tl.load(choice + MASK_INDEX), tl.load(choice + SCORE_KIND)
        mask = words + masks_offset + tl.maximum(mask_index, 0).to(tl.int64) * mask_words
        has_mask = mask_index >= 0
        shift = tl.where(score_kind == LOGITS, 0.0, logsumexp)
        _copy_masked(row, scores, mask, has_mask, shift, vocabulary, chunk)
        edits = words + edits_offset
        _apply_edits(scores, edits, tl.load(choice + FIRST_EDIT), tl.load(choice + END_EDIT), chunk)
        if score_kind == RENORMALISED:
            max_score, _, score_exp_sum = _softmax_statistics(scores, vocabulary, chunk)
            _shift_and_divide(scores, max_score + tl.log(score_exp_sum), 1.0, vocabulary, chunk)
        if _load_float(choice + TEMPERATURE) > 0:
            _filter_and_add_noise(scores, choice, vocabulary, chunk)
        _write_top_tokens(scores, row, logsumexp, result, top_count, vocabulary, chunk, lane_length)


@triton.jit
def _load_float(word: tl.tensor) -> tl.tensor:
    return tl.load(word).to(tl.float32, bitcast=True)


@triton.jit
def _load_scores(row: tl.tensor, tokens: tl.tensor, vocabulary: tl.constexpr) -> tl.tensor:
    return tl.load(row + tokens, tokens < vocabulary, MINUS_INF).to(tl.float32)


@triton.jit
def _write_token(
    result: tl.tensor, rank: tl.tensor, token: tl.tensor, score: tl.tensor, logprob: tl.tensor
) -> None:
    tl.store(result + 1 + 3 * rank, token.to(tl.float32))  # a float32 holds any token's id exactly
    tl.store(result + 2 + 3 * rank, score)
    tl.store(result + 3 + 3 * rank, logprob)


@triton.jit
def _best_by_lane(row: tl.tensor, vocabulary: tl.constexpr, chunk: tl.constexpr) -> tl.tensor:
    """Return each lane's largest value, and its token. NaN counts as minus infinity."""
    lanes = tl.arange(0, chunk)
    lane_max, lane_argmax = tl.full([chunk], MINUS_INF, tl.float32), tl.zeros([chunk], tl.int32)
    for start in range(0, vocabulary, chunk):
        values = _load_scores(row, start + lanes, vocabulary)
        lane_argmax = tl.where(values > lane_max, start + lanes, lane_argmax)
        lane_max = tl.where(values > lane_max, values, lane_max)
    return lane_max, lane_argmax


@triton.jit
def _best(values: tl.tensor, tokens: tl.tensor) -> tl.tensor:
    """Return the largest value and its token. The lowest token wins a tie."""
    largest = tl.max(values, 0)
    return largest, tl.min(tl.where(values == largest, tokens, INT32_MAX), 0)


@triton.jit
def _row_max(row: tl.tensor, vocabulary: tl.constexpr, chunk: tl.constexpr) -> tl.tensor:
    lane_max, _ = _best_by_lane(row, vocabulary, chunk)
    return tl.max(lane_max, 0)


@triton.jit
def _softmax_statistics(row: tl.tensor, vocabulary: tl.constexpr, chunk: tl.constexpr) -> tl.tensor:
    """Return a row's maximum, its argmax, and the sum of exp(value - maximum), in one pass."""
    lanes, lane_sums = tl.arange(0, chunk), tl.zeros([chunk], tl.float32)
    lane_max, lane_argmax = tl.full([chunk], MINUS_INF, tl.float32), tl.zeros([chunk], tl.int32)
    for start in range(0, vocabulary, chunk):
        values = _load_scores(row, start + lanes, vocabulary)
        lane_argmax = tl.where(values > lane_max, start + lanes, lane_argmax)
        new_max = tl.where(values > lane_max, values, lane_max)
        finite_max = tl.where(new_max > MINUS_INF, new_max, 0.0)
        lane_sums = lane_sums * tl.exp(lane_max - finite_max) + tl.exp(values - finite_max)
        lane_max = new_max
    maximum, argmax = _best(lane_max, lane_argmax)
    return maximum, argmax, tl.sum(lane_sums * tl.exp(lane_max - maximum), 0)


@triton.jit
def _copy_masked(
    row: tl.tensor,
    scores: tl.tensor,
    mask: tl.tensor,
    has_mask: tl.tensor,
    shift: tl.tensor,
    vocabulary: tl.constexpr,
    chunk: tl.constexpr,
) -> None:
    """Set `scores` to `row` minus `shift`, and to minus infinity where the mask's bit is 0."""
    for start in range(0, vocabulary, chunk):
        tokens = start + tl.arange(0, chunk)
        bits = tl.load(mask + tokens // 32, (tokens < vocabulary) & has_mask, -1)
        values = _load_scores(row, tokens, vocabulary) - shift
        values = tl.where(((bits >> (tokens % 32)) & 1) != 0, values, MINUS_INF)
        tl.store(scores + tokens, values, tokens < vocabulary)
    tl.debug_barrier()


@triton.jit
def _apply_edits(
    scores: tl.tensor, edits: tl.tensor, first: tl.tensor, end: tl.tensor, chunk: tl.constexpr
) -> None:
    """Apply the edits from `first` up to `end`. No two of them are for the same token."""
    while first < end:
        indices = first + tl.arange(0, chunk)
        edit, is_edit = edits + EDIT_WORDS * indices, indices < end
        tokens = tl.load(edit, is_edit, 0)
        add = tl.load(edit + 1, is_edit, 0).to(tl.float32, bitcast=True)
        if_negative = tl.load(edit + 2, is_edit, 0).to(tl.float32, bitcast=True)
        if_positive = tl.load(edit + 3, is_edit, 0).to(tl.float32, bitcast=True)
        values = tl.load(scores + tokens, is_edit, 0.0) + add
        tl.store(scores + tokens, values * tl.where(values < 0, if_negative, if_positive), is_edit)
        first += chunk
    tl.debug_barrier()


@triton.jit
def _shift_and_divide(
    scores: tl.tensor,
    shift: tl.tensor,
    divisor: tl.tensor,
    vocabulary: tl.constexpr,
    chunk: tl.constexpr,
) -> None:
    for start in range(0, vocabulary, chunk):
        tokens = start + tl.arange(0, chunk)
        values = _load_scores(scores, tokens, vocabulary)
        values = tl.where(values > MINUS_INF, (values - shift) / divisor, MINUS_INF)
        tl.store(scores + tokens, values, tokens < vocabulary)
    tl.debug_barrier()


@triton.jit
def _amount_above(
    scores: tl.tensor,
    threshold: tl.tensor,
    by_mass: tl.constexpr,
    vocabulary: tl.constexpr,
    chunk: tl.constexpr,
) -> tl.tensor:
    """Return how many scores are above the threshold, or if `by_mass`, the sum of their exps."""
    lane_sums = tl.zeros([chunk], tl.float32)
    for start in range(0, vocabulary, chunk):
        values = _load_scores(scores, start + tl.arange(0, chunk), vocabulary)
        lane_sums += tl.where(values > threshold, tl.exp(values) if by_mass else 1.0, 0.0)
    return tl.sum(lane_sums, 0)


@triton.jit
def _find_threshold(
    scores: tl.tensor,
    limit: tl.tensor,
    by_mass: tl.constexpr,
    vocabulary: tl.constexpr,
    chunk: tl.constexpr,
) -> tl.tensor:
    """Return the lowest score that has less than `limit` above it, in tokens or in mass.

    This is a binary search, which needs no sort. Scores are at most 0, so their negations are in
    the same order as their bits, and the threshold is found one bit at a time.
    """
    bits = tl.zeros([], tl.int32)
    for step in range(31):
        trial_bits = bits | (1 << (30 - step))
        threshold = -trial_bits.to(tl.float32, bitcast=True)
        is_within_limit = _amount_above(scores, threshold, by_mass, vocabulary, chunk) < limit
        bits = tl.where(is_within_limit & (trial_bits <= INFINITY_BITS), trial_bits, bits)
    return -bits.to(tl.float32, bitcast=True)


@triton.jit
def _hash(x: tl.tensor) -> tl.tensor:
    """Apply Chris Wellons' lowbias32 hash, as kernels/sample.cpp does."""
    x = (x ^ (x >> 16)) * tl.full([], 0x7FEB352D, tl.uint32)
    x = (x ^ (x >> 15)) * tl.full([], 0x846CA68B, tl.uint32)
    return x ^ (x >> 16)


@triton.jit
def _filter_and_add_noise(
    scores: tl.tensor, choice: tl.tensor, vocabulary: tl.constexpr, chunk: tl.constexpr
) -> None:
    """Make the largest score a sample, by Gumbel-max. The filters are in transformers' order."""
    key = tl.load(choice + NOISE_KEY).to(tl.uint32, bitcast=True)
    stream = tl.load(choice + NOISE_STREAM).to(tl.uint32, bitcast=True)
    top_k = tl.load(choice + TOP_K)
    top_p, min_p = _load_float(choice + TOP_P), _load_float(choice + MIN_P)
    max_score = _row_max(scores, vocabulary, chunk)
    _shift_and_divide(scores, max_score, _load_float(choice + TEMPERATURE), vocabulary, chunk)

    threshold = tl.full([], MINUS_INF, tl.float32)  # the lowest score that the filters keep
    if top_k > 0:
        threshold = _find_threshold(scores, top_k.to(tl.float32), False, vocabulary, chunk)
    if top_p < 1:
        lane_masses = tl.zeros([chunk], tl.float32)  # of the tokens that top_k has kept
        for start in range(0, vocabulary, chunk):
            candidates = _load_scores(scores, start + tl.arange(0, chunk), vocabulary)
            lane_masses += tl.where(candidates >= threshold, tl.exp(candidates), 0.0)
        mass = top_p * tl.sum(lane_masses, 0)
        threshold = tl.maximum(threshold, _find_threshold(scores, mass, True, vocabulary, chunk))
    if min_p > 0:
        threshold = tl.maximum(threshold, tl.log(min_p))

    for start in range(0, vocabulary, chunk):
        tokens = start + tl.arange(0, chunk)
        values = _load_scores(scores, tokens, vocabulary)
        bits = _hash(_hash(tokens.to(tl.uint32) ^ key) + stream)
        uniform = ((bits >> 9).to(tl.float32) + 0.5) * 2.0**-23  # never 0 or 1
        gumbel = -tl.log(-tl.log(uniform))
        noisy = tl.where(values >= threshold, values + gumbel, MINUS_INF)
        tl.store(scores + tokens, noisy, tokens < vocabulary)
    tl.debug_barrier()


@triton.jit
def _write_top_tokens(
    scores: tl.tensor,
    row: tl.tensor,
    logsumexp: tl.tensor,
    result: tl.tensor,
    top_count: tl.tensor,
    vocabulary: tl.constexpr,
    chunk: tl.constexpr,
    lane_length: tl.constexpr,
) -> None:
    """Write the best tokens in order. After one is taken, only its lane has to be read again."""
    lane_max, lane_argmax = _best_by_lane(scores, vocabulary, chunk)
    rank = top_count * 0  # a 0 of the type that the loop gives it
    while rank < top_count:
        score, token = _best(lane_max, lane_argmax)
        _write_token(result, rank, token, score, tl.load(row + token).to(tl.float32) - logsumexp)
        lane_tokens = token % chunk + tl.arange(0, lane_length) * chunk
        values = _load_scores(scores, lane_tokens, vocabulary)
        is_untaken = (values < score) | ((values == score) & (lane_tokens > token))
        next_score, next_token = _best(tl.where(is_untaken, values, MINUS_INF), lane_tokens)
        is_its_lane = tl.arange(0, chunk) == token % chunk
        lane_max = tl.where(is_its_lane, next_score, lane_max)
        lane_argmax = tl.where(is_its_lane, next_token, lane_argmax)
        rank += 1
