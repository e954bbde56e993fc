// The argument of every pass.
#pragma once

#include "ascend/simt/layout.h"
#include "ascend/simt/warp.h"

namespace rowfold::ascend::simt {

struct Problem {
  __gm__ const Feature* features;
  __gm__ const uint8_t* ids;
  __gm__ const uint8_t* offsets;
  __gm__ const float* grad_out;
  __gm__ const float* sample_weights;
  __gm__ float* weights;
  __gm__ float* first_state;
  __gm__ float* second_state;
  __gm__ uint32_t* owners;
  __gm__ uint32_t* num_skipped;

  // The workspace. A lookup has a *position* in the batch, and its row a *place* among the owners.
  __gm__ uint32_t* num_owners;
  __gm__ uint32_t* num_spills;
  __gm__ uint32_t* keys;  ///< By position: the row among all tables' rows, or kNoKey.
  __gm__ Record* records;
  __gm__ uint32_t* places;  ///< By position, for an owner or a repeat that spills.
  __gm__ uint32_t* turns;   ///< By position: a spill's number among its row's repeats, or else 0.
  __gm__ uint32_t* spills;  ///< Their positions.
  __gm__ uint32_t* owner_positions;
  __gm__ Repeats* repeats;
  __gm__ float* sums;  ///< A row of `width` for each place, padded with zeros.

  int64_t num_ids;
  int64_t num_features;
  int64_t batch_size;
  int64_t total_rows;
  int64_t out_width;
  int64_t frozen_row;
  int32_t width;  ///< The largest dim.
  int32_t pooling;
  int32_t index_bytes;
  int32_t cores;
  float max_gradient;

  ROWFOLD_DEVICE void enrol(uint32_t place, uint32_t position) const {
    owner_positions[place] = position;
    places[position] = place;
    repeats[place].count = 0;
  }

  ROWFOLD_DEVICE __gm__ const Feature* feature_of(uint32_t position) const {
    return features + records[position].feature;
  }
};

}  // namespace rowfold::ascend::simt
