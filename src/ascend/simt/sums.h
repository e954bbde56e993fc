// The two passes that sum each row's gradients. Owners write, so nothing has to be cleared, and
// the repeats that spilled from a list then add. A warp's lanes take a row's columns.
#pragma once

#include "ascend/simt/problem.h"

namespace rowfold::ascend::simt {

ROWFOLD_DEVICE float gradient_of(const Problem& p, int64_t position, int32_t column) {
  __gm__ const Record* record = p.records + position;
  float value = p.grad_out[record->grad_offset + column];
  // Comparisons keep a NaN, which fminf and fmaxf would drop.
  if (p.max_gradient != 0 && value > p.max_gradient) value = p.max_gradient;
  if (p.max_gradient != 0 && value < -p.max_gradient) value = -p.max_gradient;
  return record->factor * value;
}

/// It also sets room aside for each row's spills.
ROWFOLD_THREADS void write_owners(Problem p) {
  const int64_t count = *p.num_owners;
  for (int64_t place = thread_in_grid() / kLanes; place < count;
       place += threads_in_grid() / kLanes) {
    const uint32_t owner = p.owner_positions[place];
    const int64_t dim = p.feature_of(owner)->dim;
    __gm__ Repeats* list = p.repeats + place;
    const uint32_t listed = list->count < kMostListed ? list->count : kMostListed;
    if (Warp::lane() == 0 && list->count > listed) {
      list->first_spill = Warp::add(p.num_spills, list->count - listed);
    }
    for (int32_t column = Warp::lane(); column < p.width; column += kLanes) {
      float sum = 0;
      if (column < dim) {
        sum = gradient_of(p, owner, column);
        for (uint32_t i = 0; i < listed; ++i) sum += gradient_of(p, list->positions[i], column);
      }
      p.sums[place * p.width + column] = sum;
    }
  }
}

/// Adds `count` spills of one row, from `first` on, with one atomic a column.
ROWFOLD_DEVICE void add_run(const Problem& p, int64_t first, uint32_t count) {
  const int64_t place = p.places[p.spills[first]];
  const int64_t dim = p.feature_of(p.spills[first])->dim;
  for (int32_t column = Warp::lane(); column < dim; column += kLanes) {
    float sum = 0;
    for (uint32_t i = 0; i < count; ++i) sum += gradient_of(p, p.spills[first + i], column);
    asc_atomic_add(p.sums + place * p.width + column, sum);
  }
}

/// A warp takes 32 spills at a time.
ROWFOLD_THREADS void add_spills(Problem p) {
  const int64_t count = *p.num_spills;
  for (int64_t first = thread_in_grid() - Warp::lane(); first < count; first += threads_in_grid()) {
    const int64_t spill = first + Warp::lane();
    const uint32_t place = spill < count ? p.places[p.spills[spill]] : kNoKey;
    for (uint32_t waiting = Warp::ballot(place != kNoKey); waiting != 0;) {
      const uint32_t lanes = next_peers(place, waiting);
      add_run(p, first + Warp::first(lanes), Warp::count(lanes));
      waiting &= ~lanes;
    }
  }
}

}  // namespace rowfold::ascend::simt
