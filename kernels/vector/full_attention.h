// The encoder's attention. With many queries, it pays to pack a head's keys and values as panels.
#pragma once

#include "cached_attention.h"
#include "float_panels.h"

namespace seqserve {
namespace {

void attend_head(const Attention& attention, const Span& span, Index head) {
  using Panel = FloatPanel<Format::float32>;
  const Heads& heads = attention.heads;
  const Index size = heads.size, inner = heads.count * size, tokens = span.queries;
  const Index padded = round_up(tokens, kPanel), wide = round_up(size, kPanel);
  const Index stride = padded + kLanes;
  float* keys = scratch(Scratch::own, padded * size + (wide + kTileRows) * stride);
  float* values = keys + padded * size;    // [wide / kPanel][tokens][kPanel]
  float* scores = values + wide * tokens;  // [kTileRows][stride]
  const float* x = attention.queries + span.first_query * attention.query_stride + head * size;

  for (Index token = 0; token < padded; ++token) {
    const float* key = x + min(token, tokens - 1) * attention.query_stride + inner;
    float* column = keys + token / kPanel * size * kPanel + token % kPanel;
    for (Index d = 0; d < size; ++d) column[d * kPanel] = key[d];
    for (Index d = 0; token < tokens && d < wide; d += kLanes) {
      save(values + (d / kPanel * tokens + token) * kPanel + d % kPanel,
           d < size ? load(key + inner + d, size - d) : Vec{});
    }
  }

  for (Index query = 0; query < tokens; query += kTileRows) {
    with_constant<kTileRows>(tokens - query, [&]<Index Rows>() {
      const auto product = [](const Panel::Input& input, Index depth, const float* panel,
                              float* sums) {
        __builtin_memset(sums, 0, Rows * kPanel * sizeof(float));
        const auto* block = reinterpret_cast<const std::byte*>(panel);
        Panel::tile<Rows, 0>(input, 0, 0, depth, block, {block, 0}, sums);
      };
      alignas(kLine) float sums[Rows][kPanel];
      float scales[Rows];
      for (Index key = 0; key < padded; key += kPanel) {
        product({x + query * attention.query_stride, attention.query_stride}, size,
                keys + key * size, sums[0]);
        for (Index r = 0; r < Rows; ++r) {
          for (Index i = 0; i < kPanel; i += kLanes) {
            save(scores + r * stride + key + i, load(sums[r] + i) * heads.scale);
          }
        }
      }
      for (Index r = 0; r < Rows; ++r) {
        if (heads.bias) add_bias(heads, head, query + r, scores + r * stride, tokens);
        scales[r] = softmax(scores + r * stride, tokens);
      }
      for (Index d = 0; d < size; d += kPanel) {
        product({scores, stride}, tokens, values + d * tokens, sums[0]);
        for (Index r = 0; r < Rows; ++r) {
          float* y = attention.y + (span.first_query + query + r) * inner + head * size + d;
          for (Index i = 0; i < min(kPanel, size - d); i += kLanes) {
            save(y + i, load(sums[r] + i) * scales[r], size - d - i);
          }
        }
      }
    });
  }
}

void attend_within(const Attention& attention) {
  const Index heads = attention.heads.count;
  parallel(attention.span_count * heads, Index{1} << 20, [&](Index task) {
    attend_head(attention, attention.spans[task / heads], task % heads);
  });
}

}  // namespace
}  // namespace seqserve
