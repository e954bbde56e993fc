// The backward pass recomputes the weights in two sweeps, so that it needs no atomics: by target
// for what belongs to targets, edges and parameters, and by source for what belongs to sources.
#pragma once

#include "core/formulas/softmax.h"
#include "cuda/attention/scorers.cuh"

namespace rowfold::cuda {

/// The weighted mean of a row's weight gradients is <grad_out, out>, so this visits the edges only
/// if the weights themselves have a gradient.
template <class T>
class RecordsPass : public Operation {
 public:
  using A = Acc<T>;
  using Args = AttentionArgs;
  using Loaded = EdgeId;
  using State = Fragment<A, 1>;

  ROWFOLD_DEVICE RecordsPass(const Args& problem, const Lane& lane) : p_(problem), lane_(lane) {}

  ROWFOLD_DEVICE Loaded load(Edge edge) const { return p_.plan.edge_ids[edge.position]; }

  ROWFOLD_DEVICE void add(Edge /*edge*/, EdgeId id, State& sum) const {
    sum.at[0] += scalar_or<A>(0, p_.out.weights, id, lane_) *
                 scalar_or<A>(0, p_.grad_out.weights, id, lane_);
  }

  // Added up as the sweeps do it, so that a lone edge's logit gets a gradient of exactly 0.
  ROWFOLD_DEVICE void finish(NodeId row, const State& of_weights) const {
    const Heads<T, false> values(lane_, p_.value_size);
    const Heads<T, false> edges(lane_, p_.summed_edge_size());
    A sum = values.dot(values.hold(p_.out.out, row), values.hold(p_.grad_out.out, row));
    sum = edges.dot(edges.hold(p_.out.edge_out, row), edges.hold(p_.grad_out.edge_out, row), sum);
    sum = lane_.team_sum(sum);
    if (!lane_.leads()) return;
    const A* saved = row_in<const A>(p_.out.softmax, row) + 2 * lane_.head;
    static_cast<Record<A>*>(p_.records)[row * p_.heads + lane_.head] = {saved[0], saved[1],
                                                                        sum + of_weights[0]};
  }

 private:
  const Args& p_;
  const Lane& lane_;
};

/// Sums each target's `target_terms`, which reads far less than gathering the values again.
template <class A>
class TermsPass : public Operation {
 public:
  using Args = AttentionArgs;
  using Loaded = A;
  using State = Fragment<A, 1>;

  ROWFOLD_DEVICE TermsPass(const Args& problem, const Lane& lane) : p_(problem), lane_(lane) {}

  ROWFOLD_DEVICE Loaded load(Edge edge) const {
    return row_in<const A>(p_.target_terms, p_.plan.edge_ids[edge.position])[lane_.head];
  }

  ROWFOLD_DEVICE void add(Edge /*edge*/, A term, State& sum) const { sum.at[0] += term; }

  ROWFOLD_DEVICE void finish(NodeId row, const State& sum) const {
    write_scalar(p_.grad_in.dst, row, lane_, sum[0]);
  }

 private:
  const Args& p_;
  const Lane& lane_;
};

template <class S>
class BackwardPass : public Operation {
 public:
  using T = typename S::Element;
  using A = Acc<T>;
  using Args = AttentionArgs;
  using Totals = typename S::Totals;
  using Head = typename Heads<T, S::kPlain>::template Head<>;
  static constexpr bool kBySource = S::kBySource;
  static constexpr bool kHasOneHead = !S::kHasVectors || (S::kKeyIsValue && !kBySource);
  static constexpr int kBatch =
      S::kPlain ? batch_for<T>(kHasOneHead && !S::kKeyIsValue ? 1 : 2) : 1;
  static constexpr bool kTakesBatches = true;

  struct State {
    typename S::Gradient score;
    std::conditional_t<kBySource, Sums<T>, Nothing> value;

    ROWFOLD_DEVICE void add(const State& other) {
      score.add(other.score);
      value.add(other.value);
    }
  };

  struct Loaded {
    typename S::Key key;
    Head other;  ///< Of the value and the output's gradient, the one that is not the row's.
    Record<A> record;
  };

  ROWFOLD_DEVICE BackwardPass(const Args& problem, const Lane& lane)
      : p_(problem),
        lane_(lane),
        scorer_(problem, lane),
        values_(lane, problem.value_size),
        others_(values_.source(kBySource ? problem.grad_out.out : problem.in.value, lane,
                               problem.value_size)),
        records_({problem.records, problem.heads}, lane.head) {}

  ROWFOLD_DEVICE void open(NodeId row) {
    scorer_.open(row_ = row);
    own_ = values_.hold(kBySource ? p_.in.value : p_.grad_out.out, row);
    if (!kBySource) record_ = *records_(row);
  }

  ROWFOLD_DEVICE Loaded load(Edge edge) const {
    Loaded in{scorer_.load(edge.neighbor), {}, kBySource ? *records_(edge.neighbor) : record_};
    if constexpr (S::kKeyIsValue && !kBySource) {
      in.other = in.key;
    } else {
      in.other = values_.hold(others_, edge.neighbor);
    }
    return in;
  }

  ROWFOLD_DEVICE void add(const Batch<Loaded, kBatch>& batch, State& state) {
    const auto id = [&](int i) {
      return (kBySource ? p_.transpose : p_.plan).edge_ids[batch.edges[i].position];
    };
    const auto link = [&](int i) {
      const bool leaves_terms = S::kLeavesTerms && p_.target_terms.data != nullptr;
      return Link{(!S::kPlain && p_.needs_edge_ids) || leaves_terms ? id(i) : 0,
                  kBySource ? batch.edges[i].neighbor : row_};
    };
    A sums[2 * kBatch];
    A* const grad_weights = sums;
    A* const logits = sums + kBatch;
    unrolled<kBatch>([&](int i) {
      logits[i] = scorer_.score(batch.loaded[i].key, link(i));
      grad_weights[i] = values_.dot(own_, batch.loaded[i].other);
      if constexpr (S::kSumsEdges) {
        grad_weights[i] =
            EdgeColumns<T>(p_, lane_).dot_with(p_.grad_out.edge_out, link(i), grad_weights[i]);
      }
    });
    lane_.team_sums<(S::kHasVectors ? 2 : 1) * kBatch>(sums);

    EdgeRecord<A> edges[kBatch] = {};
    if (p_.needs_edge_ids) {
      batch.each([&](int i) {
        edges[i] = with_options(id(i), logits[i], grad_weights[i], batch.loaded[i].record);
      });
    } else {
      unrolled<kBatch>([&](int i) {
        const Record<A>& record = batch.loaded[i].record;
        const A weight = softmax_of(logits[i], record);
        edges[i] = {weight * (grad_weights[i] - record.mean_gradient), weight};
      });
    }
    batch.each([&](int i) {
      scorer_.add_gradient(batch.loaded[i].key, link(i), edges[i].grad_logit, state.score);
      if constexpr (kBySource) {
        state.value.add(edges[i].weight, values_.slice(batch.loaded[i].other, lane_.slice));
      }
    });
  }

  ROWFOLD_DEVICE void finish(NodeId row, const State& state) const {
    if constexpr (kBySource) {
      scorer_.finish(row, state.score, state.value);
      values_.write(p_.grad_in.value, row, state.value);
    } else {
      scorer_.finish(row, state.score, {});
    }
  }

  ROWFOLD_DEVICE Totals totals() const { return scorer_.totals(); }
  ROWFOLD_DEVICE void finish_totals(const Totals& totals) const { scorer_.finish_totals(totals); }

 private:
  ROWFOLD_DEVICE static A softmax_of(A logit, const Record<A>& record) {
    return Softmax<A>::exponential(logit - record.shift) * record.inverse_sum;
  }

  // By target, this also writes the gradients that belong to the edge.
  ROWFOLD_DEVICE EdgeRecord<A> with_options(EdgeId id, A logit, A grad_weight,
                                            const Record<A>& record) const {
    const Multipliers<A> multipliers(p_, lane_);
    grad_weight += scalar_or<A>(0, p_.grad_out.weights, id, lane_);
    const A softmax = softmax_of(logit + scalar_or<A>(0, p_.in.edge_score, id, lane_), record);
    const A kept = multipliers.drop(id, softmax);
    const A weight = multipliers.weigh(id, kept);
    const EdgeRecord<A> edge{weight * grad_weight - softmax * record.mean_gradient, weight};
    if constexpr (!kBySource) {
      write_scalar(p_.grad_in.edge_score, id, lane_, edge.grad_logit);
      write_scalar(p_.grad_in.edge_weight, id, lane_, kept * grad_weight);
      if (!S::kPlain && p_.edge_records != nullptr && lane_.leads()) {
        static_cast<EdgeRecord<A>*>(p_.edge_records)[id * p_.heads + lane_.head] = edge;
      }
    }
    return edge;
  }

  const Args& p_;
  const Lane& lane_;
  S scorer_;
  Heads<T, S::kPlain> values_;
  Gather<T> others_;
  Gather<Record<A>> records_;
  NodeId row_ = 0;
  Head own_{};
  Record<A> record_{};
};

}  // namespace rowfold::cuda
