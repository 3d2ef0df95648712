// Matrix products of any number of rows. The weights are read once, in the order that they lie.
#pragma once

#include "float_panels.h"
#include "functions.h"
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
    for (Index row = 0; row < matrix.outputs; ++row) {
      panel.pack(matrix.panels + row / kPanel * panel.bytes(matrix.inputs), row % kPanel,
                 weight + row * matrix.inputs, matrix.inputs);
    }
  });
}

void unpack_row(const Matrix& matrix, Index row, float* y) {
  with_panel(matrix.format, [&](auto panel) {
    panel.unpack(matrix.panels + row / kPanel * panel.bytes(matrix.inputs), row % kPanel, y,
                 matrix.inputs);
  });
}

// sums[rows][kPanel] += x[first_row...] * panel
template <class Panel>
void accumulate(const typename Panel::Input& input, Index first_row, Index rows,
                const std::byte* panel, Index inputs, float* sums) {
  constexpr Index kLines = ceil_div(Panel::kStepBytes, kLine);
  constexpr Index kNear = 4096;  // bytes
  const Index tiles = ceil_div(rows, kTileRows);
  for (Index first = 0; first < inputs; first += Panel::kBlock) {
    const Index depth = min(Panel::kBlock, inputs - first), size = Panel::bytes(depth);
    const std::byte* block = panel + Panel::bytes(first);
    for (Index tile = 0; tile < tiles; ++tile) {
      const Index row = rows * tile / tiles, end = rows * (tile + 1) / tiles;
      // One tile streams. Several share out the fetching of the next block.
      const Prefetch ahead{block + (tiles == 1 ? kNear : size + size * tile / tiles),
                           ceil_div(Panel::kStepBytes, tiles)};
      with_constant<kTileRows>(end - row, [&]<Index Rows>() {
        const auto run =
            ahead.step > kLine ? Panel::template tile<Rows, kLines> : Panel::template tile<Rows, 1>;
        run(input, first_row + row, first, depth, block, ahead, sums + row * kPanel);
      });
    }
  }
}

void finish(const Matrix& matrix, const Product& product, Index first_row, Index rows,
            Index first_column, const float* sums) {
  const Index columns = min(kPanel, matrix.outputs - first_column);
  for (Index row = 0; row < rows; ++row) {
    for (Index i = 0; i < columns; i += kLanes) {
      const Index at = (first_row + row) * matrix.outputs + first_column + i, left = columns - i;
      Vec y = load(sums + row * kPanel + i);
      if (matrix.bias) y += load(matrix.bias + first_column + i, left);
      y = activate(product.activation, y);
      if (product.times) y *= load(product.times + at, left);
      if (product.plus) y += load(product.plus + at, left);
      save(product.y + at, y, left);
    }
  }
}

void multiply(const Matrix& matrix, const Product& product) {
  with_panel(matrix.format, [&]<class Panel>(Panel) {
    const auto input = Panel::prepare(product.x, product.rows, matrix.inputs);
    const Index panels = ceil_div(matrix.outputs, kPanel);
    const Index blocks = ceil_div(product.rows, kBlockRows);
    parallel(blocks * panels, product.rows * matrix.outputs * matrix.inputs, [&](Index task) {
      const Index block = task / panels, panel = task % panels;
      const Index row = product.rows * block / blocks;
      const Index rows = product.rows * (block + 1) / blocks - row;
      alignas(kLine) float sums[kBlockRows * kPanel];
      __builtin_memset(sums, 0, static_cast<size_t>(rows) * kPanel * sizeof(float));
      accumulate<Panel>(input, row, rows, matrix.panels + panel * Panel::bytes(matrix.inputs),
                        matrix.inputs, sums);
      finish(matrix, product, row, rows, panel * kPanel, sums);
    });
  });
}

}  // namespace
}  // namespace seqserve
