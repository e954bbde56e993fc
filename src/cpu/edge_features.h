// A block's edge features, and their projection by a [K, width] matrix: small matrix products, so
// that no projected array ever exists for all the edges.
#pragma once

#include "cpu/pass.h"

namespace rowfold::ROWFOLD_TARGET {

/// Fills in block.feat.
template <class T>
ROWFOLD_INLINE void stage_features(const Block<Acc<T>>& block, Matrix<const T> features) {
  const auto rows = gather(features, 0, block.edge_ids);
  for (int j = 0; j < block.count; ++j) {
    for_each_span<T>(block.feat.stride,
                     [&](auto span) { store(block.feat[j], span, rows.fetch(j, span)); });
  }
}

template <class T>
ROWFOLD_INLINE void write_edge_rows(const Block<Acc<T>>& block, Matrix<Acc<T>> rows,
                                    Matrix<T> out) {
  for (int j = 0; j < block.count; ++j) copy_row(rows[j], out[block.edge_ids[j]], rows.stride);
}

/// Fills in block.projected from block.feat, four edges at a time.
template <class A>
[[gnu::noinline, gnu::flatten]] void project_features(const Block<A>& block,
                                                      Matrix<const A> projection) {
  const Matrix<A> feat = block.feat;
  const Matrix<A> projected = block.projected;
  for (int j = 0; j < block.count; j += 4) {
    for_each_span_group<A>(projected.stride, [&](auto n, auto span_of) ROWFOLD_LAMBDA {
      constexpr int kCount = decltype(n)::value;
      Vec<A> sums[4][kCount] = {};
      for (int64_t k = 0; k < feat.stride; ++k) {
        unrolled<kCount>([&](auto v) {
          const Vec<A> weights = in_register(load(projection[k], span_of(v)));
          unrolled<4>(
              [&](auto i) { sums[i][v] = fma(splat(feat[j + i][k]), weights, sums[i][v]); });
        });
      }
      unrolled<4 * kCount>([&](auto i) {
        store(projected[j + i / kCount], span_of(i % kCount), sums[i / kCount][i % kCount]);
      });
    });
  }
}

/// From the gradients in block.projected, adds the projection's to `totals`, whose rows are padded.
template <class A>
[[gnu::noinline, gnu::flatten]] void add_projection_gradient(const Block<A>& block, A* totals) {
  const int64_t width = block.projected.stride;
  for (int64_t k = 0; k < block.feat.stride; ++k, totals += padded<A>(width)) {
    A column[kBlockEdges];
    for (int j = 0; j < block.count; ++j) column[j] = block.feat[j][k];
    add_weighted(block.count, width, column, totals,
                 [&](int j, auto span) { return load(block.projected[j], span); });
  }
}

/// Likewise fills in block.grad_feat.
template <class A>
[[gnu::noinline, gnu::flatten]] void unproject_gradients(const Block<A>& block,
                                                         Matrix<const A> projection) {
  for (int64_t k = 0; k < block.feat.stride; ++k) {
    A column[kBlockEdges];
    sum_columns(block.count, block.projected.stride, column, [&](int j, auto span, Vec<A> sum) {
      return fma(load(projection[k], span), load(block.projected[j], span), sum);
    });
    for (int j = 0; j < block.count; ++j) block.grad_feat[j][k] = column[j];
  }
}

}  // namespace rowfold::ROWFOLD_TARGET
