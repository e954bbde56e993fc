// The last pass: each core steps the optimizer on its share of the owned rows, a buffer at a time.
// Threads gather and scatter the rows, and every call between them covers the whole buffer.
#pragma once

#include "ascend/kernels/tiles.h"
#include "ascend/simt/rows.h"

namespace rowfold::ascend::simt {

/// The gradient, the weights and room to work in. Each state takes one more.
constexpr int32_t kLeastBuffers = 3;

class Step {
 public:
  __aicore__ inline Step(const Problem& p, const UpdateTiling& rule, int32_t buffer_floats)
      : p_(p), rule_(rule), capacity_(buffer_floats / p.width) {
    for (int32_t i = 0; i < kLeastBuffers + rule.num_states; ++i) {
      pipe_.InitBuffer(buffers_[i], buffer_floats * kFloatBytes);
      at_[i] = buffers_[i].Get<float>();
    }
  }

  __aicore__ inline void run() {
    const int64_t count = *p_.num_owners;
    const int64_t end = count * (AscendC::GetBlockIdx() + 1) / p_.cores;
    for (int64_t first = count * AscendC::GetBlockIdx() / p_.cores; first < end;
         first += capacity_) {
      span_ = {first, at_most(end - first, capacity_)};
      size_ = span_.rows * p_.width;
      run_threads<load_sums>(p_, span_, address(kGradient));
      move_tables<true>();
      step();
      move_tables<false>();
    }
  }

 private:
  enum Buffer { kGradient, kWeights, kWork, kFirst, kSecond, kMostBuffers };

  __aicore__ inline __ubuf__ float* address(Buffer buffer) {
    return ROWFOLD_ASCEND_ADDRESS(at_[buffer], size_);
  }

  template <bool kLoads>
  __aicore__ inline void move_tables() {
    run_threads<move_rows<kLoads>>(p_, span_, p_.weights, address(kWeights));
    if (rule_.optimizer == kRowwiseAdagrad) {
      run_threads<move_scalars<kLoads>>(p_, span_, p_.first_state, address(kFirst));
    } else if (rule_.num_states > 0) {
      run_threads<move_rows<kLoads>>(p_, span_, p_.first_state, address(kFirst));
    }
    if (rule_.num_states > 1) {
      run_threads<move_rows<kLoads>>(p_, span_, p_.second_state, address(kSecond));
    }
  }

  /// Turns the gradient into a direction, and steps along it. Plain SGD is the last call alone.
  __aicore__ inline void step() {
    if (rule_.l2_decay != 0) add_scaled(kGradient, kWeights, rule_.l2_decay, size_);
    if (rule_.optimizer == kAdagrad) adagrad();
    if (rule_.optimizer == kRowwiseAdagrad) rowwise_adagrad();
    if (rule_.optimizer == kAdam) adam();
    if (rule_.kept != 1) scale(kWeights, kWeights, rule_.kept);
    add_scaled(kWeights, kGradient, -rule_.learning_rate, size_);
  }

  __aicore__ inline void adagrad() {
    square();
    accumulate(size_);
    divide();
  }

  /// Sums by row, the roots of all the rows' scalars at once, and one broadcast product.
  __aicore__ inline void rowwise_adagrad() {
    run_threads<mean_squares>(p_, span_, address(kGradient), address(kWork));
    accumulate(span_.rows);
    run_threads<divide_rows>(span_.rows, p_.width, address(kGradient), address(kWork));
  }

  __aicore__ inline void adam() {
    square();
    average(kFirst, rule_.first, kGradient);
    average(kSecond, rule_.second, kWork);
    root_plus_eps(kWork, size_);
    divide();
  }

  /// Takes `values` into a state's moving average, and leaves the unbiased average in their place.
  __aicore__ inline void average(Buffer state, const MovingAverage& rates, Buffer values) {
    scale(state, state, rates.keep);
    add_scaled(state, values, rates.take, size_);
    scale(values, state, rates.unbias);
  }

  /// Adds the work buffer to Adagrad's sums, and leaves the divisors in its place.
  __aicore__ inline void accumulate(int32_t count) {
    add_scaled(kFirst, kWork, 1.0f, count);
    root_plus_eps(kFirst, count);
  }

  __aicore__ inline void root_plus_eps(Buffer from, int32_t count) {
    // Sqrt is documented only for positive numbers, so the least normal one is added first.
    AscendC::Adds(at_[kWork], at_[from], 0x1p-126f, count);
    vector_barrier();
    AscendC::Sqrt(at_[kWork], at_[kWork], count);
    vector_barrier();
    AscendC::Adds(at_[kWork], at_[kWork], rule_.eps, count);
    vector_barrier();
  }

  __aicore__ inline void square() {
    AscendC::Mul(at_[kWork], at_[kGradient], at_[kGradient], size_);
    vector_barrier();
  }

  __aicore__ inline void divide() {
    AscendC::Div(at_[kGradient], at_[kGradient], at_[kWork], size_);
    vector_barrier();
  }

  __aicore__ inline void scale(Buffer to, Buffer from, float factor) {
    AscendC::Muls(at_[to], at_[from], factor, size_);
    vector_barrier();
  }

  __aicore__ inline void add_scaled(Buffer to, Buffer from, float factor, int32_t count) {
    AscendC::Axpy(at_[to], at_[from], factor, count);
    vector_barrier();
  }

  const Problem& p_;
  const UpdateTiling& rule_;
  int32_t capacity_;
  AscendC::TPipe pipe_;
  Scratch buffers_[kMostBuffers];
  Floats at_[kMostBuffers];
  Span span_{};
  int32_t size_ = 0;
};

}  // namespace rowfold::ascend::simt
