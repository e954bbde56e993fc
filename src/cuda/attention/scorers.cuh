// The score functions. Each is symmetric in an edge's two ends, so one class serves both sweeps:
// "own" is the end that the row stands for, and "other" the end that is gathered.
#pragma once

#include "cuda/attention/heads.cuh"

namespace rowfold::cuda {

/// A score of 0, for a softmax of the edge scores alone, and the base of the others.
template <class T, bool kPlainBuild, bool kBySourceSweep>
class Scorer {
 public:
  using Element = T;
  using A = Acc<T>;
  static constexpr bool kPlain = kPlainBuild;
  static constexpr bool kBySource = kBySourceSweep;
  static constexpr bool kKeyIsValue = false;
  static constexpr bool kSumsEdges = false;
  static constexpr bool kLeavesTerms = false;  ///< Whether it fills `target_terms`.
  static constexpr bool kHasVectors = false;  ///< If so, `score` gives a lane's share of the score.

  using Key = Nothing;       ///< What is gathered of the other end.
  using Gradient = Nothing;  ///< A row's running gradient of its own end.
  using Totals = Nothing;

  ROWFOLD_DEVICE Scorer(const AttentionArgs& problem, const Lane& lane)
      : p_(problem), lane_(lane), keys_(lane, problem.key_size) {}

  ROWFOLD_DEVICE void open(NodeId /*row*/) {}
  ROWFOLD_DEVICE Key load(NodeId /*neighbor*/) const { return {}; }
  ROWFOLD_DEVICE A score(const Key& /*key*/, Link /*link*/) const { return 0; }
  ROWFOLD_DEVICE void add_gradient(const Key& /*key*/, Link /*link*/, A /*grad*/, Gradient&) {}
  /// `as_value` is the row's gradient as a value, in a sweep by source.
  ROWFOLD_DEVICE void finish(NodeId /*row*/, const Gradient&, const Sums<T>& /*as_value*/) const {}
  ROWFOLD_DEVICE Totals totals() const { return {}; }
  ROWFOLD_DEVICE void finish_totals(const Totals& /*totals*/) const {}

 protected:
  ROWFOLD_DEVICE Rows own() const { return kBySource ? p_.in.src : p_.in.dst; }
  ROWFOLD_DEVICE Rows other() const { return kBySource ? p_.in.dst : p_.in.src; }
  ROWFOLD_DEVICE Rows grad_own() const { return kBySource ? p_.grad_in.src : p_.grad_in.dst; }
  ROWFOLD_DEVICE A leak(A z, A x) const {
    return z > 0 ? x
                 : x * (sizeof(A) == sizeof(float) ? p_.float_slope
                                                   : static_cast<A>(p_.negative_slope));
  }

  const AttentionArgs& p_;
  const Lane& lane_;
  Heads<T, kPlain> keys_;
};

/// Velickovic et al.: a scalar for each end.
template <class T, bool kPlain, bool kBySource>
class GatScorer : public Scorer<T, kPlain, kBySource> {
 public:
  using A = Acc<T>;
  using Key = A;
  using Gradient = Fragment<A, 1>;
  static constexpr bool kLeavesTerms = kBySource;

  ROWFOLD_DEVICE GatScorer(const AttentionArgs& problem, const Lane& lane)
      : Scorer<T, kPlain, kBySource>(problem, lane), others_(this->other(), lane.head) {}

  ROWFOLD_DEVICE void open(NodeId row) {
    own_ = row_in<const A>(this->own(), row)[this->lane_.head];
  }

  ROWFOLD_DEVICE Key load(NodeId neighbor) const { return *others_(neighbor); }

  ROWFOLD_DEVICE A score(Key key, Link link) const {
    const A z = activation(key, link);
    return this->leak(z, z);
  }

  ROWFOLD_DEVICE void add_gradient(Key key, Link link, A grad, Gradient& sum) const {
    grad = this->leak(activation(key, link), grad);
    sum.at[0] += grad;
    if (kBySource) write_scalar(this->p_.target_terms, link.id, this->lane_, grad);
    if (!kBySource && !kPlain) write_scalar(this->p_.grad_in.edge_feat, link.id, this->lane_, grad);
  }

  ROWFOLD_DEVICE void finish(NodeId row, const Gradient& sum, const Sums<T>& /*as_value*/) const {
    write_scalar(this->grad_own(), row, this->lane_, sum[0]);
  }

 private:
  ROWFOLD_DEVICE A activation(Key key, Link link) const {
    if (kPlain) return own_ + key;
    return own_ + key + scalar_or<A>(0, this->p_.in.edge_feat, link.id, this->lane_);
  }

  Gather<A> others_;
  A own_ = 0;
};

/// The base of the score functions whose ends are vectors.
template <class T, bool kPlain, bool kBySource>
class VectorScorer : public Scorer<T, kPlain, kBySource> {
 public:
  using Key = typename Heads<T, kPlain>::template Head<>;
  static constexpr bool kHasVectors = true;

  ROWFOLD_DEVICE VectorScorer(const AttentionArgs& problem, const Lane& lane)
      : Scorer<T, kPlain, kBySource>(problem, lane),
        others_(this->keys_.source(this->other(), lane, problem.key_size)) {}

  ROWFOLD_DEVICE void open(NodeId row) { own_ = this->keys_.hold(this->own(), row); }
  ROWFOLD_DEVICE Key load(NodeId neighbor) const { return this->keys_.hold(others_, neighbor); }

 protected:
  Gather<T> others_;
  Key own_{};
};

/// Brody, Alon and Yahav, with edge features projected here so that no [E, H, D] array exists.
template <class T, bool kPlain, bool kBySource>
class Gatv2Scorer : public VectorScorer<T, kPlain, kBySource> {
 public:
  using Base = VectorScorer<T, kPlain, kBySource>;
  using A = Acc<T>;
  using Key = typename Base::Key;
  using Gradient = Sums<T>;  ///< Short of its factor att, which is applied once at the end.
  using Totals = std::conditional_t<kBySource, Nothing, Sums<T>>;
  static constexpr bool kKeyIsValue = true;

  ROWFOLD_DEVICE Gatv2Scorer(const AttentionArgs& problem, const Lane& lane)
      : Base(problem, lane), att_(this->keys_.hold(row_in<const A>(problem.in.att, lane.head))) {}

  ROWFOLD_DEVICE A score(const Key& key, Link link) const {
    A sum = 0;
    for (int s = 0; s < this->keys_.num_slices(); ++s) {
      const Sums<T> z = activation(key, link.id, s);
      sum = this->keys_.slice(att_, s).dot(leaked(z, z), sum);
    }
    return sum;
  }

  ROWFOLD_DEVICE void add_gradient(const Key& key, Link link, A grad, Gradient& sum) {
    const Sums<T> z = activation(key, link.id, this->lane_.slice);
    unrolled<kN>([&](int i) {
      const A leaked = this->leak(z[i], grad);
      sum.at[i] += leaked;
      if constexpr (!kBySource) grad_att_.at[i] = multiply_add(leaked, z[i], grad_att_[i]);
    });
    if (kPlain || kBySource || projects()) return;
    this->keys_.write(this->p_.grad_in.edge_feat, link.id,
                      leaked(z, this->keys_.slice(att_, this->lane_.slice).times(grad)));
  }

  ROWFOLD_DEVICE void finish(NodeId row, const Gradient& sum, Sums<T> grad) const {
    const auto att = this->keys_.slice(att_, this->lane_.slice);
    unrolled<kN>([&](int i) { grad.at[i] = multiply_add(sum[i], att[i], grad[i]); });
    this->keys_.write(this->grad_own(), row, grad);
  }

  ROWFOLD_DEVICE Totals totals() const { return grad_att_; }

  ROWFOLD_DEVICE void finish_totals(const Totals& grad_att) const {
    const Rows rows = this->p_.grad_in.att;
    if constexpr (!kBySource) {
      if (rows.data != nullptr) this->keys_.write(row_in<A>(rows, this->lane_.head), grad_att);
    }
  }

  /// The gradient of one slice of what goes into the leaky ReLU.
  ROWFOLD_DEVICE Sums<T> activation_gradient(const Key& key, EdgeId id, int slice, A grad) const {
    return leaked(activation(key, id, slice), this->keys_.slice(att_, slice).times(grad));
  }

  ROWFOLD_DEVICE Sums<T> projection(int64_t k, int slice) const {
    return this->keys_.read(this->keys_.template head_of<const A>(this->p_.in.edge_projection, k),
                            slice);
  }

 private:
  static constexpr int kN = kLaneColumns<T>;

  ROWFOLD_DEVICE bool projects() const { return this->p_.projects; }

  ROWFOLD_DEVICE Sums<T> leaked(const Sums<T>& z, Sums<T> x) const {
    unrolled<kN>([&](int i) { x.at[i] = this->leak(z[i], x[i]); });
    return x;
  }

  ROWFOLD_DEVICE Sums<T> activation(const Key& key, EdgeId id, int slice) const {
    const AttentionArgs& p = this->p_;
    const auto own = this->keys_.slice(this->own_, slice);
    const auto other = this->keys_.slice(key, slice);
    Sums<T> z;
    unrolled<kN>([&](int i) { z.at[i] = own[i] + other[i]; });
    if (kPlain || p.edge_size == 0) return z;
    if (!projects()) z.add(1, this->keys_.slice(this->keys_.hold(p.in.edge_feat, id), slice));
    for (int64_t k = 0; projects() && k < p.edge_size; ++k) {
      z.add(widen(row_in<const T>(p.in.edge_feat, id)[k]), projection(k, slice));
    }
    return z;
  }

  typename Heads<T, kPlain>::template Head<A> att_;
  Totals grad_att_;
};

/// The transformer's.
template <class T, bool kPlain, bool kBySource>
class DotScorer : public VectorScorer<T, kPlain, kBySource> {
 public:
  using Base = VectorScorer<T, kPlain, kBySource>;
  using A = Acc<T>;
  using Key = typename Base::Key;
  using Base::Base;
  static constexpr bool kSumsEdges = !kPlain;

  struct Gradient {
    Sums<T> own;
    std::conditional_t<kSumsEdges && !kBySource, Sums<T>, Nothing> edge_query;

    ROWFOLD_DEVICE void add(const Gradient& other) {
      own.add(other.own);
      edge_query.add(other.edge_query);
    }
  };

  ROWFOLD_DEVICE A score(const Key& key, Link link) const {
    A sum = this->keys_.dot(this->own_, key);
    if constexpr (kSumsEdges) sum = edges().dot_with(this->p_.in.edge_query, link, sum);
    return sum * scale();
  }

  ROWFOLD_DEVICE void add_gradient(const Key& key, Link link, A grad, Gradient& sum) const {
    sum.own.add(grad, this->keys_.slice(key, this->lane_.slice));
    if constexpr (kSumsEdges && !kBySource) sum.edge_query.add(grad, edges().own_slice(link.id));
  }

  ROWFOLD_DEVICE void finish(NodeId row, const Gradient& sum, const Sums<T>& /*as_value*/) const {
    this->keys_.write(this->grad_own(), row, sum.own.times(scale()));
    if constexpr (kSumsEdges && !kBySource) {
      edges().write(this->p_.grad_in.edge_query, row, sum.edge_query.times(scale()));
    }
  }

 private:
  ROWFOLD_DEVICE A scale() const {
    return sizeof(A) == sizeof(float) ? this->p_.float_scale : static_cast<A>(this->p_.scale);
  }
  ROWFOLD_DEVICE EdgeColumns<T> edges() const { return {this->p_, this->lane_}; }
};

/// Runs Pass<the problem's scorer> over `plan`.
template <template <class> class Pass, bool kBySource, class T>
void sweep_with_scorer(const PlanView& plan, const AttentionArgs& p, const Context& context,
                       const SweepOptions& options) {
  const auto run = [&]<bool kPlain>(std::bool_constant<kPlain>) {
    const bool gathers_pairs = p.score == Score::kDot || (p.score == Score::kGatv2 && kBySource);
    const Layout layout = gathers_pairs ? p.layout_for_pairs<T>(plan.num_cols) : p.layout<T>();
    switch (p.score) {
      case Score::kGat:
        return sweep<Pass<GatScorer<T, kPlain, kBySource>>>(plan, layout, p, context, options);
      case Score::kGatv2:
        return sweep<Pass<Gatv2Scorer<T, kPlain, kBySource>>>(plan, layout, p, context, options);
      case Score::kDot:
        return sweep<Pass<DotScorer<T, kPlain, kBySource>>>(plan, layout, p, context, options);
      case Score::kNone:  // Served below, in the passes and dtypes that it has.
        return;
    }
  };
  if constexpr (sizeof(T) >= sizeof(float) && !kBySource) {
    if (p.score == Score::kNone) {
      return sweep<Pass<Scorer<T, false, false>>>(plan, p.layout<T>(), p, context, options);
    }
  }
  // Float64 is for checking gradients, and is not worth a second build.
  if constexpr (sizeof(T) < sizeof(double)) {
    if (p.is_plain<T>()) return run(std::true_type{});
  }
  run(std::false_type{});
}

}  // namespace rowfold::cuda
