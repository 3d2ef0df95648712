// Where packed weights live, and how narrowly they can be stored.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels.h"

namespace seqserve {

// Zeroed memory. Matrices lie one after another, on huge pages where the system gives them.
std::shared_ptr<std::byte> allocate_weights(Index bytes);

// The smallest format that changes none of the values.
Format narrowest(const float* values, Index count);

// A transformer's outliers in x meet small weights. So, as in SmoothQuant, each input moves the
// square root of its weights' size over to x, which leaves less for rounding to lose.
std::vector<float> balance_of(const float* weight, Index outputs, Index inputs);

// The greatest length of a row, once it is balanced.
float longest_row(const float* weight, Index outputs, std::span<const float> balance);

}  // namespace seqserve
