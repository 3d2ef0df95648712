#include "choose.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "sample.h"
#include "threads.h"

namespace seqserve {
namespace {

// A row of scores with the peak of each block, so that a search can pass over most blocks.
class Scores {
 public:
  Scores(const Kernels& kernels, const float* values, Index count)
      : kernels_(kernels), values_(values), count_(count), peaks_((count - 1) / kPeakBlock + 1) {
    kernels.peaks(values, count, peaks_.data());
    top_ = *std::ranges::max_element(peaks_);
  }

  float top() const { return top_; }
  float log_sum() const { return std::log(kernels_.sum_exp(values_, count_, top_)); }

  // The best `wanted` and their equals, best first; or with 0, all, in no order. None is banned.
  std::vector<Candidate> best(Index wanted) const {
    float bound = -INFINITY;
    if (wanted > 0 && wanted <= std::ssize(peaks_)) {
      std::vector<float> ranked = peaks_;
      std::ranges::nth_element(ranked, ranked.begin() + (wanted - 1), std::greater{});
      bound = ranked[wanted - 1];
    }
    std::vector<Candidate> found;
    for (Index block = 0; block < std::ssize(peaks_); ++block) {
      const Index end = peaks_[block] < bound ? 0 : std::min(count_, (block + 1) * kPeakBlock);
      for (Index token = block * kPeakBlock; token < end; ++token) {
        if (values_[token] >= bound && values_[token] > -INFINITY) {
          found.push_back({values_[token], static_cast<int32_t>(token)});
        }
      }
    }
    if (wanted > 0 && wanted < std::ssize(found)) {
      std::ranges::nth_element(found, found.begin() + (wanted - 1), is_better);
      bound = found[wanted - 1].score;
      std::erase_if(found, [&](const Candidate& one) { return one.score < bound; });
    }
    if (wanted > 0) std::ranges::sort(found, is_better);
    return found;
  }

 private:
  const Kernels& kernels_;
  const float* values_;
  Index count_;
  std::vector<float> peaks_;
  float top_;
};

void apply_mask(const uint32_t* mask, float* scores, Index count) {
  for (Index first = 0; first < count; first += 32) {
    const uint32_t allowed = mask[first / 32];
    const Index size = std::min<Index>(32, count - first);
    if (allowed == 0) std::fill_n(scores + first, size, -INFINITY);
    for (uint32_t banned = allowed ? ~allowed : 0; banned; banned &= banned - 1) {
      if (const Index bit = __builtin_ctz(banned); bit < size) scores[first + bit] = -INFINITY;
    }
  }
}

void choose_one(const Kernels& kernels, const float* logits, Index vocabulary, const Scores& plain,
                float log_sum, const Choice& choice, const Edit* edits, const uint32_t* mask,
                const Chosen& chosen) {
  const float top = plain.top();
  const auto logprob = [&](Index token) { return logits[token] - top - log_sum; };
  const bool is_sampled = choice.temperature > 0;
  const Index wanted = is_sampled ? choice.top_k : chosen.count;
  std::vector<Candidate> found;
  if (choice.given >= 0) {
    found = {{0, choice.given}};
  } else if (!mask && choice.first_edit == choice.end_edit) {
    found = plain.best(wanted);
    for (Candidate& one : found)
      one.score = choice.scale == kLogits ? one.score : logprob(one.token);
  } else {
    float* scores = scratch(Scratch::own, vocabulary);
    const float first = choice.scale == kLogits ? 0 : top,
                then = choice.scale == kLogits ? 0 : log_sum;
    for (Index token = 0; token < vocabulary; ++token) scores[token] = logits[token] - first - then;
    for (const Edit* edit = edits + choice.first_edit; edit < edits + choice.end_edit; ++edit) {
      const float score = scores[edit->token] + edit->add;
      scores[edit->token] = score * (score < 0 ? edit->if_negative : edit->if_positive);
    }
    if (mask) apply_mask(mask, scores, vocabulary);
    const Scores edited(kernels, scores, vocabulary);
    found = edited.best(wanted);
    if (choice.scale == kRenormalised) {
      const float shift = edited.log_sum();
      for (Candidate& one : found) one.score = one.score - edited.top() - shift;
    }
  }
  if (is_sampled && found.size() > 1) found = {sample(choice, found)};
  for (Index i = 0; i < std::min(chosen.count, std::ssize(found)); ++i) {
    chosen.tokens[i] = found[i].token;
    chosen.scores[i] = found[i].score;
    chosen.logprobs[i] = logprob(found[i].token);
  }
}

}  // namespace

void choose(const Kernels& kernels, const float* logits, Index vocabulary,
            std::span<const Choice> choices, const Edit* edits, const uint32_t* masks,
            Chosen chosen) {
  const Index size = std::ssize(choices), words = (vocabulary + 31) / 32;
  std::fill_n(chosen.tokens, size * chosen.count, 0);
  std::fill_n(chosen.scores, size * chosen.count, -INFINITY);
  std::fill_n(chosen.logprobs, size * chosen.count, -INFINITY);
  const Scores plain(kernels, logits, vocabulary);
  const float log_sum = plain.log_sum();
  const bool is_finite = std::isfinite(plain.top() + log_sum);
  std::fill_n(chosen.best, size, is_finite ? plain.best(1)[0].token : -1);
  if (!is_finite) return;
  for (const Choice& choice : choices) {
    const uint32_t* mask = choice.mask < 0 ? nullptr : masks + choice.mask * words;
    choose_one(kernels, logits, vocabulary, plain, log_sum, choice, edits, mask, chosen);
    chosen = chosen.after(1);
  }
}

}  // namespace seqserve
