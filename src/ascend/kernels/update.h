// The embedding backward pass: each row's one owner sums its gradients and updates it once.
#pragma once

#include "fold.h"
#include "optimizers.h"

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
    tile_ = tile;
    const StepBuffers at{gradient_,       scratch_,         updated(kWeights),
                         updated(kFirst), updated(kSecond), tile.size()};
    Formulas<Update>(rule_, at, *this).step();
    old_queue_.FreeTensor(old_);
    new_queue_.EnQue(new_);

    new_ = new_queue_.DeQue<float>();
    for (int32_t i = 0; i <= rule_.num_states; ++i) {
      store_tile(arrays_[i], part(new_, i), plan_, tile_of(i, tile));
    }
    new_queue_.FreeTensor(new_);
  }

 private:
  friend class Formulas<Update>;
  static constexpr bool kInPlace = false;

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

  __aicore__ inline Updated updated(int32_t array) const {
    if (array > rule_.num_states) return {};
    return {part(old_, array), part(new_, array)};
  }

  __aicore__ inline int32_t mean_squares() {
    const Tile totals = tile_of(kFirst, tile_);
    // Until they are due, the new weights and state are room to work in.
    const Floats squares = part(new_, kWeights);
    AscendC::Duplicate(scratch_, 0.0f, totals.size());
    AscendC::Mul(squares, gradient_, gradient_, tile_.size());
    vector_barrier();
    for (int32_t row = 0; row < tile_.rows; ++row) {
      AscendC::ReduceSum(scratch_[totals.start_of(row)], squares[tile_.start_of(row)],
                         part(new_, kFirst), tile_.columns.width);
      vector_barrier();
    }
    AscendC::Muls(scratch_, scratch_, rule_.inverse_width, totals.size());
    vector_barrier();
    return totals.size();
  }

  __aicore__ inline void divide_gradients() {
    const Tile totals = tile_of(kFirst, tile_);
    synchronize<AscendC::HardEvent::V_S>();
    for (int32_t row = 0; row < tile_.rows; ++row) {
      const Floats gradient = gradient_[tile_.start_of(row)];
      const float factor = 1.0f / scratch_.GetValue(totals.start_of(row));
      AscendC::Muls(gradient, gradient, factor, tile_.columns.width);
    }
    vector_barrier();
    synchronize<AscendC::HardEvent::S_V>();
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
  Tile tile_{};
};

__aicore__ inline void update(const FoldAddresses& at, const TableAddresses& table,
                              const UpdateTiling& tiling) {
  AscendC::TPipe pipe;
  Fold fold(pipe, at, tiling.fold);
  Update finisher(pipe, fold.plan(), table, tiling);
  fold.run(finisher);
}

}  // namespace rowfold::ascend
