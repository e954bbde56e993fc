// The optimizers' formulas, for both chips' updates.
//
// They are those of core/formulas/optimizers.h. That header is C++20 and works on one row through
// lambdas, so they are restated here as vector calls that each cover a whole buffer of rows.
#pragma once

#include "tiles.h"

namespace rowfold::ascend {

/// Where the weights or a state are read, and where they are written.
struct Updated {
  Floats before;
  Floats after;
};

/// Buffers of `size` floats. A state that the optimizer lacks is never touched.
struct StepBuffers {
  Floats gradient;
  Floats work;
  Updated weights;
  Updated first;
  Updated second;
  int32_t size;
};

/// A kernel supplies the Rows, for all that depends on how it lays them out:
///   kInPlace             whether each array is written where it is read
///   mean_squares()       puts each row's mean squared gradient in `work`, laid out as the state
///                        is, and returns how many floats that takes
///   divide_gradients()   divides each row's gradient by the number that is then in that place
template <class Rows>
class Formulas {
 public:
  __aicore__ inline Formulas(const UpdateTiling& rule, const StepBuffers& at, Rows& rows)
      : rule_(rule), at_(at), rows_(rows) {}

  /// Turns the gradient into a direction, and steps along it.
  __aicore__ inline void step() {
    const Updated& weights = at_.weights;
    if (rule_.l2_decay != 0) add_scaled(at_.gradient, weights.before, rule_.l2_decay);
    if (rule_.optimizer == kAdagrad) adagrad();
    if (rule_.optimizer == kRowwiseAdagrad) rowwise_adagrad();
    if (rule_.optimizer == kAdam) adam();
    if (!Rows::kInPlace || rule_.kept != 1) scale(weights.after, weights.before, rule_.kept);
    add_scaled(weights.after, at_.gradient, -rule_.learning_rate);
  }

 private:
  __aicore__ inline void adagrad() {
    square();
    accumulate(at_.size);
    divide();
  }

  __aicore__ inline void rowwise_adagrad() {
    accumulate(rows_.mean_squares());
    rows_.divide_gradients();
  }

  __aicore__ inline void adam() {
    square();
    average(at_.first, rule_.first, at_.gradient);
    average(at_.second, rule_.second, at_.work);
    root_plus_eps(at_.work, at_.size);
    divide();
  }

  /// Takes `values` into a state's moving average, and leaves the unbiased average in their place.
  __aicore__ inline void average(const Updated& state, const MovingAverage& rates,
                                 const Floats& values) {
    scale(state.after, state.before, rates.keep);
    add_scaled(state.after, values, rates.take);
    scale(values, state.after, rates.unbias);
  }

  /// Adds the work buffer to Adagrad's sums, and leaves the divisors in its place.
  __aicore__ inline void accumulate(int32_t count) {
    AscendC::Add(at_.first.after, at_.first.before, at_.work, count);
    vector_barrier();
    root_plus_eps(at_.first.after, count);
  }

  __aicore__ inline void root_plus_eps(const Floats& from, int32_t count) {
    // Sqrt is documented only for positive numbers. The least normal one changes no sum above
    // 1e-30.
    AscendC::Adds(at_.work, from, 0x1p-126f, count);
    vector_barrier();
    AscendC::Sqrt(at_.work, at_.work, count);
    vector_barrier();
    AscendC::Adds(at_.work, at_.work, rule_.eps, count);
    vector_barrier();
  }

  __aicore__ inline void square() {
    AscendC::Mul(at_.work, at_.gradient, at_.gradient, at_.size);
    vector_barrier();
  }

  __aicore__ inline void divide() {
    AscendC::Div(at_.gradient, at_.gradient, at_.work, at_.size);
    vector_barrier();
  }

  __aicore__ inline void scale(const Floats& to, const Floats& from, float factor) {
    AscendC::Muls(to, from, factor, at_.size);
    vector_barrier();
  }

  __aicore__ inline void add_scaled(const Floats& to, const Floats& from, float factor) {
    AscendC::Axpy(to, from, factor, at_.size);
    vector_barrier();
  }

  const UpdateTiling& rule_;
  StepBuffers at_;
  Rows& rows_;
};

}  // namespace rowfold::ascend
