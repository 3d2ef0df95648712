// Matrix products of any number of rows. The weights are read once, in the order that they lie.
#pragma once

#include "float_panels.h"
#include "functions.h"
#include "int16_panels.h"
#include "int8_panels.h"

namespace seqserve {
namespace {

constexpr Index kBlockRows = 24 * kTileRows;  // so many rows of x stay in a core's cache

template <class Run>
INLINE auto with_panel(Format format, const Run& run) {
  switch (format) {
    case Format::bfloat16:
      return run(FloatPanel<Format::bfloat16>{});
    case Format::float16:
      return run(FloatPanel<Format::float16>{});
    case Format::int8:
      return run(Int8Panel{});
    case Format::int16:
      return run(Int16Panel{});
    default:
      return run(FloatPanel<Format::float32>{});
  }
}

Index panel_bytes(const Matrix& matrix) {
  return with_panel(matrix.format, [&](auto panel) { return panel.bytes(matrix.inputs); });
}

Index matrix_bytes(const Matrix& matrix) {
  return ceil_div(matrix.outputs, kPanel) * panel_bytes(matrix);
}

// Into memory that is zero.
void pack(const Matrix& matrix, const float* weight) {
  with_panel(matrix.format, [&](auto panel) {
    float* balanced = scratch(Scratch::own, matrix.inputs);
    for (Index row = 0; row < matrix.outputs; ++row) {
      const float* own = weight + row * matrix.inputs;
      if (const float* balance = matrix.balance) {
        for (Index k = 0; k < matrix.inputs; ++k) balanced[k] = own[k] / balance[k];
        own = balanced;
      }
      panel.pack(matrix.panels + row / kPanel * panel.bytes(matrix.inputs), row % kPanel, own,
                 matrix.inputs);
    }
  });
}

void unpack_row(const Matrix& matrix, Index row, float* y) {
  with_panel(matrix.format, [&](auto panel) {
    panel.unpack(matrix.panels + row / kPanel * panel.bytes(matrix.inputs), row % kPanel, y,
                 matrix.inputs);
  });
  for (Index k = 0; matrix.balance && k < matrix.inputs; ++k) y[k] *= matrix.balance[k];
}

// The arguments are copies, so that the compiler knows that no store changes them.
void finish(Matrix matrix, Product product, Index first_row, Index rows, Index first_column,
            const float* sums) {
  const auto run = [&](Index columns) __attribute__((always_inline)) {
    for (Index row = 0; row < rows; ++row) {
      for (Index i = 0; i < columns; i += kLanes) {
        const Index at = (first_row + row) * matrix.outputs + first_column + i, left = columns - i;
        Vec y = load(sums + row * kPanel + i);
        if (matrix.bias) y += load(matrix.bias + first_column + i, left);
        if (product.activation != Activation::none) y = activate(product.activation, y);
        if (product.times) y *= load(product.times + at, left);
        if (product.plus) y += load(product.plus + at, left);
        save(product.y + at, y, left);
      }
    }
  };
  first_column + kPanel <= matrix.outputs ? run(kPanel) : run(matrix.outputs - first_column);
}

// Rows of y lie too far apart for a CPU to fetch them ahead by itself.
INLINE void prefetch_outputs(const Matrix& matrix, const Product& product, Index first_row,
                             Index rows, Index column) {
  for (Index row = first_row; row < first_row + rows; ++row) {
    for (Index i = 0; i < kPanel; i += kLine / 4) {
      const Index at = row * matrix.outputs + min(column + i + kLine / 4, matrix.outputs) - 1;
      __builtin_prefetch(product.y + at, 1, 2);
      if (product.times) __builtin_prefetch(product.times + at, 0, 2);
      if (product.plus) __builtin_prefetch(product.plus + at, 0, 2);
    }
  }
}

// One panel of y, for up to kBlockRows rows.
template <class Panel>
void multiply_block(const Matrix& matrix, const Product& product,
                    const typename Panel::Input& input, Index first_row, Index rows, Index panel) {
  constexpr Index kLines = ceil_div(Panel::kStepBytes, kLine);
  constexpr Index kNear = 4096;  // bytes
  const Index tiles = ceil_div(rows, kTileRows), inputs = matrix.inputs;
  alignas(kLine) float sums[kBlockRows * kPanel];
  __builtin_memset(sums, 0, static_cast<size_t>(rows) * kPanel * sizeof(float));
  for (Index first = 0; first < inputs; first += Panel::kBlock) {
    const Index depth = min(Panel::kBlock, inputs - first), size = Panel::bytes(depth);
    const std::byte* block = matrix.panels + panel * Panel::bytes(inputs) + Panel::bytes(first);
    const bool is_last = first + depth == inputs;
    for (Index tile = 0, row = 0; tile < tiles; ++tile) {
      const Index count = ceil_div(rows - row, tiles - tile);
      float* own = sums + row * kPanel;
      // One tile streams. Several share out the fetching of the next block.
      const Prefetch ahead{block + (tiles == 1 ? kNear : size + size / tiles * tile),
                           ceil_div(Panel::kStepBytes, tiles)};
      if (is_last) prefetch_outputs(matrix, product, first_row + row, count, panel * kPanel);
      with_constant<kTileRows>(count, [&]<Index Rows>() {
        const auto run =
            ahead.step > kLine ? Panel::template tile<Rows, kLines> : Panel::template tile<Rows, 1>;
        run(input, first_row + row, first, depth, block, ahead, own);
      });
      if (is_last) finish(matrix, product, first_row + row, count, panel * kPanel, own);
      row += count;
    }
  }
}

void multiply(const Matrix& matrix, const Product& product) {
  with_panel(matrix.format, [&]<class Panel>(Panel) {
    const auto input = Panel::prepare(matrix, product.x, product.rows);
    const Index panels = ceil_div(matrix.outputs, kPanel);
    const Index blocks = ceil_div(product.rows, kBlockRows);
    parallel(blocks * panels, product.rows * matrix.outputs * matrix.inputs, [&](Index task) {
      const Index block = task / panels, row = product.rows * block / blocks;
      const Index rows = product.rows * (block + 1) / blocks - row;
      multiply_block<Panel>(matrix, product, input, row, rows, task % panels);
    });
  });
}

void multiply_panel(const Matrix& matrix, const float* x, Index panel, float* y) {
  with_panel(matrix.format, [&]<class Panel>(Panel) {
    multiply_block<Panel>(matrix, {x, 1, Activation::none, nullptr, nullptr, y},
                          Panel::prepare(matrix, x, 1), 0, 1, panel);
  });
}

}  // namespace
}  // namespace seqserve
