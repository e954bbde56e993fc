// What attention's passes share. Each comes in two builds. A *plain* one serves packed heads that
// fit a team's registers, with no edge features; the other serves everything.
#pragma once

#include "cuda/sweep.cuh"

namespace rowfold::cuda {

/// A lane holds 32 bytes of accumulators, which keeps teams small and so their shuffles few.
template <class T>
inline constexpr int kLaneColumns = 32 / sizeof(Acc<T>);
template <class T>
using Sums = Fragment<Acc<T>, kLaneColumns<T>>;

/// Access to heads of one size.
template <class T, bool kPlain>
class Heads : public Columns<T, kLaneColumns<T>, kPlain> {
 public:
  using Columns<T, kLaneColumns<T>, kPlain>::Columns;

  /// One head of one row: in registers if plain, and otherwise read as it is needed.
  template <class U = T>
  using Head = std::conditional_t<kPlain, Fragment<U, kLaneColumns<T>>, const U*>;

  template <class U>
  ROWFOLD_DEVICE Head<U> hold(const U* head) const {
    if constexpr (kPlain) {
      return this->read(head, 0);
    } else {
      return head;
    }
  }

  ROWFOLD_DEVICE Head<> hold(Rows rows, int64_t row) const {
    return hold(this->template head_of<const T>(rows, row));
  }

  /// For the rows that are gathered.
  ROWFOLD_DEVICE Gather<T> source(Rows rows, const Lane& lane, int64_t size) const {
    return {rows, lane.head * size + (kPlain ? this->first_column(0) : 0)};
  }

  ROWFOLD_DEVICE Head<> hold(const Gather<T>& source, NodeId row) const {
    if constexpr (kPlain) {
      return this->read(source, row);
    } else {
      return source(row);
    }
  }

  template <class H>
  ROWFOLD_DEVICE auto slice(const H& head, int index) const {
    if constexpr (kPlain) {
      return head;
    } else {
      return this->read(head, index);
    }
  }

  /// Every team goes through all slices in one order, so all get the same bits for a logit.
  ROWFOLD_DEVICE int num_slices() const { return kPlain ? 1 : this->slices(); }

  /// Adds this lane's share of a dot product to `sum`.
  ROWFOLD_DEVICE Acc<T> dot(const Head<>& a, const Head<>& b, Acc<T> sum = 0) const {
    for (int s = 0; s < num_slices(); ++s) sum = slice(a, s).dot(slice(b, s), sum);
    return sum;
  }
};

/// The edges in flight, for a plain pass that gathers so many heads for each.
template <class T>
constexpr int batch_for(int heads) {
  return std::min<int>(4, 128 / (heads * kLaneColumns<T> * sizeof(T)));
}

/// An edge, as the score functions know it.
struct Link {
  EdgeId id;  ///< Read only if something depends on it.
  NodeId target;
};

/// What both backward sweeps need to know of each softmax, in one load.
template <class A>
struct alignas(16) Record {
  A shift;
  A inverse_sum;
  A mean_gradient;
};

/// What the gradients of edge features need to know of each edge and head.
template <class A>
struct EdgeRecord {
  A grad_logit;
  A weight;
};

struct AttentionArgs : AttentionBackwardProblem {
  static constexpr int64_t kCacheBytes = 48 << 20;

  bool needs_edge_ids = false;
  float float_slope;  ///< Converted here, or it would be for each edge.
  float float_scale;
  void* records = nullptr;       ///< [num_dst, heads]
  void* edge_records = nullptr;  ///< [E, heads], only if edge features or their projection learn.
  /// acc [E, heads]. If given, GAT's sweep by source leaves the terms of the targets' gradient
  /// here.
  Rows target_terms;

  explicit AttentionArgs(const AttentionBackwardProblem& problem)
      : AttentionBackwardProblem(problem),
        needs_edge_ids(dropout.seed != nullptr || in.edge_feat.data != nullptr ||
                       in.edge_score.data != nullptr || in.edge_weight.data != nullptr ||
                       out.weights.data != nullptr),
        float_slope(static_cast<float>(negative_slope)),
        float_scale(static_cast<float>(scale)) {}

  /// The columns of edge features that are summed like values.
  ROWFOLD_FORMULA int64_t summed_edge_size() const { return score == Score::kDot ? edge_size : 0; }

  /// A lane has two runs of a float, so each load takes half of a head that is one cache line.
  /// Where the lines come from memory, such a head gets twice the lanes, and each has one run.
  template <class T>
  Layout layout() const {
    const int64_t size = std::max({key_size, value_size, summed_edge_size()});
    const int64_t head_bytes = size * int64_t{sizeof(T)};
    const bool is_far = plan.num_cols * heads * head_bytes > kCacheBytes;
    return {heads, size, head_bytes == kLineBytes && is_far ? kRun<T> : kLaneColumns<T>};
  }

  /// For a pass that gathers two vectors for each head from `rows` rows. Where one head's would
  /// stay in the L2 cache and all heads' would not, the heads are taken one after another.
  template <class T>
  Layout layout_for_pairs(int64_t rows) const {
    const int64_t bytes = rows * (key_size + value_size) * int64_t{sizeof(T)};
    Layout by_head = layout<T>();
    if ((key_size | value_size) * sizeof(T) % kLineBytes == 0 && bytes <= kCacheBytes &&
        bytes * heads > kCacheBytes) {
      by_head.group = by_head.team;
    }
    return by_head;
  }

  template <class T>
  bool is_plain() const {
    return edge_size == 0 && in.edge_feat.data == nullptr && layout<T>().slices == 1 &&
           are_packed<T>(value_size, {in.value, out.out, grad_out.out, grad_in.value}) &&
           (score == Score::kGat || are_packed<T>(key_size, {in.src, in.dst, in.att, grad_in.src,
                                                             grad_in.dst, grad_in.att}));
  }
};

/// One head's entry in an array of scalars, or `otherwise` if the array is left out.
template <class A>
ROWFOLD_DEVICE A scalar_or(A otherwise, Rows scalars, int64_t row, const Lane& lane) {
  return scalars.data == nullptr ? otherwise : row_in<const A>(scalars, row)[lane.head];
}

template <class A>
ROWFOLD_DEVICE void write_scalar(Rows scalars, int64_t row, const Lane& lane, A value) {
  if (scalars.data != nullptr && lane.leads()) row_in<A>(scalars, row)[lane.head] = value;
}

/// What multiplies a weight after the softmax: dropout and the edge's own weight.
template <class A>
class Multipliers {
 public:
  ROWFOLD_DEVICE Multipliers(const AttentionArgs& problem, const Lane& lane)
      : p_(problem),
        lane_(lane),
        stream_(problem.dropout.seed == nullptr ? 0 : *problem.dropout.seed, lane.head) {}

  ROWFOLD_DEVICE A drop(EdgeId id, A weight) const {
    if (p_.dropout.seed == nullptr) return weight;
    return weight *
           (stream_.draw(id) < p_.dropout.threshold ? 0 : static_cast<A>(p_.dropout.scale));
  }

  ROWFOLD_DEVICE A weigh(EdgeId id, A weight) const {
    return weight * scalar_or<A>(1, p_.in.edge_weight, id, lane_);
  }

 private:
  const AttentionArgs& p_;
  const Lane& lane_;
  DrawStream stream_;
};

/// The transformer's edge features, which extend the key and the value by columns of their own.
template <class T>
class EdgeColumns : public Heads<T, false> {
 public:
  ROWFOLD_DEVICE EdgeColumns(const AttentionArgs& problem, const Lane& lane)
      : Heads<T, false>(lane, problem.summed_edge_size()), p_(problem), lane_(lane) {}

  ROWFOLD_DEVICE Acc<T> dot_with(Rows per_target, Link link, Acc<T> sum) const {
    return this->dot(features(link.id), this->hold(per_target, link.target), sum);
  }

  ROWFOLD_DEVICE auto own_slice(EdgeId id) const { return this->slice(features(id), lane_.slice); }

 private:
  ROWFOLD_DEVICE const T* features(EdgeId id) const {
    return p_.edge_heads == 1 ? row_in<const T>(p_.in.edge_feat, id)
                              : this->hold(p_.in.edge_feat, id);
  }

  const AttentionArgs& p_;
  const Lane& lane_;
};

}  // namespace rowfold::cuda
