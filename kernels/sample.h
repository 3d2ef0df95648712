// Draws a token, after the filters that transformers applies, in its order.
#pragma once

#include <vector>

#include "choose.h"

namespace seqserve {

struct Candidate {
  float score;
  int32_t token;
  float probability = 0;
};

inline constexpr auto is_better = [](const Candidate& a, const Candidate& b) {
  return a.score != b.score ? a.score > b.score : a.token < b.token;
};

// `candidates` are those that top_k leaves. They are used up.
Candidate sample(const Choice&, std::vector<Candidate>& candidates);

}  // namespace seqserve
