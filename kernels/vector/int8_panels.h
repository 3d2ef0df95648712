// Panels of int8. Each group of inputs has its own scale, in the weights and in each row of x.
//
// One scale for a whole row would lose most values to a transformer's few outliers.
#pragma once

#include "../threads.h"
#include "float_panels.h"

namespace seqserve {
namespace {

constexpr Index kGroup = 128;

#if defined(__AVX2__) && !defined(__AVX512VNNI__)
constexpr float kLevels = 127;  // two products are summed in 16 bits
#else
constexpr float kLevels = 255;
#endif

// Adds to each lane the products of its four unsigned bytes of x and four signed bytes of w.
INLINE void add_products(Ints& sum, Ints x, Ints w) {
#if defined(__AVX512VNNI__)
  // With the intrinsic, GCC copies every sum to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
#elif defined(__AVX512F__)
  sum +=
      (Ints)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)x, (__m512i)w), _mm512_set1_epi16(1));
#elif defined(__AVX2__)
  sum +=
      (Ints)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)x, (__m256i)w), _mm256_set1_epi16(1));
#else
  typedef int16_t Shorts __attribute__((vector_size(4 * kLanes)));
  typedef uint16_t Words __attribute__((vector_size(4 * kLanes)));
  const Ints low = (Ints)((Shorts)((Words)x & 0xff) * ((Shorts)((Words)w << 8) >> 8));
  const Ints high = (Ints)((Shorts)((Words)x >> 8) * ((Shorts)w >> 8));
  sum += ((Ints)((Bits)low << 16) >> 16) + (low >> 16) + ((Ints)((Bits)high << 16) >> 16) +
         (high >> 16);
#endif
}

INLINE Bytes nearest_bytes(Vec values) {
  return __builtin_convertvector((Bits)(values + 0x1.8p23f), Bytes);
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

  struct Input {
    const Levels* groups;  // [groups][rows]
    Index rows;
  };

  static constexpr Index bytes(Index inputs) { return ceil_div(inputs, kGroup) * sizeof(Weights); }

  static INLINE void quantise(const float* x, Index count, Levels& to) {
    Vec values[kGroup / kLanes], high{}, low{}, spoilt{};
    for (Index v = 0; v < kGroup / kLanes; ++v) {
      values[v] = v * kLanes < count ? load(x + v * kLanes, count - v * kLanes) : Vec{};
      high = max(high, values[v]);
      low = min(low, values[v]);
      spoilt += values[v] * 0.f;  // NaN must reach the result
    }
    to.low = -largest(-low);
    to.scale = max(largest(high) - to.low, 1e-20f) / kLevels + total(spoilt);
    const float inverse = 1 / to.scale, zero = to.low;
    for (Index v = 0; v < kGroup / kLanes; ++v) {
      write(to.levels + v * kLanes, nearest_bytes((values[v] - zero) * inverse));
    }
  }

  static Input prepare(const float* x, Index rows, Index inputs) {
    const Index groups = ceil_div(inputs, kGroup);
    auto* found = reinterpret_cast<Levels*>(
        scratch(Scratch::shared, rows * groups * Index{sizeof(Levels) / sizeof(float)}));
    parallel(rows, rows * inputs, [&](Index row) {
      for (Index g = 0; g < groups; ++g) {
        quantise(x + row * inputs + g * kGroup, inputs - g * kGroup, found[g * rows + row]);
      }
    });
    return {found, rows};
  }

  static void pack(std::byte* panel, Index column, const float* row, Index inputs) {
    auto* group = reinterpret_cast<Weights*>(panel);
    for (Index first = 0; first < inputs; first += kGroup, ++group) {
      const Index count = min(kGroup, inputs - first);
      Vec top = splat(1e-20f), sum{};
      for (Index k = 0; k < count; k += kLanes) {
        const Vec values = load(row + first + k, count - k);
        top = max(top, max(values, -values));
      }
      const float scale = group->scales[column] = largest(top) / 127;
      for (Index k = 0; k < count; k += kLanes) {
        const Vec values = load(row + first + k, count - k);
        const Bytes whole = nearest_bytes(values / scale);
        for (Index i = 0; i < kLanes; ++i) {
          group->steps[(k + i) / 4][column][i % 4] = static_cast<int8_t>(whole[i]);
        }
        sum += values / scale + 0x1.8p23f - 0x1.8p23f;
      }
      group->totals[column] = total(sum) * scale;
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
      _Pragma("GCC unroll 1") for (Index step = 0; step < kGroup / 4; ++step) {
        Ints weights[kVectors];
        UNROLL for (Index v = 0; v < kVectors; ++v) {
          weights[v] = read<Ints>(&group->steps[step][v * kLanes]);
        }
        ahead.advance<Lines>();
        UNROLL for (Index r = 0; r < Rows; ++r) {
          const Ints four = Ints{} + read<int32_t>(own[r].levels + 4 * step);
          UNROLL for (Index v = 0; v < kVectors; ++v) add_products(parts[r][v], four, weights[v]);
        }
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
