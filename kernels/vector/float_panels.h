// Panels of float32, bfloat16 or float16: [inputs][kPanel], widened as they are read.
#pragma once

#include "lanes.h"

namespace seqserve {
namespace {

// Memory that a tile asks for as it goes, so that the next block arrives while this one is used.
struct Prefetch {
  const std::byte* from;
  Index step;  // bytes for each step of the tile's loop

  template <Index Lines>
  INLINE void advance() {
    UNROLL for (Index line = 0; line < Lines; ++line) {
      __builtin_prefetch(from + line * kLine, 0, 2);
    }
    from += step;
  }
};

template <Format F>
struct FloatPanel {
  static constexpr Index kStepBytes = kPanel * (F == Format::float32 ? 4 : 2);
  static constexpr Index kBlock = 512;  // inputs at a time; the next block also fits the cache

  struct Input {
    const float* x;
    Index stride;
  };

  static constexpr Index bytes(Index inputs) { return inputs * kStepBytes; }

  static Input prepare(const Matrix& matrix, const float* x, Index) { return {x, matrix.inputs}; }

  // A bfloat16 is the high half of a float32, so two vectors share the lanes of one.
  static Index place(Index column) {
    if constexpr (F != Format::bfloat16) return column;
    return column / (2 * kLanes) * 2 * kLanes + column % kLanes * 2 + column / kLanes % 2;
  }

  static INLINE void widen_step(const std::byte* step, Vec* weights) {
    UNROLL for (Index v = 0; v < kVectors; ++v) {
      if constexpr (F == Format::float32) {
        weights[v] = read<Vec>(step + v * sizeof(Vec));
      } else if constexpr (F == Format::float16) {
        weights[v] = widen(read<Halves>(step + v * sizeof(Halves)));
      } else {
        const Bits pair = read<Bits>(step + v / 2 * sizeof(Bits));
        weights[v] = (Vec)(v % 2 ? pair & 0xffff0000 : pair << 16);
      }
    }
  }

  static void pack(std::byte* panel, Index column, const float* row, Index inputs) {
    std::byte* to = panel + place(column) * (kStepBytes / kPanel);
    for (Index k = 0; k < inputs; k += kLanes) {
      const Vec values = load(row + k, inputs - k);
      const Halves halves = F == Format::float16
                                ? narrow(values)
                                : __builtin_convertvector((Bits)values >> 16, Halves);
      for (Index i = 0; i < min(kLanes, inputs - k); ++i, to += kStepBytes) {
        F == Format::float32 ? write<float>(to, values[i]) : write<uint16_t>(to, halves[i]);
      }
    }
  }

  static void unpack(const std::byte* panel, Index column, float* row, Index inputs) {
    for (Index k = 0; k < inputs; ++k) {
      const std::byte* from = panel + k * kStepBytes + place(column) * (kStepBytes / kPanel);
      if constexpr (F == Format::float32) {
        row[k] = read<float>(from);
      } else if constexpr (F == Format::float16) {
        row[k] = widen(Halves{read<uint16_t>(from)})[0];
      } else {
        write(row + k, uint32_t{read<uint16_t>(from)} << 16);
      }
    }
  }

  // sums[Rows][kPanel] += x[row...][first...] * block. The order of a sum does not depend on Rows,
  // so a row's result is the same to the last bit in any batch.
  template <Index Rows, Index Lines>
  static __attribute__((noinline)) void tile(const Input& input, Index row, Index first,
                                             Index depth, const std::byte* block, Prefetch ahead,
                                             float* sums) {
    const float* x = input.x + row * input.stride + first;
    const Index stride = input.stride;
    Vec parts[Rows][kVectors] = {};
    for (const float* end = x + depth; x < end; ++x, block += kStepBytes) {
      Vec weights[kVectors];
      widen_step(block, weights);
      ahead.advance<Lines>();
      UNROLL for (Index r = 0; r < Rows; ++r) {
        UNROLL for (Index v = 0; v < kVectors; ++v) parts[r][v] += x[r * stride] * weights[v];
      }
    }
    UNROLL for (Index r = 0; r < Rows; ++r) {
      UNROLL for (Index v = 0; v < kVectors; ++v) {
        float* sum = sums + r * kPanel + v * kLanes;
        save(sum, load(sum) + parts[r][v]);
      }
    }
  }
};

}  // namespace
}  // namespace seqserve
