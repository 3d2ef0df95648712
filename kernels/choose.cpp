#include "choose.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "sample.h"
#include "threads.h"

namespace seqserve {
namespace {

float edited(float score, const Edit& edit) {
  score += edit.add;
  return score * (score < 0 ? edit.if_negative : edit.if_positive);
}

float scaled(const LogitRow& row, const Choice& choice, float logit) {
  return choice.scale == kLogits ? logit : row.logprob(logit);
}

// The best are among the edited tokens and the best of the rest, so the row is not copied.
std::vector<Candidate> best_few(LogitRow& row, const Choice& choice, std::span<const Edit> edits,
                                const uint32_t* mask, Index wanted) {
  std::vector<int32_t> skipped;
  for (const Edit& edit : edits) skipped.push_back(edit.token);
  std::ranges::sort(skipped);
  std::vector<Candidate> found = row.best(wanted, mask, skipped);
  for (Candidate& one : found) one.score = scaled(row, choice, one.score);
  for (const Edit& edit : edits) {
    if (edit.add == -INFINITY || !allows(mask, edit.token)) continue;
    const float score = edited(scaled(row, choice, row.exact(edit.token)), edit);
    if (score > -INFINITY) found.push_back({score, edit.token});
  }
  keep_best(found, wanted, 0);
  return found;
}

// For a choice that depends on every score. With 0 `wanted`, it gives them all.
std::vector<Candidate> best_of_all(const Kernels& kernels, LogitRow& row, const Choice& choice,
                                   std::span<const Edit> edits, const uint32_t* mask,
                                   Index wanted) {
  const float* logits = row.all_exact();
  const Index size = row.size();
  float* values = scratch(Scratch::own, size);
  for (Index token = 0; token < size; ++token) values[token] = scaled(row, choice, logits[token]);
  for (const Edit& edit : edits) values[edit.token] = edited(values[edit.token], edit);
  if (mask) apply_mask(mask, values, size);
  const Scores scores(kernels, values, size);
  std::vector<Candidate> found = wanted ? scores.best(wanted, 0, {}) : scores.above(-INFINITY);
  if (choice.scale == kRenormalised) {
    const float log_sum = std::log(kernels.sum_exp(values, size, scores.top()));
    for (Candidate& one : found) one.score = one.score - scores.top() - log_sum;
  }
  return found;
}

}  // namespace

void choose(const Kernels& kernels, LogitRow& row, const Choice& choice, const Edit* all_edits,
            const uint32_t* masks, const Chosen& chosen) {
  std::fill_n(chosen.tokens, chosen.count, 0);
  std::fill_n(chosen.scores, chosen.count, -INFINITY);
  std::fill_n(chosen.logprobs, chosen.count, -INFINITY);
  if ((*chosen.best = row.first()) < 0) return;
  const std::span edits(all_edits + choice.first_edit, all_edits + choice.end_edit);
  const uint32_t* mask = choice.mask < 0 ? nullptr : masks + choice.mask * ((row.size() + 31) / 32);
  const bool is_sampled = choice.temperature > 0;
  const Index wanted = is_sampled ? std::max(choice.top_k, 0) : chosen.count;
  std::vector<Candidate> found;
  if (choice.given >= 0) {
    found = {{0, choice.given}};
  } else if (wanted && choice.scale != kRenormalised) {
    found = best_few(row, choice, edits, mask, wanted);
  } else {
    found = best_of_all(kernels, row, choice, edits, mask, wanted);
  }
  if (wanted) std::ranges::sort(found, is_better);
  if (is_sampled && found.size() > 1) found = {sample(choice, found)};
  for (Index i = 0; i < std::min(chosen.count, std::ssize(found)); ++i) {
    chosen.tokens[i] = found[i].token;
    chosen.scores[i] = found[i].score;
    chosen.logprobs[i] = row.logprob(row.exact(found[i].token));
  }
}

}  // namespace seqserve
