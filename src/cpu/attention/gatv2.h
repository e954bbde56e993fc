// GATv2's score (Brody, Alon and Yahav). An *activation* is the sum of an edge's two ends and its
// features. Without features, the loops add the ends as they go. With them, a block's activations
// are first written out, and the same loops take those for the other end and zeros for their own.
#pragma once

#include "cpu/attention/scorer.h"
#include "cpu/edge_features.h"

namespace rowfold::ROWFOLD_TARGET {

template <class A>
struct Gatv2Logits {
  const void* own;
  Matrix<const A> att;
  A slope;
  A* out;

  ROWFOLD_INLINE void run(const auto& rows) const {
    sum_pieces(rows, out, A{1}, [&]<class P>(const P& piece) {
      return [slope = slope, end = Held<A, P>(piece, rows.columns_of(own), rows.step()),
              weights = Held<A, P>(piece, att[rows.first_head], att.stride)](int i, Vec<A> other,
                                                                             Vec<A> sum) {
        const Vec<A> z = end.vectors[i] + other;
        return fma(weights.vectors[i], z > 0 ? z : z * slope, sum);
      };
    });
  }
};

/// Sums the gradient of each activation, short of its factor att, and if need be that of att.
template <class A, bool kOfAtt>
struct Gatv2Gradient {
  const void* own;
  const A* grads;
  A slope;
  A* sums;
  A* att_sums;

  ROWFOLD_INLINE void run(const auto& rows) const {
    rows.for_each_piece([&]<class P>(const P& piece) ROWFOLD_LAMBDA {
      constexpr int kMost = kVectorRegisters / 4;
      constexpr int kCount = P::kVectors <= kMost ? P::kVectors : P::kVectors / 2;
      add<0, kCount>(rows, piece);
      if constexpr (kCount < P::kVectors) add<kCount, kCount>(rows, piece);
    });
  }

  // Takes kCount of a piece's vectors, from the kFirst on.
  template <int kFirst, int kCount, class R, class P>
  ROWFOLD_INLINE void add(const R& rows, const P& piece) const {
    Vec<A> ends[kCount];
    Vec<A> sum[kCount] = {};
    Vec<A> att_sum[kCount] = {};
    ROWFOLD_UNROLLED
    for (int i = 0; i < kCount; ++i)
      ends[i] = piece.read(rows.columns_of(own), rows.step(), kFirst + i);
    constexpr bool kFetches = kFirst + kCount == P::kVectors;
    rows.template for_each_row<kFetches>(piece, [&](int64_t j, const auto& row) ROWFOLD_LAMBDA {
      ROWFOLD_UNROLLED
      for (int i = 0; i < kCount; ++i) {
        const Vec<A> rising = splat(grads[R::kHeads * j + (kFirst + i) / P::kPerHead]);
        const Vec<A> z = ends[i] + row(kFirst + i);
        const Vec<A> grad = z > 0 ? rising : rising * slope;
        sum[i] += grad;
        if constexpr (kOfAtt) att_sum[i] = fma(grad, z, att_sum[i]);
      }
    });
    const auto add_to = [&](A* place, Vec<A> v) { store(place, Whole{}, load(place) + v); };
    ROWFOLD_UNROLLED
    for (int i = 0; i < kCount; ++i) {
      add_to(rows.in_sums(sums, piece, kFirst + i), sum[i]);
      if constexpr (kOfAtt) add_to(rows.in_sums(att_sums, piece, kFirst + i), att_sum[i]);
    }
  }
};

/// Applies the factor att, and adds what a source gets as a value.
template <class A>
struct Gatv2EndGradient {
  const A* sums;
  Matrix<const A> att;
  const A* as_value;

  ROWFOLD_INLINE auto of_head(int64_t head) const {
    return [*this, head](Whole at, auto span) {
      return fma(load(sums, at), load(att[head], span),
                 as_value != nullptr ? load(as_value, at) : Vec<A>{});
    };
  }
};

/// Its totals are the gradient of att, then of each row of the projection.
template <class A>
class Gatv2Scorer : public Scorer<A> {
 public:
  static constexpr bool kReadsValues = true;

  Gatv2Scorer(const AttentionBackwardProblem& problem, Stage stage)
      : Scorer<A>(problem, stage),
        size_(problem.key_size),
        width_(problem.heads * size_),
        has_features_(problem.edge_size > 0),
        slope_(static_cast<A>(problem.negative_slope)),
        att_(problem.in.att),
        own_rows_(problem.dtype, this->own_, {problem.heads, size_}),
        others_(has_features_ ? Table(kDTypeOf<A>, {nullptr, width_}, {problem.heads, size_})
                              : Table(problem.dtype, this->other_, {problem.heads, size_})),
        logits_(decltype(logits_)::template over<Fetch::kFirstHalf>(others_)),
        by_target_(decltype(by_target_)::template over<Fetch::kSecondHalf>(others_)),
        by_source_(decltype(by_source_)::template over<Fetch::kSecondHalf>(others_)),
        grad_(problem.dtype, this->grad_own_, {problem.heads, size_}, this->plan()) {}

  PassSizes sizes() const {
    const int64_t projected_rows = this->p_.projects ? this->p_.edge_size : 0;
    return {.feat = projected_rows,
            .projected = has_features_ ? width_ : 0,
            .zeros = has_features_ ? width_ : 0,
            .totals = this->by_target() ? gradient_size() + projected_rows * padded<A>(width_) : 0};
  }

  void open(const Block<A>& block) const {
    own_rows_.prefetch_own(block);
    if (has_features_) visit_stored<A>(this->p_.dtype, [&]<class T>(T) { activate<T>(block); });
  }

  void score(const auto& strip, auto& scores) const {
    run(logits_, strip, {own_end(strip.block), att_, slope_, scores.logits.at});
  }

  int64_t gradient_size() const { return this->p_.heads * padded<A>(size_); }

  template <int kHeads>
  void add_gradient(const Strip<A, kHeads>& strip, Scores<A, kHeads>& scores, A* state) const {
    const Block<A>& block = strip.block;
    const A* grads = scores.logits.at;
    if (this->by_source())
      return run(by_source_, strip, {own_end(block), grads, slope_, state, nullptr});
    run(by_target_, strip, {own_end(block), grads, slope_, state, block.totals});
    if (has_features_) differentiate(block, strip.first_head, kHeads, grads);
  }

  void close(const Block<A>& block) const {
    if (has_features_ && this->by_target()) add_feature_gradient(block);
  }

  void finish(int64_t row, A* state, const A* grad_value) const {
    grad_.write(row, {state, att_, grad_value});
  }

  void finish_totals(const A* totals) const {
    const Matrix<A> grad_att(this->p_.grad_in.att);
    const Matrix<A> grad_projection(this->p_.grad_in.edge_projection);
    for (int64_t head = 0; grad_att && head < this->p_.heads; ++head) {
      copy_row(totals + head * padded<A>(size_), grad_att[head], size_);
    }
    for (int64_t k = 0; grad_projection && k < this->p_.edge_size; ++k) {
      copy_row(totals + gradient_size() + k * padded<A>(width_), grad_projection[k], width_);
    }
  }

 private:
  // The rows of a block's own arrays, with as much padding as a plan's.
  static constexpr uint32_t kInOrder[kPlanPadding] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                      8, 9, 10, 11, 12, 13, 14, 15};
  static_assert(kInOrder[kBlockEdges - 1] == kBlockEdges - 1);

  const void* own_end(const Block<A>& block) const {
    return has_features_ ? block.zeros : own_rows_[block.row];
  }

  template <class Loop>
  void run(const RowLoop<A, Loop>& compiled, const auto& strip, const Loop& loop) const {
    if (!has_features_) return compiled(strip, strip.block.neighbors, loop);
    Table activations = others_;
    activations.data = reinterpret_cast<const char*>(strip.block.projected.data);
    compiled(strip, activations, kInOrder, loop);
  }

  // Writes the activations to block.projected.
  template <class T>
  [[gnu::noinline, gnu::flatten]] void activate(const Block<A>& block) const {
    const Matrix<const T> features(this->p_.in.edge_feat);
    const T* own = Matrix<const T>(this->own_)[block.row];
    const auto others = gather(Matrix<const T>(this->other_), 0, block.neighbors);
    const auto add_ends = [&, width = width_](const auto& feature_of) {
      for (int j = 0; j < block.count; ++j) {
        for_each_span<A>(width, [own, z = block.projected[j], other = others.fetcher(j),
                                 feature = feature_of(j)](auto span) {
          store(z, span, load(own, span) + other(span) + feature(span));
        });
      }
    };
    if (!this->p_.projects) {
      return add_ends([&](int j) { return gather(features, 0, block.edge_ids).fetcher(j); });
    }
    stage_features(block, features);
    project_features(block, Matrix<const A>(this->p_.in.edge_projection));
    add_ends(
        [&](int j) { return [row = block.projected[j]](auto span) { return load(row, span); }; });
  }

  // Overwrites some heads' activations with their gradients.
  [[gnu::noinline, gnu::flatten]] void differentiate(const Block<A>& block, int64_t first_head,
                                                     int heads, const A* grads) const {
    const A slope = slope_;
    const int count = block.count;
    for (int head = 0; head < heads; ++head) {
      const Matrix<A> z = block.projected.from_column((first_head + head) * size_);
      for_each_span<A>(size_, [&](auto span) {
        const Vec<A> rising = load(att_[first_head + head], span);
        const Vec<A> leaking = rising * slope;
        for (int j = 0; j < count; ++j) {
          store(z[j], span, (load(z[j], span) > 0 ? rising : leaking) * grads[heads * j + head]);
        }
      });
    }
  }

  [[gnu::noinline, gnu::flatten]] void add_feature_gradient(const Block<A>& block) const {
    const AttentionBackwardProblem& p = this->p_;
    if (p.projects) add_projection_gradient(block, block.totals + gradient_size());
    if (p.grad_in.edge_feat.data == nullptr) return;
    if (p.projects) unproject_gradients(block, Matrix<const A>(p.in.edge_projection));
    visit_stored<A>(p.dtype, [&]<class T>(T) {
      write_edge_rows(block, p.projects ? block.grad_feat : block.projected,
                      Matrix<T>(p.grad_in.edge_feat));
    });
  }

  int64_t size_;
  int64_t width_;
  bool has_features_;
  A slope_;
  Matrix<const A> att_;
  Table own_rows_;
  Table others_;
  RowLoop<A, Gatv2Logits<A>> logits_;
  RowLoop<A, Gatv2Gradient<A, true>> by_target_;
  RowLoop<A, Gatv2Gradient<A, false>> by_source_;
  Output<A, Gatv2EndGradient<A>> grad_;
};

}  // namespace rowfold::ROWFOLD_TARGET
