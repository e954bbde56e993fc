// The options and the starting values that both kinds of update kernel are tested with.
#pragma once

#include <array>
#include <vector>

#include "support.h"
#include "support/embedding.h"

namespace rowfold::test {

inline constexpr std::array kOptimizers{Optimizer::kSgd, Optimizer::kAdagrad,
                                        Optimizer::kRowwiseAdagrad, Optimizer::kAdam};

/// The weights and the two states of all tables, end to end.
using Arrays = std::array<Array, 3>;

inline std::array<StateKind, 3> kinds_of(Optimizer optimizer) {
  return {StateKind::kElement, first_state(optimizer), second_state(optimizer)};
}

inline Arrays starting_arrays(const std::vector<Table>& tables, Optimizer optimizer) {
  Random random(2);
  Arrays arrays;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const StateKind kind = kinds_of(optimizer)[i];
    int64_t size = 0;
    for (const auto [rows, dim] : tables) size += kind == StateKind::kRow ? rows : rows * dim;
    if (kind == StateKind::kNone) continue;
    arrays[i] = Array(DType::kFloat32, {size}).fill([&] { return 2 + random.real(); });
  }
  return arrays;
}

inline UpdateOptions plain(Optimizer optimizer) {
  return {.optimizer = optimizer, .learning_rate = 0.5, .eps = 0.1, .beta1 = 0.5, .beta2 = 0.75};
}

inline UpdateOptions with_everything(Optimizer optimizer) {
  UpdateOptions options = plain(optimizer);
  options.step = 3;
  options.l2_decay = 0.25;
  options.weight_decay = 0.125;
  options.max_gradient = 0.625;
  options.frozen_row = 2;
  return options;
}

inline ascend::StepOptions step_options(const UpdateOptions& o) {
  return {int(o.optimizer), o.learning_rate, o.eps,          o.beta1,       o.beta2,
          o.step,           o.l2_decay,      o.weight_decay, o.max_gradient};
}

}  // namespace rowfold::test
