// Where packed weights live, and how narrowly they can be stored.
#pragma once

#include <memory>

#include "kernels.h"

namespace seqserve {

// Zeroed memory. Matrices lie one after another, on huge pages where the system gives them.
std::shared_ptr<std::byte> allocate_weights(Index bytes);

// The smallest format that changes none of the values.
Format narrowest(const float* values, Index count);

}  // namespace seqserve
