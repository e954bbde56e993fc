#include "reference/kernels.h"

namespace rowfold::reference {

void multiply(const DenseProblem& p, const Context& /*context*/) {
  const auto at = [](Rows matrix, int64_t row, int64_t column) -> float& {
    return static_cast<float*>(matrix.data)[row * matrix.stride + column];
  };
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t j = 0; j < p.columns; ++j) {
      double sum = p.start.data != nullptr ? at(p.start, i, j) : 0;
      for (int64_t k = 0; k < p.depth; ++k) {
        const double factor = p.transposed ? at(p.left, k, i) : at(p.left, i, k);
        if (p.skips_zeros && factor == 0) continue;
        sum += factor * (p.right_is_transposed ? at(p.right, j, k) : at(p.right, k, j));
      }
      at(p.out, i, j) = static_cast<float>(p.rectifies && sum < 0 ? 0 : sum);
    }
  }
}

}  // namespace rowfold::reference
