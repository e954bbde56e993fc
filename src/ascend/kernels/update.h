// The embedding backward pass: each row's one owner sums its gradients and updates it once.
//
// The formulas are those of core/formulas/optimizers.h. That header is C++20 and works on one row
// through lambdas, so they are restated here as vector calls that each cover a whole tile of rows.
#pragma once

#include "fold.h"

namespace rowfold::ascend {

struct TableAddresses {
  GM_ADDR weights;
  GM_ADDR first_state;
  GM_ADDR second_state;
};

/// Finishes sums by stepping the optimizer. It takes two tiles of the UB, and four more for the
/// weights and for each state.
class Update {
 public:
  __aicore__ inline Update(AscendC::TPipe& pipe, const PlanReader& plan, const TableAddresses& at,
                           const UpdateTiling& tiling)
      : pipe_(pipe),
        plan_(plan),
        rule_(tiling),
        tile_size_(tiling.fold.tile_size),
        arrays_{{global<float>(at.weights), tiling.fold.width},
                {global<float>(at.first_state), is_rowwise() ? 1 : tiling.fold.width},
                {global<float>(at.second_state), tiling.fold.width}} {
    const uint32_t bytes = tile_size_ * kFloatBytes;
    pipe.InitBuffer(old_queue_, kDoubleBuffer, (1 + rule_.num_states) * bytes);
    pipe.InitBuffer(new_queue_, kDoubleBuffer, (1 + rule_.num_states) * bytes);
    pipe.InitBuffer(gradient_buffer_, bytes);
    pipe.InitBuffer(scratch_buffer_, bytes);
    gradient_ = gradient_buffer_.Get<float>();
    scratch_ = scratch_buffer_.Get<float>();
  }

  __aicore__ inline void finish(RowSums& sums, const Tile& tile) {
    // The rows arrive while their gradients are being summed.
    old_ = old_queue_.AllocTensor<float>();
    for (int32_t i = 0; i <= rule_.num_states; ++i) {
      load_tile(part(old_, i), arrays_[i], plan_, tile_of(i, tile));
    }
    old_queue_.EnQue(old_);
    sums.sum(gradient_, tile);

    old_ = old_queue_.DeQue<float>();
    new_ = new_queue_.AllocTensor<float>();
    step(tile);
    old_queue_.FreeTensor(old_);
    new_queue_.EnQue(new_);

    new_ = new_queue_.DeQue<float>();
    for (int32_t i = 0; i <= rule_.num_states; ++i) {
      store_tile(arrays_[i], part(new_, i), plan_, tile_of(i, tile));
    }
    new_queue_.FreeTensor(new_);
  }

 private:
  // A buffer holds a tile of weights, then one of each state.
  static constexpr int32_t kWeights = 0;
  static constexpr int32_t kFirst = 1;
  static constexpr int32_t kSecond = 2;

  __aicore__ inline bool is_rowwise() const { return rule_.optimizer == kRowwiseAdagrad; }

  __aicore__ inline Floats part(const Floats& buffer, int32_t array) const {
    const uint32_t start = array * tile_size_;
    return buffer[start];
  }

  /// Row-wise state is a matrix of one column, so each number gets a block of its own.
  __aicore__ inline Tile tile_of(int32_t array, const Tile& tile) const {
    if (array == kWeights || !is_rowwise()) return tile;
    return Tile{tile.first_segment, tile.rows, Columns{0, 1}};
  }

  /// Turns the gradient into a direction, and steps along it.
  __aicore__ inline void step(const Tile& tile) {
    const int32_t size = tile.size();
    if (rule_.l2_decay != 0) add_scaled(gradient_, part(old_, kWeights), rule_.l2_decay, size);
    if (rule_.optimizer == kAdagrad) adagrad(size);
    if (rule_.optimizer == kRowwiseAdagrad) rowwise_adagrad(tile);
    if (rule_.optimizer == kAdam) adam(size);
    scale(part(new_, kWeights), part(old_, kWeights), rule_.kept, size);
    add_scaled(part(new_, kWeights), gradient_, -rule_.learning_rate, size);
  }

  __aicore__ inline void adagrad(int32_t size) {
    square(scratch_, size);
    accumulate(size);
    divide_by_scratch(size);
  }

  __aicore__ inline void rowwise_adagrad(const Tile& tile) {
    const Tile totals = tile_of(kFirst, tile);
    // Until they are due, the new weights and state are room to work in.
    const Floats squares = part(new_, kWeights);
    AscendC::Duplicate(scratch_, 0.0f, totals.size());
    square(squares, tile.size());
    for (int32_t row = 0; row < tile.rows; ++row) {
      AscendC::ReduceSum(scratch_[totals.start_of(row)], squares[tile.start_of(row)],
                         part(new_, kFirst), tile.columns.width);
      vector_barrier();
    }
    scale(scratch_, scratch_, rule_.inverse_width, totals.size());
    accumulate(totals.size());

    synchronize<AscendC::HardEvent::V_S>();
    for (int32_t row = 0; row < tile.rows; ++row) {
      const Floats gradient = gradient_[tile.start_of(row)];
      const float factor = 1.0f / scratch_.GetValue(totals.start_of(row));
      AscendC::Muls(gradient, gradient, factor, tile.columns.width);
    }
    vector_barrier();
    synchronize<AscendC::HardEvent::S_V>();
  }

  __aicore__ inline void adam(int32_t size) {
    square(scratch_, size);
    average(kFirst, rule_.first, gradient_, size);
    average(kSecond, rule_.second, scratch_, size);
    root_plus_eps(scratch_, size);
    divide_by_scratch(size);
  }

  /// Takes `values` into a state's moving average, and leaves the unbiased average in their place.
  __aicore__ inline void average(int32_t array, const MovingAverage& rates, const Floats& values,
                                 int32_t size) {
    scale(part(new_, array), part(old_, array), rates.keep, size);
    add_scaled(part(new_, array), values, rates.take, size);
    scale(values, part(new_, array), rates.unbias, size);
  }

  /// Adds the scratch tile to Adagrad's sums, and leaves the divisors in its place.
  __aicore__ inline void accumulate(int32_t size) {
    AscendC::Add(part(new_, kFirst), part(old_, kFirst), scratch_, size);
    vector_barrier();
    root_plus_eps(part(new_, kFirst), size);
  }

  __aicore__ inline void root_plus_eps(const Floats& from, int32_t size) {
    // Sqrt is documented only for positive numbers. The least normal one changes no sum above
    // 1e-30.
    AscendC::Adds(scratch_, from, 0x1p-126f, size);
    vector_barrier();
    AscendC::Sqrt(scratch_, scratch_, size);
    vector_barrier();
    AscendC::Adds(scratch_, scratch_, rule_.eps, size);
    vector_barrier();
  }

  __aicore__ inline void square(const Floats& to, int32_t size) {
    AscendC::Mul(to, gradient_, gradient_, size);
    vector_barrier();
  }

  __aicore__ inline void divide_by_scratch(int32_t size) {
    AscendC::Div(gradient_, gradient_, scratch_, size);
    vector_barrier();
  }

  __aicore__ inline void scale(const Floats& to, const Floats& from, float factor, int32_t size) {
    AscendC::Muls(to, from, factor, size);
    vector_barrier();
  }

  __aicore__ inline void add_scaled(const Floats& to, const Floats& from, float factor,
                                    int32_t size) {
    AscendC::Axpy(to, from, factor, size);
    vector_barrier();
  }

  template <AscendC::HardEvent kEvent>
  __aicore__ inline void synchronize() {
    const auto id = static_cast<int32_t>(pipe_.FetchEventID(kEvent));
    AscendC::SetFlag<kEvent>(id);
    AscendC::WaitFlag<kEvent>(id);
  }

  AscendC::TPipe& pipe_;
  const PlanReader& plan_;
  UpdateTiling rule_;
  int32_t tile_size_;
  Matrix arrays_[3];
  InQueue old_queue_;
  OutQueue new_queue_;
  Scratch gradient_buffer_;
  Scratch scratch_buffer_;
  Floats gradient_;
  Floats scratch_;
  Floats old_;
  Floats new_;
};

__aicore__ inline void update(const FoldAddresses& at, const TableAddresses& table,
                              const UpdateTiling& tiling) {
  AscendC::TPipe pipe;
  Fold fold(pipe, at, tiling.fold);
  Update finisher(pipe, fold.plan(), table, tiling);
  fold.run(finisher);
}

}  // namespace rowfold::ascend
