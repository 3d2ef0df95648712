// Panels of int8. Each group of inputs has its own scale, in the weights and in each row of x.
//
// One scale for a whole row would lose most values to a transformer's few outliers.
#pragma once

#include "../threads.h"
#include "float_panels.h"

namespace seqserve {
namespace {

constexpr Index kGroup = 128;
constexpr float kRounder = 0x1.8p23f;  // a sum with it has the nearest integer in its low bits

using Group = Vec[kGroup / kLanes];

INLINE void load_group(const float* x, Index count, Group& values) {
  for (Index v = 0; v < kGroup / kLanes; ++v) {
    values[v] = v * kLanes < count ? load(x + v * kLanes, count - v * kLanes) : Vec{};
  }
}

template <class Levels>
struct Groups {
  const Levels* groups;  // [groups][rows]
  Index rows;
};

template <class Panel>
typename Panel::Input quantise_rows(const Matrix& matrix, const float* x, Index rows) {
  using Levels = typename Panel::Levels;
  const Index inputs = matrix.inputs, groups = ceil_div(inputs, kGroup);
  auto* found = reinterpret_cast<Levels*>(
      scratch(Scratch::shared, rows * groups * Index{sizeof(Levels) / sizeof(float)}));
  parallel(rows, rows * inputs, [&](Index row) {
    for (Index g = 0; g < groups; ++g) {
      Group values, balance;
      load_group(x + row * inputs + g * kGroup, inputs - g * kGroup, values);
      load_group(matrix.balance + g * kGroup, inputs - g * kGroup, balance);
      for (Index v = 0; v < kGroup / kLanes; ++v) values[v] *= balance[v];
      Panel::quantise(values, found[g * rows + row]);
    }
  });
  return {found, rows};
}

// For each lane, the products of its two halves of x and of w, added.
INLINE Ints pair_products(Ints x, Ints w) {
#if defined(__AVX512F__)
  return (Ints)_mm512_madd_epi16((__m512i)x, (__m512i)w);
#elif defined(__AVX2__)
  return (Ints)_mm256_madd_epi16((__m256i)x, (__m256i)w);
#else
  const auto low = [](Ints pairs) { return (Ints)((Bits)pairs << 16) >> 16; };
  return low(x) * low(w) + (x >> 16) * (w >> 16);
#endif
}

#if defined(__AVX2__) && !defined(__AVX512VNNI__)
// With no dot product, bytes multiply into 16-bit sums, and widening those costs as much again. So
// a run of steps is summed first. That cannot overflow: x has 7 bits, and `pack` bounds the
// weights.
constexpr Index kRun = 4;
constexpr float kLevels = 127, kLowestLevel = 0;
using Partial = Shorts;
#else
constexpr Index kRun = 1;
constexpr float kLevels = 255;
#if defined(__ARM_FEATURE_DOTPROD)
constexpr float kLowestLevel = -128;
#else
constexpr float kLowestLevel = 0;
#endif
using Partial = Ints;
#endif

// Adds to each lane the products of its four bytes of x and four signed bytes of w.
INLINE void add_products(Partial& sum, Ints x, Ints w) {
#if defined(__AVX512VNNI__)
  // With the intrinsic, GCC copies every sum to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
#elif defined(__AVX512F__)
  sum += (Shorts)_mm512_maddubs_epi16((__m512i)x, (__m512i)w);
  keep_in_register(sum);
#elif defined(__AVX2__)
  sum += (Shorts)_mm256_maddubs_epi16((__m256i)x, (__m256i)w);
  keep_in_register(sum);
#elif defined(__ARM_FEATURE_DOTPROD)
  sum = (Ints)vdotq_s32((int32x4_t)sum, (int8x16_t)x, (int8x16_t)w);
#else
  typedef uint16_t Words __attribute__((vector_size(4 * kLanes)));
  const Ints low = (Ints)((Shorts)((Words)x & 0xff) * ((Shorts)((Words)w << 8) >> 8));
  const Ints high = (Ints)((Shorts)((Words)x >> 8) * ((Shorts)w >> 8));
  sum += ((Ints)((Bits)low << 16) >> 16) + (low >> 16) + ((Ints)((Bits)high << 16) >> 16) +
         (high >> 16);
#endif
}

// To the nearest integers. GCC makes a loop of packs of this, where a vector's cast goes by lanes.
template <class Integer, class Level>
INLINE void round_group(const Group& values, Integer* to, const Level& level_of) {
  alignas(kLine) uint32_t words[kGroup];
  for (Index v = 0; v < kGroup / kLanes; ++v) {
    write(words + v * kLanes, level_of(values[v]) + kRounder);
  }
  for (Index k = 0; k < kGroup; ++k) to[k] = static_cast<Integer>(words[k]);
}

// The least scale at which no run's sum leaves 16 bits, even if all its 8 weights round up.
INLINE float scale_for_runs(const float* weights) {
  float most = 0;
  for (Index first = 0; first < kGroup; first += 4 * kRun) {
    for (Index half = first; half < first + 4; half += 2) {
      float sum = 0, size = 0;
      for (Index k = half; k < half + 4 * kRun; k += 4) {
        sum += weights[k] + weights[k + 1];
        size += __builtin_fabsf(weights[k]) + __builtin_fabsf(weights[k + 1]);
      }
      most = max(most, (size + __builtin_fabsf(sum)) / 2);  // of the weights of one sign
    }
  }
  return most / (32767 / kLevels - kRun);
}

struct Int8Panel {
  static constexpr Index kStepBytes = 4 * kPanel;
  static constexpr Index kBlock = 16 * kGroup;

  struct Weights {
    int8_t steps[kGroup / 4][kPanel][4];
    float scales[kPanel];
    float totals[kPanel];  // of each column's weights
  };

  // A value is low + scale * level.
  struct Levels {
    uint8_t levels[kGroup];
    float scale, low;
  };

  using Input = Groups<Levels>;

  static constexpr Index bytes(Index inputs) { return ceil_div(inputs, kGroup) * sizeof(Weights); }

  static INLINE void quantise(const Group& values, Levels& to) {
    Vec high{}, low{}, spoilt{};
    for (Index v = 0; v < kGroup / kLanes; v += 2) {
      high = max(high, max(values[v], values[v + 1]));
      low = min(low, min(values[v], values[v + 1]));
      spoilt += (values[v] + values[v + 1]) * 0.f;  // NaN must reach the result
    }
    const float least = -largest(-low);
    const float scale = max(largest(high) - least, 1e-20f) / kLevels + total(spoilt);
    const float inverse = 1 / scale;
    round_group(values, to.levels, [=](Vec x) { return (x - least) * inverse + kLowestLevel; });
    to.scale = scale;
    to.low = least - kLowestLevel * scale;
  }

  static Input prepare(const Matrix& matrix, const float* x, Index rows) {
    return quantise_rows<Int8Panel>(matrix, x, rows);
  }

  static void pack(std::byte* panel, Index column, const float* row, Index inputs) {
    auto* group = reinterpret_cast<Weights*>(panel);
    for (Index first = 0; first < inputs; first += kGroup, ++group) {
      Group values;
      load_group(row + first, inputs - first, values);
      Vec top = splat(1e-20f);
      for (const Vec part : values) top = max(top, max(part, -part));
      float scale = largest(top) / 127;
      if (kRun > 1) scale = max(scale, scale_for_runs(reinterpret_cast<const float*>(values)));
      int8_t levels[kGroup];
      round_group(values, levels, [=](Vec x) { return x / scale; });
      int32_t sum = 0;
      for (const int8_t level : levels) sum += level;
      for (Index k = 0; k < kGroup; k += 4) {
        write(group->steps[k / 4][column], read<int32_t>(levels + k));
      }
      group->scales[column] = scale;
      group->totals[column] = static_cast<float>(sum) * scale;
    }
  }

  template <Index Rows, Index Lines>
  static INLINE void add_step(Partial (&sums)[Rows][kVectors], const Levels* x,
                              const Weights& group, Index step, Prefetch& ahead) {
    Ints weights[kVectors];
    UNROLL for (Index v = 0; v < kVectors; ++v) {
      weights[v] = read<Ints>(&group.steps[step][v * kLanes]);
    }
    ahead.advance<Lines>();
    UNROLL for (Index r = 0; r < Rows; ++r) {
      const Ints four = Ints{} + read<int32_t>(x[r].levels + 4 * step);
      UNROLL for (Index v = 0; v < kVectors; ++v) add_products(sums[r][v], four, weights[v]);
    }
  }

  template <Index Rows, Index Lines>
  static INLINE void add_run(Ints (&parts)[Rows][kVectors], const Levels* x, const Weights& group,
                             Index first, Prefetch& ahead) {
    if constexpr (kRun == 1) {
      add_step<Rows, Lines>(parts, x, group, first, ahead);
    } else {
      Partial run[Rows][kVectors] = {};
      UNROLL for (Index step = first; step < first + kRun; ++step) {
        add_step<Rows, Lines>(run, x, group, step, ahead);
      }
      UNROLL for (Index r = 0; r < Rows; ++r) {
        UNROLL for (Index v = 0; v < kVectors; ++v) {
          parts[r][v] += pair_products((Ints)run[r][v], Ints{} + 0x10001);
        }
      }
    }
  }

  static void unpack(const std::byte* panel, Index column, float* row, Index inputs) {
    for (Index k = 0; k < inputs; ++k) {
      const Weights& group = reinterpret_cast<const Weights*>(panel)[k / kGroup];
      row[k] = group.scales[column] * group.steps[k % kGroup / 4][column][k % 4];
    }
  }

  template <Index Rows, Index Lines>
  static __attribute__((noinline)) void tile(const Input& input, Index row, Index first,
                                             Index depth, const std::byte* block, Prefetch ahead,
                                             float* sums) {
    const Levels* x = input.groups + first / kGroup * input.rows + row;
    const auto* group = reinterpret_cast<const Weights*>(block);
    for (Index g = 0; g < ceil_div(depth, kGroup); ++g, ++group) {
      const Levels* own = x + g * input.rows;
      Ints parts[Rows][kVectors] = {};
      _Pragma("GCC unroll 1") for (Index step = 0; step < kGroup / 4; step += kRun) {
        add_run<Rows, Lines>(parts, own, *group, step, ahead);
      }
      ahead.advance<Lines>();  // the scales and the totals are as long as a step each
      ahead.advance<Lines>();
      UNROLL for (Index r = 0; r < Rows; ++r) {
        const float scale = own[r].scale, low = own[r].low;
        UNROLL for (Index v = 0; v < kVectors; ++v) {
          float* sum = sums + r * kPanel + v * kLanes;
          const Vec found = load(sum) + low * load(group->totals + v * kLanes);
          const Vec product = __builtin_convertvector(parts[r][v], Vec) * scale;
          save(sum, found + product * load(group->scales + v * kLanes));
        }
      }
    }
  }
};

}  // namespace
}  // namespace seqserve
