// The two passes that sum each row's gradients. Owners write, so nothing has to be cleared, and
// the repeats that found no room in a list then add. A warp's lanes take a row's columns.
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

ROWFOLD_THREADS void write_owners(Problem p) {
  const int64_t count = *p.num_owners;
  for (int64_t place = thread_in_grid() / kLanes; place < count;
       place += threads_in_grid() / kLanes) {
    const uint32_t owner = p.owner_positions[place];
    const int64_t dim = p.feature_of(owner)->dim;
    __gm__ const Repeats* list = p.repeats + place;
    const uint32_t listed = list->count < kMostListed ? list->count : kMostListed;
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

/// Adds the lookups of one row that `lanes` name, counting from `first`, with one atomic a column.
ROWFOLD_DEVICE void add_lookups(const Problem& p, int64_t first, uint32_t lanes, int64_t place) {
  const int64_t dim = p.feature_of(p.owner_positions[place])->dim;
  for (int32_t column = Warp::lane(); column < dim; column += kLanes) {
    float sum = 0;
    for (uint32_t rest = lanes; rest != 0; rest &= rest - 1) {
      sum += gradient_of(p, first + Warp::first(rest), column);
    }
    asc_atomic_add(p.sums + place * p.width + column, sum);
  }
}

ROWFOLD_THREADS void add_repeats(Problem p) {
  for (int64_t first = thread_in_grid() - Warp::lane(); first < p.num_ids;
       first += threads_in_grid()) {
    const int64_t position = first + Warp::lane();
    const uint32_t mine = position < p.num_ids ? p.places[position] : kNoKey;
    const bool waits = mine != kNoKey && p.owner_positions[mine] != position;
    for (uint32_t waiting = Warp::ballot(waits); waiting != 0;) {
      const uint32_t place = Warp::shuffle(mine, Warp::first(waiting));
      const uint32_t same = Warp::ballot(waits && mine == place);
      add_lookups(p, first, same, place);
      waiting &= ~same;
    }
  }
}

}  // namespace rowfold::ascend::simt
