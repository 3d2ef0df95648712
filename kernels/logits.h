// One row of logits, with its softmax. It is exact, or else screened.
//
// A screened row was computed in int16, so each logit is within a known error of the exact one.
// The few that could win are computed again in float32, which makes every choice the exact row's.
#pragma once

#include <vector>

#include "scores.h"

namespace seqserve {

// How to make a screened row exact. The default is for a row that already is.
struct Screening {
  const Matrix* head = nullptr;
  const float* x = nullptr;
  float error = 0;
};

class LogitRow {
 public:
  LogitRow(const Kernels&, float* values, Index count, Screening = {});

  Index size() const { return count_; }
  int32_t first() const { return first_; }  // the best token, or -1 if the logits are not finite
  float logprob(float logit) const { return logit - shift_ - log_sum_; }

  float exact(Index token);
  const float* all_exact();

  // The best `wanted` and their equals, exact and in no order. `mask` may be null.
  std::vector<Candidate> best(Index wanted, const uint32_t* mask = nullptr,
                              std::span<const int32_t> skipped = {});

 private:
  const Kernels& kernels_;
  float* values_;
  Index count_;
  Screening screening_;
  std::vector<bool> is_exact_;  // by panel
  Scores scores_;
  float shift_, log_sum_ = 0;
  int32_t first_ = -1;
};

// A mask has a set bit for each token that is allowed.
inline bool allows(const uint32_t* mask, Index token) {
  return !mask || (mask[token / 32] >> token % 32 & 1);
}
void apply_mask(const uint32_t* mask, float* scores, Index count);

// The rows of one step. `rough` is `head` in int16, and `longest` the length of its longest row.
struct Screen {
  const Kernels& kernels;
  Matrix head, rough;
  float longest;

  // Sorts x in place, the exact rows first, and fills `values` in that order.
  // Returns the place of each row, and how to make it exact.
  std::vector<std::pair<Index, Screening>> multiply(std::vector<float>& x,
                                                    const std::vector<bool>& is_exact,
                                                    float* values) const;
};

}  // namespace seqserve
