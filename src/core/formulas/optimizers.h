// The optimizers' formulas, for every back end. A back end supplies the Row:
//   each(f)             calls f(at) for each place in the row that this thread has
//   total(f)            the sum of f(at) over the whole row
//   gradient(at), weight(at), first(at), second(at), and set_gradient(at, v) and the like
//   first_of_row(), second_of_row(), and their setters, for state that a row has one of
//   size(), and root(v)
// A value is a scalar or a vector of them. Places past the end of the row read as 0.
#pragma once

#include "core/formulas/formula.h"
#include "rowfold/embedding.h"

namespace rowfold {

/// An exponential moving average.
template <class A>
struct Average {
  A keep;
  A take;
  A unbias;

  template <class V>
  ROWFOLD_FORMULA V next(V average, V value) const {
    return keep * average + take * value;
  }
};

template <class A>
struct UpdateRule {
  Optimizer optimizer;
  StateKinds states;
  A learning_rate;
  A eps;
  Average<A> first;
  Average<A> second;
  A l2_decay;
  A weight_decay;
  A max_norm;
  bool skips_zero_rows;

  template <class B>
  ROWFOLD_FORMULA UpdateRule<B> as() const {
    return {optimizer,
            states,
            B(learning_rate),
            B(eps),
            {B(first.keep), B(first.take), B(first.unbias)},
            {B(second.keep), B(second.take), B(second.unbias)},
            B(l2_decay),
            B(weight_decay),
            B(max_norm),
            skips_zero_rows};
  }
};

namespace optimizers {

template <class Row>
ROWFOLD_FORMULA auto squared_gradient(Row& row) {
  return row.total([&](auto at) { return row.gradient(at) * row.gradient(at); });
}

// Each of these leaves a direction in place of the gradient, or returns a factor that makes it one.

template <class A, class Row>
ROWFOLD_FORMULA void adagrad(const UpdateRule<A>& rule, Row& row) {
  row.each([&](auto at) {
    const auto gradient = row.gradient(at);
    const auto sum = row.first(at) + gradient * gradient;
    row.set_first(at, sum);
    row.set_gradient(at, gradient / (row.root(sum) + rule.eps));
  });
}

template <class A, class Row>
ROWFOLD_FORMULA A rowwise_adagrad(const UpdateRule<A>& rule, Row& row) {
  const A sum = row.first_of_row() + squared_gradient(row) / row.size();
  row.set_first_of_row(sum);
  return 1 / (row.root(sum) + rule.eps);
}

template <class A, class Row>
ROWFOLD_FORMULA void adam(const UpdateRule<A>& rule, Row& row) {
  const auto steer = [&](auto at, auto divisor) {
    const auto mean = rule.first.next(row.first(at), row.gradient(at));
    row.set_first(at, mean);
    row.set_gradient(at, mean * rule.first.unbias / divisor);
  };
  if (rule.states.second == StateKind::kRow) {
    const A square = rule.second.next(row.second_of_row(), squared_gradient(row) / row.size());
    row.set_second_of_row(square);
    const A divisor = row.root(square * rule.second.unbias) + rule.eps;
    row.each([&](auto at) { steer(at, divisor); });
  } else {
    row.each([&](auto at) {
      const auto square = rule.second.next(row.second(at), row.gradient(at) * row.gradient(at));
      row.set_second(at, square);
      steer(at, row.root(square * rule.second.unbias) + rule.eps);
    });
  }
}

/// LAMB's trust ratio. A step of no length stays one, whatever multiplies it.
template <class A, class Row>
ROWFOLD_FORMULA A trust(const UpdateRule<A>& rule, Row& row) {
  const A weight = row.total([&](auto at) { return row.weight(at) * row.weight(at); });
  const A step = row.total([&](auto at) {
    const auto whole = row.gradient(at) + rule.weight_decay * row.weight(at);
    return whole * whole;
  });
  return step == 0 ? 0 : row.root(weight) / row.root(step);
}

}  // namespace optimizers

/// Writes each weight once: kept * weight - rate * direction.
template <class A, class Row>
ROWFOLD_FORMULA void update_row(const UpdateRule<A>& rule, Row& row) {
  using enum Optimizer;
  const Optimizer kind = rule.optimizer;
  if (rule.skips_zero_rows && optimizers::squared_gradient(row) == 0) return;
  if (rule.l2_decay != 0) {
    row.each(
        [&](auto at) { row.set_gradient(at, row.gradient(at) + rule.l2_decay * row.weight(at)); });
  }
  A factor = 1;
  switch (kind) {
    case kSgd:
      break;
    case kAdagrad:
      optimizers::adagrad(rule, row);
      break;
    case kRowwiseAdagrad:
      factor = optimizers::rowwise_adagrad(rule, row);
      break;
    case kAdam:
    case kPartialRowwiseAdam:
    case kLamb:
    case kPartialRowwiseLamb:
      optimizers::adam(rule, row);
      break;
  }

  A rate = rule.learning_rate;
  if (kind == kLamb || kind == kPartialRowwiseLamb) rate *= optimizers::trust(rule, row);
  A kept = 1 - rate * rule.weight_decay;
  rate *= factor;

  const auto next = [&](auto at) { return kept * row.weight(at) - rate * row.gradient(at); };
  if (rule.max_norm != 0) {
    const A norm = row.root(row.total([&](auto at) { return next(at) * next(at); }));
    const A shrink = norm > rule.max_norm ? rule.max_norm / norm : 1;
    kept *= shrink;
    rate *= shrink;
  }
  row.each([&](auto at) { row.set_weight(at, next(at)); });
}

}  // namespace rowfold
