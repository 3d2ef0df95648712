#include "scores.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace seqserve {

void keep_best(std::vector<Candidate>& found, Index wanted, float slack) {
  if (wanted >= std::ssize(found)) return;
  std::ranges::nth_element(found, found.begin() + (wanted - 1), is_better);
  const float bound = found[wanted - 1].score - slack;
  std::erase_if(found, [&](const Candidate& one) { return one.score < bound; });
}

Scores::Scores(const Kernels& kernels, const float* values, Index count)
    : values_(values), count_(count), peaks_((count - 1) / kPeakBlock + 1) {
  kernels.peaks(values, count, peaks_.data());
  top_ = *std::ranges::max_element(peaks_);
}

std::vector<Candidate> Scores::above(float bound, std::span<const int32_t> skipped) const {
  std::vector<Candidate> found;
  for (Index block = 0; block < std::ssize(peaks_); ++block) {
    const Index end = peaks_[block] < bound ? 0 : std::min(count_, (block + 1) * kPeakBlock);
    for (Index token = block * kPeakBlock; token < end; ++token) {
      if (values_[token] >= bound && values_[token] > -INFINITY &&
          !std::ranges::binary_search(skipped, token)) {
        found.push_back({values_[token], static_cast<int32_t>(token)});
      }
    }
  }
  return found;
}

std::vector<Candidate> Scores::best(Index wanted, float slack,
                                    std::span<const int32_t> skipped) const {
  // So many blocks have at least `wanted` peaks that are not skipped.
  const Index blocks = wanted + std::ssize(skipped);
  float bound = blocks == 1 ? top_ : -INFINITY;
  if (1 < blocks && blocks <= std::ssize(peaks_)) {
    std::vector<float> ranked = peaks_;
    std::ranges::nth_element(ranked, ranked.begin() + (blocks - 1), std::greater{});
    bound = ranked[blocks - 1];
  }
  std::vector<Candidate> found = above(bound - slack, skipped);
  keep_best(found, wanted, slack);
  return found;
}

}  // namespace seqserve
