// Activations, norms and the parts of a softmax.
#pragma once

#include "../threads.h"
#include "lanes.h"

namespace seqserve {
namespace {

// Tiny results are zero, since arithmetic on subnormal numbers is slow. NaN stays NaN.
INLINE Vec exponential(Vec x) {
  const Ints is_tiny = x < -69.f;
  x = max(min(x, splat(88.f)), splat(-69.f));
  const Vec shifted = x * 1.44269504f + 0x1.8p23f;  // its low bits are the nearest integer
  const Vec n = shifted - 0x1.8p23f;
  const Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2, in two parts
  Vec series = splat(1.f / 5040);
  for (const float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) {
    series = series * r + term;
  }
  return is_tiny ? Vec{} : series * (Vec)(((Bits)shifted + 127) << 23);
}

INLINE Vec sigmoid(Vec x) { return 1.f / (1.f + exponential(-x)); }

// The normal distribution's CDF, by Abramowitz and Stegun's formula 7.1.26.
INLINE Vec normal_cdf(Vec x) {
  const Vec z = max(x, -x) * 0.70710678f, t = 1.f / (1.f + 0.3275911f * z);
  Vec series = splat(1.061405429f);
  for (const float term : {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f}) {
    series = series * t + term;
  }
  const Vec tail = 0.5f * t * series * exponential(-z * z);
  return x < 0.f ? tail : 1.f - tail;
}

INLINE Vec activate(Activation activation, Vec x) {
  switch (activation) {
    case Activation::relu:
      return max(x, Vec{});
    case Activation::gelu:
      return x * normal_cdf(x);
    case Activation::gelu_tanh:
      return x * sigmoid(1.59576912f * (x + 0.044715f * x * x * x));
    case Activation::silu:
      return x * sigmoid(x);
    default:
      return x;
  }
}

void activate_all(Activation activation, const float* x, Index count, float* y) {
  for (Index i = 0; i < count; i += kLanes) {
    save(y + i, activate(activation, load(x + i, count - i)), count - i);
  }
}

void normalise_row(const Norm& norm, const float* x, float* y) {
  const Index width = norm.width;
  Vec sum{}, squares{};
  for (Index i = 0; norm.bias && i < width; i += kLanes) sum += load(x + i, width - i);
  const float mean = total(sum) / static_cast<float>(width);
  for (Index i = 0; i < width; i += kLanes) {
    const Vec centred = load(x + i, width - i, mean) - mean;
    squares += centred * centred;
  }
  const float scale =
      1 / __builtin_sqrtf(total(squares) / static_cast<float>(width) + norm.epsilon);
  for (Index i = 0; i < width; i += kLanes) {
    const Vec scaled = (load(x + i, width - i) - mean) * scale * load(norm.weight + i, width - i);
    save(y + i, norm.bias ? scaled + load(norm.bias + i, width - i) : scaled, width - i);
  }
}

void normalise(const Norm& norm, const float* x, Index rows, float* y) {
  parallel(rows, rows * norm.width,
           [&](Index row) { normalise_row(norm, x + row * norm.width, y + row * norm.width); });
}

INLINE float peak(const float* x, Index count) {
  Vec top = splat(-kInfinity);
  for (Index i = 0; i < count; i += kLanes) top = max(top, load(x + i, count - i, -kInfinity));
  return largest(top);
}

void peaks(const float* x, Index count, float* y) {
  Index i = 0;
  for (; i + kPeakBlock <= count; i += kPeakBlock) *y++ = peak(x + i, kPeakBlock);
  if (i < count) *y = peak(x + i, count - i);
}

float sum_exp(const float* x, Index count, float shift) {
  Vec sum{};
  for (Index start = 0; start < count; start += 1024) {  // in parts, or small terms are lost
    Vec part{};
    for (Index i = start; i < min(count, start + 1024); i += kLanes) {
      part += exponential(load(x + i, count - i, -kInfinity) - shift);
    }
    sum += part;
  }
  return total(sum);
}

// In place, and short of the division: returns what to multiply by. `x` has room for whole vectors.
INLINE float softmax(float* x, Index count) {
  write(x + count, splat(-kInfinity));
  const float top = peak(x, round_up(count, kLanes));
  Vec sum{};
  for (Index i = 0; i < count; i += kLanes) {
    const Vec weights = exponential(load(x + i) - top);
    save(x + i, weights);
    sum += weights;
  }
  return 1 / total(sum);
}

}  // namespace
}  // namespace seqserve
