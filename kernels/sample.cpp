#include "sample.h"

#include <algorithm>
#include <cmath>

namespace seqserve {
namespace {

using Candidates = std::vector<Candidate>;

struct Distribution {
  float top, log_sum, entropy, peak;  // the last is the highest probability
};

Distribution weigh(Candidates& candidates) {
  const float top = std::ranges::min(candidates, is_better).score;
  double sum = 0, moment = 0;
  for (Candidate& one : candidates) {
    sum += one.probability = std::exp(one.score - top);
    if (one.probability > 0) moment += double{one.probability} * (one.score - top);
  }
  const auto peak = static_cast<float>(1 / sum), log_sum = static_cast<float>(std::log(sum));
  for (Candidate& one : candidates) one.probability *= peak;
  return {top, log_sum, log_sum - static_cast<float>(moment / sum), peak};
}

void keep_from(Candidates& candidates, float probability) {
  std::erase_if(candidates, [&](const Candidate& one) { return one.probability < probability; });
}

// The shortest start that has this much of the probability.
Candidates::iterator end_of_mass(Candidates& candidates, float mass) {
  auto end = candidates.begin();
  for (double sum = 0; end != candidates.end() && sum < mass;) sum += end++->probability;
  return std::max(end, candidates.begin() + 1);
}

void keep_nucleus(Candidates& candidates, float mass) {
  const float peak = weigh(candidates).peak;
  // Together these cannot fill the tail, so they need no sorting.
  keep_from(candidates, std::min(peak, (1 - mass) / static_cast<float>(candidates.size())));
  std::ranges::sort(candidates, is_better);
  candidates.erase(end_of_mass(candidates, mass), candidates.end());
}

void keep_typical(Candidates& candidates, float mass) {
  const Distribution found = weigh(candidates);
  const auto distance = [&](const Candidate& one) {
    return std::abs(found.log_sum - (one.score - found.top) - found.entropy);
  };
  std::ranges::sort(candidates, {}, distance);
  const float furthest = distance(end_of_mass(candidates, mass)[-1]);
  std::erase_if(candidates, [&](const Candidate& one) { return distance(one) > furthest; });
}

uint32_t mix(uint32_t x) {
  x = (x ^ x >> 16) * 0x7feb352d;
  x = (x ^ x >> 15) * 0x846ca68b;
  return x ^ x >> 16;
}

// The same numbers as `ops/torch_sampler.py` makes.
float gumbel_noise(const Choice& choice, int32_t token) {
  const uint32_t bits = mix(mix(static_cast<uint32_t>(token) ^ choice.key) + choice.stream);
  return -std::log(-std::log((static_cast<float>(bits >> 9) + 0.5f) * 0x1p-23f));
}
constexpr float kMostNoise = 17;

}  // namespace

Candidate sample(const Choice& choice, Candidates& candidates) {
  const float top = std::ranges::min(candidates, is_better).score;
  for (Candidate& one : candidates) {
    one.score = one.score == top ? 0 : (one.score - top) / choice.temperature;
  }
  if (choice.top_p < 1) keep_nucleus(candidates, choice.top_p);
  if (choice.min_p > 0) keep_from(candidates, weigh(candidates).peak * std::min(choice.min_p, 1.f));
  if (choice.typical_p < 1) keep_typical(candidates, choice.typical_p);
  if (choice.epsilon > 0) keep_from(candidates, std::min(weigh(candidates).peak, choice.epsilon));
  if (choice.eta > 0) {
    const Distribution found = weigh(candidates);
    const float cut = std::sqrt(choice.eta) * std::exp(-found.entropy);
    keep_from(candidates, std::min({found.peak, choice.eta, cut}));
  }
  Candidate drawn = std::ranges::min(candidates, is_better);
  drawn.score += gumbel_noise(choice, drawn.token);
  for (const Candidate& one : candidates) {
    if (one.score + kMostNoise < drawn.score) continue;
    const Candidate noisy{one.score + gumbel_noise(choice, one.token), one.token};
    if (is_better(noisy, drawn)) drawn = noisy;
  }
  return drawn;
}

}  // namespace seqserve
