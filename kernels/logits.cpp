#include "logits.h"

#include <algorithm>
#include <cmath>

#include "threads.h"

namespace seqserve {
namespace {

// The softmax takes exact logits from this log probability up. The rest are many and small, so
// their errors cancel.
constexpr float kLikely = -5;

}  // namespace

LogitRow::LogitRow(const Kernels& kernels, float* values, Index count, Screening screening)
    : kernels_(kernels),
      values_(values),
      count_(count),
      screening_(screening),
      is_exact_((count - 1) / kernels.panel + 1, !screening.head),
      scores_(kernels, values, count),
      shift_(scores_.top()) {
  float sum = kernels.sum_exp(values, count, shift_);
  if (!std::isfinite(shift_ + sum + screening.error)) return;
  if (screening.head) {
    screening_.error += 1e-6f * std::abs(shift_);  // of adding a bias
    for (const Candidate& one : scores_.above(shift_ + std::log(sum) + kLikely)) {
      sum += std::exp(exact(one.token) - shift_) - std::exp(one.score - shift_);
    }
  }
  log_sum_ = std::log(sum);
  if (const auto found = best(1); !found.empty()) first_ = std::ranges::min(found, is_better).token;
}

float LogitRow::exact(Index token) {
  if (const Index panel = token / kernels_.panel; !is_exact_[panel]) {
    is_exact_[panel] = true;
    kernels_.multiply_panel(*screening_.head, screening_.x, panel, values_);
  }
  return values_[token];
}

const float* LogitRow::all_exact() {
  for (Index token = 0; screening_.head && token < count_; token += kernels_.panel) exact(token);
  return values_;
}

std::vector<Candidate> LogitRow::best(Index wanted, const uint32_t* mask,
                                      std::span<const int32_t> skipped) {
  // A peak or a value may be the screened or the exact one, and a rival's may be too.
  const float slack = 4 * screening_.error;
  std::vector<Candidate> found;
  if (mask) {
    float* masked = scratch(Scratch::own, count_);
    std::copy_n(values_, count_, masked);
    apply_mask(mask, masked, count_);
    found = Scores(kernels_, masked, count_).best(wanted, slack, skipped);
  } else {
    found = scores_.best(wanted, slack, skipped);
  }
  for (Candidate& one : found) one.score = exact(one.token);
  keep_best(found, wanted, 0);
  return found;
}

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

std::vector<std::pair<Index, Screening>> Screen::multiply(std::vector<float>& x,
                                                          const std::vector<bool>& is_exact,
                                                          float* values) const {
  const Index rows = std::ssize(is_exact), exact = std::ranges::count(is_exact, true);
  const std::vector<float> given = x;
  std::vector<std::pair<Index, Screening>> found;
  Index next[] = {exact, 0};
  for (Index row = 0; row < rows; ++row) {
    const Index place = next[is_exact[row]]++;
    float* own = x.data() + place * head.inputs;
    std::copy_n(given.data() + row * head.inputs, head.inputs, own);
    float squares = 0;
    for (Index k = 0; k < head.inputs; ++k) {
      squares += own[k] * rough.balance[k] * own[k] * rough.balance[k];
    }
    const Screening screening{&head, own, kScreenError * std::sqrt(squares) * longest};
    found.emplace_back(place, is_exact[row] ? Screening{} : screening);
  }
  kernels.multiply(head, {x.data(), exact, Activation::none, nullptr, nullptr, values});
  kernels.multiply(rough, {x.data() + exact * head.inputs, rows - exact, Activation::none, nullptr,
                           nullptr, values + exact * head.outputs});
  return found;
}

}  // namespace seqserve
