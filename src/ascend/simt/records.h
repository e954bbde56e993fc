// The first pass: it checks each id, and finds its bag once for all the passes.
#pragma once

#include "ascend/simt/problem.h"

namespace rowfold::ascend::simt {

ROWFOLD_DEVICE int64_t index_at(const Problem& p, __gm__ const uint8_t* array, int64_t i) {
  if (p.index_bytes == 4) return reinterpret_cast<__gm__ const int32_t*>(array)[i];
  return reinterpret_cast<__gm__ const int64_t*>(array)[i];
}

/// The last bag that starts at or before `position`. Whatever the offsets hold, it is a bag.
ROWFOLD_DEVICE int64_t find_bag(const Problem& p, int64_t position) {
  int64_t bag = 0;
  for (int64_t end = p.num_features * p.batch_size; end - bag > 1;) {
    const int64_t middle = (bag + end) / 2;
    if (index_at(p, p.offsets, middle) <= position) {
      bag = middle;
    } else {
      end = middle;
    }
  }
  return bag;
}

/// Returns the lookup's key.
ROWFOLD_DEVICE uint32_t record_lookup(const Problem& p, int64_t position) {
  const int64_t bag = find_bag(p, position);
  const int64_t start = index_at(p, p.offsets, bag);
  const int64_t end = index_at(p, p.offsets, bag + 1);
  const int64_t id = index_at(p, p.ids, position);
  const int64_t number = bag / p.batch_size;
  __gm__ const Feature* feature = p.features + number;
  const bool is_in_bag = 0 <= start && start <= position && position < end && end <= p.num_ids;
  if (id < 0 || id >= feature->rows || !is_in_bag) {
    if (p.num_skipped != nullptr) Warp::add(p.num_skipped, 1);
    return kNoKey;
  }
  const float weight = p.sample_weights == nullptr ? 1.0f : p.sample_weights[position];
  __gm__ Record* record = p.records + position;
  record->grad_offset = p.pooling == kNone
                            ? position * p.width
                            : (bag - number * p.batch_size) * p.out_width + feature->first_column;
  record->factor = p.pooling == kMean ? weight / static_cast<float>(end - start) : weight;
  record->feature = static_cast<int32_t>(number);
  const int64_t row = feature->first_row + id;
  return row == p.frozen_row ? kNoKey : static_cast<uint32_t>(row);
}

ROWFOLD_THREADS void record_lookups(Problem p) {
  if (thread_in_grid() == 0) {
    *p.num_owners = 0;
    *p.num_spills = 0;
  }
  for (int64_t position = thread_in_grid(); position < p.num_ids; position += threads_in_grid()) {
    p.keys[position] = record_lookup(p, position);
    p.turns[position] = 0;
  }
}

}  // namespace rowfold::ascend::simt
