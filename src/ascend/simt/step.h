// The last pass: each core steps the optimizer on its share of the owned rows, a buffer at a time.
// Threads gather and scatter the rows, and every call between them covers the whole buffer.
#pragma once

#include "ascend/kernels/optimizers.h"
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
      const StepBuffers at{at_[kGradient],   at_[kWork],        in_place(kWeights),
                           in_place(kFirst), in_place(kSecond), size_};
      Formulas<Step>(rule_, at, *this).step();
      move_tables<false>();
    }
  }

 private:
  friend class Formulas<Step>;
  /// So plain SGD is one vector call.
  static constexpr bool kInPlace = true;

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

  __aicore__ inline Updated in_place(Buffer buffer) const { return {at_[buffer], at_[buffer]}; }

  __aicore__ inline int32_t mean_squares() {
    run_threads<simt::mean_squares>(p_, span_, address(kGradient), address(kWork));
    return span_.rows;
  }

  __aicore__ inline void divide_gradients() {
    run_threads<divide_rows>(span_.rows, p_.width, address(kGradient), address(kWork));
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
