// Sorting, scanning and searching. CUB stays behind these.
#pragma once

#include "cuda/runtime.cuh"
#include "rowfold/plan.h"

namespace rowfold::cuda {

/// Both are stable, look only at the keys' lowest `bits`, and leave their inputs alone.
void sort_pairs(const uint32_t* keys, const uint32_t* values, uint32_t* sorted_keys,
                uint32_t* sorted_values, int64_t count, int bits, const Context& context);
/// The workspace that it takes.
int64_t sort_pairs_bytes(int64_t count, int bits);
void sort_keys(const uint64_t* keys, uint64_t* sorted, int64_t count, int bits,
               const Context& context);

/// Replaces each value by the sum of those before it. Sums wrap round.
void exclusive_sum(uint32_t* values, int64_t count, const Context& context);

/// The row of the edge at `position` in the plan.
ROWFOLD_DEVICE NodeId row_of(const PlanView& plan, int64_t position) {
  return static_cast<NodeId>(count_below(plan.offsets + 1, plan.num_rows, position + 1));
}

/// The bits that numbers below `count` take, but at least one.
constexpr int bits_for(int64_t count) {
  int bits = 1;
  while ((int64_t{1} << bits) < count) ++bits;
  return bits;
}

}  // namespace rowfold::cuda
