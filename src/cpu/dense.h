// The parts of a dense product, for a kernel that has only a few of its rows at a time.
#pragma once

#include "cpu/kernels.h"

namespace rowfold::ROWFOLD_TARGET {

/// A product's right matrix, copied so that the columns which a tile reads lie together.
class Panels {
 public:
  Panels(const DenseProblem& problem, int threads, const Context& context);

  /// The panel that begins at `column`.
  Matrix<const float> at(int64_t column) const {
    return {memory_.data() + column * depth_, width_};
  }

 private:
  int64_t depth_;
  int64_t width_;
  Scratch<float> memory_;
};

/// Rows `first` to `last` of the result, on the calling thread.
void multiply_rows(const DenseProblem& problem, const Panels& right, int64_t first, int64_t last);

}  // namespace rowfold::ROWFOLD_TARGET
