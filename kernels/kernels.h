// What the module asks of an instruction set. `vector/` is compiled once for each.
#pragma once

#include <cstddef>
#include <cstdint>

namespace seqserve {

using Index = std::ptrdiff_t;

// The 16-bit floats hold only values that they keep exactly, and are computed in float32.
enum class Format { float32, bfloat16, float16, int8, int16 };
enum class Activation { none, relu, gelu, gelu_tanh, silu };

// [outputs, inputs], in panels: a few vectors of outputs, with all their inputs one after another.
struct Matrix {
  Format format;
  Index outputs, inputs;
  std::byte* panels;
  const float* bias;  // or null
  // [inputs], for the integer formats: x is multiplied by it, and the weights were divided.
  const float* balance;
};

// y = activation(x * matrix' + bias) * times + plus. The last two are [rows, outputs], or null.
struct Product {
  const float* x;
  Index rows;
  Activation activation;
  const float *times, *plus;
  float* y;
};

struct Norm {
  Index width;
  const float* weight;
  const float* bias;  // null for an RMS norm, which does not subtract the mean either
  float epsilon;
};

struct Heads {
  Index count, size;
  float scale;
  const float* bias;  // [count, 2 * reach + 1], by key position minus query position; or null
  Index reach;
};

// Queries that attend to the same keys.
struct Span {
  int32_t first_query, queries, first_key, keys;
};

// A page is one token's keys and then its values.
struct Pages {
  std::byte* data;
  bool is_half;
  Index stride;  // in bytes
};

struct Attention {
  Heads heads;
  const Span* spans;
  Index span_count;
  const float* queries;
  Index query_stride;
  float* y;  // [queries, heads.count * heads.size]
};

constexpr Index kPeakBlock = 128;

// A product in int16 is within this share of |x| * |weights| of float32's. Rounding a group of 128
// to a length of 32,000 moves it by at most 1.8e-4 of that, on each side. The rest is float32's
// own.
constexpr float kScreenError = 4.5e-4f;

struct Kernels {
  const char* name;
  Index panel;  // outputs
  bool has_fast_int16;
  Index (*matrix_bytes)(const Matrix&);
  void (*pack)(const Matrix&, const float* weight);
  void (*unpack_row)(const Matrix&, Index row, float* y);
  void (*multiply)(const Matrix&, const Product&);
  // One panel's part of y, for one row. It has the same bits as from `multiply`. Floats only.
  void (*multiply_panel)(const Matrix&, const float* x, Index panel, float* y);
  void (*activate)(Activation, const float* x, Index count, float* y);
  void (*normalise)(const Norm&, const float* x, Index rows, float* y);
  void (*store)(const Pages&, int32_t page, const float* x, Index width);
  // A span's keys are entries of `table`. If causal, its queries are the last of its keys.
  void (*attend_cached)(const Attention&, const Pages&, const int32_t* table, bool is_causal);
  // A span attends to itself: each row of the queries goes on with its key and its value.
  void (*attend_within)(const Attention&);
  // The largest of each kPeakBlock values.
  void (*peaks)(const float* x, Index count, float* y);
  float (*sum_exp)(const float* x, Index count, float shift);
};

extern const Kernels kPortable, kAvx2, kAvx512, kAvx512Vnni, kNeonDot;

}  // namespace seqserve
