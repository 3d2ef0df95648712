// A row of scores with the peak of each block, so that a search can pass over most blocks.
#pragma once

#include <span>
#include <vector>

#include "kernels.h"

namespace seqserve {

struct Candidate {
  float score;
  int32_t token;
  float probability = 0;
};

inline constexpr auto is_better = [](const Candidate& a, const Candidate& b) {
  return a.score != b.score ? a.score > b.score : a.token < b.token;
};

// Leaves the best `wanted`, and any that are within `slack` of them. They are in no order.
void keep_best(std::vector<Candidate>&, Index wanted, float slack);

class Scores {
 public:
  Scores(const Kernels&, const float* values, Index count);

  float top() const { return top_; }

  // Those that reach `bound`, in no order. None is minus infinity, or among the sorted `skipped`.
  std::vector<Candidate> above(float bound, std::span<const int32_t> skipped = {}) const;

  // What keep_best would leave of them all.
  std::vector<Candidate> best(Index wanted, float slack, std::span<const int32_t> skipped) const;

 private:
  const float* values_;
  Index count_;
  std::vector<float> peaks_;
  float top_;
};

}  // namespace seqserve
