// Dropout on the CPU. It keeps no mask: the same seed gives the same one, for the backward pass.
#pragma once

#include "core/kernels.h"

namespace rowfold {

/// `seed` is int64 [1], on `device`. It is not read if `chance` is 0.
Dropout make_dropout(double chance, const ArrayView& seed, Device device);

/// Multiplies each number of x [N] by 0, with the given chance, or else by 1 / (1 - chance).
void dropout(const ArrayView& x, double chance, const ArrayView& seed, const ArrayView& out,
             const Context& context = {});

}  // namespace rowfold
