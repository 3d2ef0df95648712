// Draws a token, after the filters that transformers applies, in its order.
#pragma once

#include <vector>

#include "choose.h"

namespace seqserve {

// `candidates` are those that top_k leaves. They are used up.
Candidate sample(const Choice&, std::vector<Candidate>& candidates);

}  // namespace seqserve
