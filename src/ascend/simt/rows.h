// What threads do to a buffer of owned rows: all that is scattered, or goes row by row. In the
// buffer a row takes Problem::width floats, and is padded with zeros. A warp takes each row.
//
// A table's elements are used once, so they go past the threads' data cache.
#pragma once

#include "ascend/simt/problem.h"

namespace rowfold::ascend::simt {

/// The rows of consecutive places.
struct Span {
  int64_t first;
  int32_t rows;
};

ROWFOLD_THREADS void load_sums(Problem p, Span span, __ubuf__ float* buffer) {
  for (int32_t i = Warp::thread(); i < span.rows * p.width; i += kThreads) {
    buffer[i] = p.sums[span.first * p.width + i];
  }
}

template <bool kLoads>
ROWFOLD_DEVICE void move(__gm__ float* in_table, __ubuf__ float* in_buffer) {
  if constexpr (kLoads) {
    *in_buffer = asc_ldcg(in_table);
  } else {
    asc_stcg(in_table, *in_buffer);
  }
}

/// For an array that is laid out as the weights are.
template <bool kLoads>
ROWFOLD_THREADS void move_rows(Problem p, Span span, __gm__ float* array, __ubuf__ float* buffer) {
  for (int32_t row = Warp::index(); row < span.rows; row += kWarps) {
    const uint32_t owner = p.owner_positions[span.first + row];
    __gm__ const Feature* feature = p.feature_of(owner);
    const int64_t dim = feature->dim;
    const int64_t start = feature->first_weight + (p.keys[owner] - feature->first_row) * dim;
    for (int32_t column = Warp::lane(); column < p.width; column += kLanes) {
      const int32_t at = row * p.width + column;
      if (column < dim) {
        move<kLoads>(array + start + column, buffer + at);
      } else if (kLoads) {
        buffer[at] = 0;
      }
    }
  }
}

/// For an array with one number a row. These lie side by side in the buffer.
template <bool kLoads>
ROWFOLD_THREADS void move_scalars(Problem p, Span span, __gm__ float* array,
                                  __ubuf__ float* buffer) {
  for (int32_t row = Warp::thread(); row < span.rows; row += kThreads) {
    move<kLoads>(array + p.keys[p.owner_positions[span.first + row]], buffer + row);
  }
}

ROWFOLD_THREADS void mean_squares(Problem p, Span span, __ubuf__ float* buffer,
                                  __ubuf__ float* means) {
  for (int32_t row = Warp::index(); row < span.rows; row += kWarps) {
    const int64_t dim = p.feature_of(p.owner_positions[span.first + row])->dim;
    float sum = 0;
    for (int32_t column = Warp::lane(); column < dim; column += kLanes) {
      const float value = buffer[row * p.width + column];
      sum += value * value;
    }
    sum = asc_reduce_add(sum);
    if (Warp::lane() == 0) means[row] = sum / static_cast<float>(dim);
  }
}

ROWFOLD_THREADS void divide_rows(int32_t rows, int32_t width, __ubuf__ float* buffer,
                                 __ubuf__ float* divisors) {
  for (int32_t row = Warp::index(); row < rows; row += kWarps) {
    const float factor = 1.0f / divisors[row];
    for (int32_t column = Warp::lane(); column < width; column += kLanes) {
      buffer[row * width + column] *= factor;
    }
  }
}

}  // namespace rowfold::ascend::simt
