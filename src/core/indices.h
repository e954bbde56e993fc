// Reading the caller's indices, and what every device says of bad ones.
#pragma once

#include <stdexcept>
#include <string>

#include "core/formulas/formula.h"
#include "rowfold/array.h"
#include "rowfold/plan.h"

namespace rowfold {

template <class Index>
struct Strided {
  Index* data;
  int64_t stride;
  ROWFOLD_FORMULA Index& operator[](int64_t i) const { return data[i * stride]; }
};

/// Calls f with the last dimension of an int32 or int64 array.
template <class F>
auto visit_indices(const ArrayView& array, const F& f) {
  const int64_t stride = array.strides[array.ndim - 1];
  if (array.dtype == DType::kInt32) {
    return f(Strided<int32_t>{static_cast<int32_t*>(array.data), stride});
  }
  return f(Strided<int64_t>{static_cast<int64_t*>(array.data), stride});
}

/// Calls f with the sources and the targets of a [2, edges] array.
template <class F>
void visit_edges(const ArrayView& edge_index, const F& f) {
  visit_indices(edge_index, [&](auto sources) {
    auto targets = sources;
    if (edge_index.shape[1] > 0) targets.data += edge_index.strides[0];  // Or it may be null.
    f(sources, targets);
  });
}

ROWFOLD_FORMULA bool is_outside(int64_t id, int64_t limit) {
  return static_cast<uint64_t>(id) >= static_cast<uint64_t>(limit);
}

struct IndexRole {
  const char* prefix;
  const char* plural;
};
inline constexpr IndexRole kSources{"edge_index[0, ", "sources"};
inline constexpr IndexRole kTargets{"edge_index[1, ", "targets"};
inline constexpr IndexRole kCsrSources{"indices[", "sources"};

[[noreturn]] inline void fail_outside(IndexRole role, int64_t position, int64_t id, int64_t limit) {
  throw std::out_of_range(role.prefix + std::to_string(position) + "] is " + std::to_string(id) +
                          ", but " + role.plural + " must lie in [0, " + std::to_string(limit) +
                          ")");
}

[[noreturn]] inline void fail_decreasing(int64_t position, int64_t before, int64_t offset) {
  throw std::invalid_argument("indptr must never decrease, got " + std::to_string(before) +
                              " then " + std::to_string(offset) + " at position " +
                              std::to_string(position));
}

inline void check_offset_ends(int64_t first, int64_t last, int64_t num_edges) {
  if (first == 0 && last == num_edges) return;
  throw std::invalid_argument(
      "indptr must run from 0 to len(indices) = " + std::to_string(num_edges) + ", got " +
      std::to_string(first) + " to " + std::to_string(last));
}

inline void check_looped_edges(int64_t num_edges) {
  if (num_edges <= kMaxEdges) return;
  throw std::invalid_argument("with self-loops the graph has " + std::to_string(num_edges) +
                              " edges, but at most " + std::to_string(kMaxEdges) + " fit");
}

}  // namespace rowfold
