#include "core/dropout.h"

#include <cmath>
#include <stdexcept>
#include <string>

#include "core/check.h"

namespace rowfold {

Dropout make_dropout(double chance, const ArrayView& seed, Device device) {
  if (std::isnan(chance) || chance < 0 || chance > 1) {
    throw std::invalid_argument("dropout must be from 0 to 1, got " + std::to_string(chance));
  }
  if (chance == 0) return {};
  Check("seed", seed, device).dtype(DType::kInt64).shape({1});
  return {static_cast<const uint64_t*>(seed.data),
          static_cast<uint32_t>(std::lround(chance * kDrawRange)),
          chance == 1 ? 0 : 1 / (1 - chance)};
}

void dropout(const ArrayView& x, double chance, const ArrayView& seed, const ArrayView& out,
             const Context& context) {
  Check("x", x, Device{}, "the kernel's").floating().ndim(1, 1, "[N]").contiguous();
  Check("out", out, x.device, "x's").dtype(x.dtype).shape({x.size()}).contiguous().apart_from({&x});
  const Dropout draws = make_dropout(chance, seed, x.device);
  kernels(x.device, context)
      .dropout({.dtype = x.dtype,
                .size = x.size(),
                .seed = draws.seed != nullptr ? *draws.seed : 0,
                .draws = draws,
                .x = x.data,
                .out = out.data},
               context);
}

}  // namespace rowfold
