// Vectors as wide as this compilation's instruction set, in the compiler's own portable notation.
//
// All of this folder has internal linkage and calls nothing inline from the standard library.
// Otherwise the linker could keep the AVX-512 copy of a function for every CPU.
#pragma once

#include <initializer_list>
#include <utility>

#include "../kernels.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

namespace seqserve {
namespace {

#if defined(__AVX512F__)
constexpr Index kLanes = 16, kVectors = 4;
#elif defined(__AVX2__)
constexpr Index kLanes = 8, kVectors = 2;
#elif defined(__aarch64__)
constexpr Index kLanes = 4, kVectors = 4;
#else
constexpr Index kLanes = 4, kVectors = 2;
#endif
constexpr Index kPanel = kVectors * kLanes;
constexpr Index kTileRows = 6;  // with kVectors, as many sums as the registers hold
constexpr Index kLine = 64;     // bytes
constexpr float kInfinity = __builtin_inff();

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));
typedef int16_t Shorts __attribute__((vector_size(4 * kLanes)));

template <class T>
constexpr INLINE T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr INLINE T max(T a, T b) {
  return b > a ? b : a;
}
constexpr Index ceil_div(Index total, Index each) { return (total + each - 1) / each; }
constexpr Index round_up(Index total, Index each) { return ceil_div(total, each) * each; }

INLINE Vec splat(float value) { return value - Vec{}; }

// Stops GCC from reordering a tile's sums, after which they no longer fit the registers.
template <class T>
INLINE void keep_in_register([[maybe_unused]] T& value) {
#if defined(__AVX2__)
  asm volatile("" : "+v"(value));
#endif
}

template <class T>
INLINE T read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}
template <class T>
INLINE void write(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// These touch no more than `count` values.
INLINE Vec load(const float* from, Index count = kLanes, float padding = 0) {
  if (count >= kLanes) [[likely]]
    return read<Vec>(from);
  Vec values = splat(padding);
  for (Index i = 0; i < count; ++i) values[i] = from[i];
  return values;
}
INLINE void save(float* to, Vec values, Index count = kLanes) {
  if (count >= kLanes) [[likely]]
    return write(to, values);
  for (Index i = 0; i < count; ++i) to[i] = values[i];
}

INLINE Vec widen(Halves halves) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, (__m256i)halves);
#elif defined(__AVX2__)
  return _mm256_cvtph_ps((__m128i)halves);
#else
  const Bits bits = __builtin_convertvector(halves, Bits);
  const Vec values = (Vec)((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
  return (Vec)((Bits)values | ((Bits)((bits & 0x7c00) == 0x7c00) & 0x7f800000));
#endif
}

// To the nearest finite float16. What is not finite becomes NaN, so that it reaches the logits.
INLINE Halves narrow(Vec values) {
  const Vec size = (Vec)((Bits)values & 0x7fffffff);
  const Bits bits = (Bits)((size < 65504.f ? size : splat(65504.f)) * 0x1p-112f) + 0x1000;
  const Bits nan = (Bits)((Bits)size >= 0x7f800000) & 0x7fff;
  return __builtin_convertvector(((Bits)values >> 16 & 0x8000) | bits >> 13 | nan, Halves);
}

INLINE Vec load(const uint16_t* from, Index count = kLanes) {
  Halves halves{};
  __builtin_memcpy(&halves, from, static_cast<size_t>(2 * min(count, kLanes)));
  return widen(halves);
}

// Every second lane of a and then of b, from lane `First`.
template <int First, int... I>
INLINE Vec alternate(Vec a, Vec b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (First + 2 * I)...);
#else
  return __builtin_shuffle(a, b, Ints{(First + 2 * I)...});
#endif
}
INLINE Vec evens(Vec a, Vec b) {
  return alternate<0>(a, b, std::make_integer_sequence<int, kLanes>{});
}
INLINE Vec odds(Vec a, Vec b) {
  return alternate<1>(a, b, std::make_integer_sequence<int, kLanes>{});
}

INLINE float total(Vec v) {
  UNROLL for (Index left = kLanes; left > 1; left /= 2) v = evens(v, v) + odds(v, v);
  return v[0];
}
INLINE float largest(Vec v) {
  UNROLL for (Index left = kLanes; left > 1; left /= 2) v = max(evens(v, v), odds(v, v));
  return v[0];
}

// Lane i is the total of parts[i].
template <Index Count = kLanes>
INLINE Vec totals(const Vec* parts) {
  if constexpr (Count == 1) {
    return parts[0];
  } else {
    const Vec a = totals<Count / 2>(parts), b = totals<Count / 2>(parts + Count / 2);
    return evens(a, b) + odds(a, b);
  }
}

// Calls run.operator()<count>(), for a count from 1 to Most.
template <Index Most, class Run>
INLINE void with_constant(Index count, const Run& run) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, run);
  }
  run.template operator()<Most>();
}

}  // namespace
}  // namespace seqserve
