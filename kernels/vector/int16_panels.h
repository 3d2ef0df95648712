// Panels of int16, for screening: twice float32's products a cycle, with a small and known error.
//
// Each group of inputs is scaled to a fixed length, in the weights and in each row of x. By the
// Cauchy-Schwarz inequality no sum then overflows, and rounding moves it by under kScreenError.
#pragma once

#include "int8_panels.h"

namespace seqserve {
namespace {

#if defined(__AVX2__)
constexpr bool kHasFastInt16 = true;
#else
constexpr bool kHasFastInt16 = false;
#endif

// Adds to each lane the products of its two halves of x and of w.
INLINE void add_pair_products(Ints& sum, Ints x, Ints w) {
#if defined(__AVX512VNNI__)
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
#else
  sum += pair_products(x, w);
#endif
}

struct Int16Panel {
  static constexpr Index kStepBytes = 4 * kPanel;
  static constexpr Index kBlock = 4 * kGroup;
  static constexpr float kLength = 32000;

  struct Weights {
    int16_t steps[kGroup / 2][kPanel][2];
    float scales[kPanel];
  };

  struct Levels {
    int16_t levels[kGroup];
    float scale;
  };

  using Input = Groups<Levels>;

  static constexpr Index bytes(Index inputs) { return ceil_div(inputs, kGroup) * sizeof(Weights); }

  static INLINE void quantise(const Group& values, Levels& to) {
    Vec squares{};
    for (const Vec part : values) squares += part * part;
    to.scale = (__builtin_sqrtf(total(squares)) + 1e-15f) / kLength;
    const float inverse = 1 / to.scale;
    round_group(values, to.levels, [=](Vec x) { return x * inverse; });
  }

  static Input prepare(const Matrix& matrix, const float* x, Index rows) {
    return quantise_rows<Int16Panel>(matrix, x, rows);
  }

  static void pack(std::byte* panel, Index column, const float* row, Index inputs) {
    auto* group = reinterpret_cast<Weights*>(panel);
    for (Index first = 0; first < inputs; first += kGroup, ++group) {
      Group values;
      Levels own;
      load_group(row + first, inputs - first, values);
      quantise(values, own);
      group->scales[column] = own.scale;
      for (Index k = 0; k < kGroup; k += 2) {
        write(group->steps[k / 2][column], read<int32_t>(own.levels + k));
      }
    }
  }

  static void unpack(const std::byte* panel, Index column, float* row, Index inputs) {
    for (Index k = 0; k < inputs; ++k) {
      const Weights& group = reinterpret_cast<const Weights*>(panel)[k / kGroup];
      row[k] = group.scales[column] * group.steps[k % kGroup / 2][column][k % 2];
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
      _Pragma("GCC unroll 1") for (Index step = 0; step < kGroup / 2; ++step) {
        Ints weights[kVectors];
        UNROLL for (Index v = 0; v < kVectors; ++v) {
          weights[v] = read<Ints>(&group->steps[step][v * kLanes]);
        }
        ahead.advance<Lines>();
        UNROLL for (Index r = 0; r < Rows; ++r) {
          const Ints two = Ints{} + read<int32_t>(own[r].levels + 2 * step);
          UNROLL for (Index v = 0; v < kVectors; ++v) {
            add_pair_products(parts[r][v], two, weights[v]);
            keep_in_register(parts[r][v]);
          }
        }
      }
      ahead.advance<Lines>();  // the scales are as long as a step
      UNROLL for (Index r = 0; r < Rows; ++r) {
        UNROLL for (Index v = 0; v < kVectors; ++v) {
          float* sum = sums + r * kPanel + v * kLanes;
          const Vec product = __builtin_convertvector(parts[r][v], Vec) * own[r].scale;
          save(sum, load(sum) + product * load(group->scales + v * kLanes));
        }
      }
    }
  }
};

}  // namespace
}  // namespace seqserve
