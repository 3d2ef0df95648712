// From logits to tokens: mask, penalise, and take the best few or a sample.
#pragma once

#include "logits.h"

namespace seqserve {

// These two are the records of `ops/sampler.py`, which describes their fields.
struct Choice {
  int32_t row, given, mask, scale, first_edit, end_edit;
  uint32_t key, stream;
  float temperature;
  int32_t top_k;
  float top_p, min_p, typical_p, epsilon, eta;
};

struct Edit {
  int32_t token;
  float add, if_negative, if_positive;
};

enum Scale { kLogits, kLogprobs, kRenormalised };

// One choice's results. Where there are fewer than `count` tokens, the rest score minus infinity.
struct Chosen {
  Index count;
  int32_t* tokens;
  float *scores, *logprobs;
  int32_t* best;  // the model's own first choice, or -1 if its logits are not finite

  Chosen after(Index choices) const {
    const Index skipped = choices * count;
    return {count, tokens + skipped, scores + skipped, logprobs + skipped, best + choices};
  }
};

// Each of `masks` has a set bit for each token that is allowed. A token has at most one edit.
void choose(const Kernels&, LogitRow&, const Choice&, const Edit* edits, const uint32_t* masks,
            const Chosen&);

}  // namespace seqserve
