// Compiled once for each instruction set, which TABLE and NAME name.
#include "full_attention.h"
#include "linear.h"

namespace seqserve {

const Kernels TABLE = {NAME,       kPanel,        kHasFastInt16,  matrix_bytes, pack,
                       unpack_row, multiply,      multiply_panel, activate_all, normalise,
                       store,      attend_cached, attend_within,  peaks,        sum_exp};

}  // namespace seqserve
