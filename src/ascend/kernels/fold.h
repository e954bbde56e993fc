// The skeleton of SpMM and the update: gather rows, sum them by segment, and finish each tile of
// sums.
//
// A core sums the edges that the plan dealt it. Rows that it shares go to the workspace as pieces,
// which their one owner merges once all cores have met. An edge moves one row and 12 bytes of plan.
#pragma once

#include "tiles.h"

namespace rowfold::ascend {

struct FoldAddresses {
  GM_ADDR stages;
  GM_ADDR segments;
  GM_ADDR edges;
  GM_ADDR source;
  GM_ADDR edge_weight;
  GM_ADDR workspace;
};

/// What a stage's edges point into.
struct Source {
  GM_ADDR rows;
  int64_t stride;
  bool is_half;
  bool is_weighted;
  float limit;
};

/// Streams a stage's edges through two buffers: one is being filled while the other is summed.
/// A buffer holds the rows of many edges, whichever segments they belong to.
class RowSums {
 public:
  __aicore__ inline RowSums(AscendC::TPipe& pipe, const PlanReader& plan, GM_ADDR edge_weight,
                            const FoldTiling& tiling)
      : plan_(plan), weights_(global<float>(edge_weight)), tile_size_(tiling.tile_size) {
    pipe.InitBuffer(queue_, kDoubleBuffer, tile_size_ * kFloatBytes);
    if (tiling.is_half) pipe.InitBuffer(widened_, tile_size_ * kFloatBytes);
  }

  __aicore__ inline void start(const Source& source, const Columns& columns, int64_t first_edge,
                               int64_t end_edge) {
    source_ = source;
    columns_ = columns;
    next_ = held_begin_ = held_end_ = fetched_ = first_edge;
    end_ = end_edge;
    fetch();
  }

  /// Tiles have to come in the order of their segments.
  __aicore__ inline void sum(const Floats& sums, const Tile& tile) {
    AscendC::Duplicate(sums, 0.0f, tile.size());
    vector_barrier();
    for (int32_t row = 0; row < tile.rows; ++row) {
      const int64_t end = plan_.first_edge(tile.first_segment + row + 1);
      while (next_ < end) add_next_edge(sums[tile.start_of(row)]);
    }
  }

 private:
  __aicore__ inline void add_next_edge(const Floats& sum) {
    if (next_ == held_end_) take();
    float factor = plan_.scale(next_);
    if (source_.is_weighted) factor *= weights_.GetValue(plan_.position(next_));
    const uint32_t start = static_cast<int32_t>(next_ - held_begin_) * columns_.pitch();
    AscendC::Axpy(sum, held_[start], factor, columns_.width);
    vector_barrier();
    if (++next_ == held_end_ && !source_.is_half) queue_.FreeTensor(held_);
  }

  __aicore__ inline void fetch() { source_.is_half ? fetch_as<half>() : fetch_as<float>(); }

  template <class T>
  __aicore__ inline void fetch_as() {
    const int32_t rows = at_most(end_ - fetched_, columns_.rows_in(tile_size_));
    if (rows == 0) return;
    const MatrixOf<T> matrix{global<T>(source_.rows), source_.stride};
    const AscendC::LocalTensor<T> buffer = queue_.AllocTensor<T>();
    for (int32_t row = 0; row < rows; ++row) {
      const uint32_t start = row * columns_.pitch();
      load_rows(buffer[start], matrix, plan_.source(fetched_ + row), 1, columns_);
    }
    queue_.EnQue(buffer);
    fetched_ += rows;
  }

  /// Asks for the buffer after next before it waits for the next.
  __aicore__ inline void take() {
    held_begin_ = held_end_;
    held_end_ = fetched_;
    fetch();
    const int32_t size = static_cast<int32_t>(held_end_ - held_begin_) * columns_.pitch();
    if (source_.is_half) {
      // Axpy could read them as they are, but would round each factor to float16.
      Halves rows = queue_.DeQue<half>();
      held_ = as_floats(rows, widened_.Get<float>(), size);
      queue_.FreeTensor(rows);
    } else {
      held_ = queue_.DeQue<float>();
    }
    if (source_.limit == 0) return;
    AscendC::Mins(held_, held_, source_.limit, size);
    vector_barrier();
    AscendC::Maxs(held_, held_, -source_.limit, size);
    vector_barrier();
  }

  const PlanReader& plan_;
  AscendC::GlobalTensor<float> weights_;
  int32_t tile_size_;
  InQueue queue_;
  Scratch widened_;
  Source source_{};
  Columns columns_{};
  Floats held_;
  // Edges, in rising order.
  int64_t held_begin_ = 0;
  int64_t next_ = 0;
  int64_t held_end_ = 0;
  int64_t fetched_ = 0;
  int64_t end_ = 0;
};

/// Finishes sums by writing them to a matrix.
class Store {
 public:
  __aicore__ inline Store(AscendC::TPipe& pipe, const PlanReader& plan, const Matrix& to,
                          int32_t tile_size)
      : plan_(plan), to_(to) {
    pipe.InitBuffer(queue_, kDoubleBuffer, tile_size * kFloatBytes);
  }

  __aicore__ inline void finish(RowSums& sums, const Tile& tile) {
    Floats rows = queue_.AllocTensor<float>();
    sums.sum(rows, tile);
    queue_.EnQue(rows);
    rows = queue_.DeQue<float>();
    store_tile(to_, rows, plan_, tile);
    queue_.FreeTensor(rows);
  }

 private:
  const PlanReader& plan_;
  Matrix to_;
  OutQueue queue_;
};

/// Finishes sums by rounding them once, and writing them to a matrix of float16.
class StoreHalves {
 public:
  __aicore__ inline StoreHalves(AscendC::TPipe& pipe, const PlanReader& plan,
                                const MatrixOf<half>& to, int32_t tile_size)
      : plan_(plan), to_(to) {
    pipe.InitBuffer(sums_, tile_size * kFloatBytes);
    pipe.InitBuffer(queue_, kDoubleBuffer, tile_size * kFloatBytes / 2);
  }

  __aicore__ inline void finish(RowSums& sums, const Tile& tile) {
    sums.sum(sums_.Get<float>(), tile);
    Halves rows = queue_.AllocTensor<half>();
    AscendC::Cast(rows, sums_.Get<float>(), AscendC::RoundMode::CAST_RINT, tile.size());
    vector_barrier();
    queue_.EnQue(rows);
    rows = queue_.DeQue<half>();
    store_tile(to_, rows, plan_, tile);
    queue_.FreeTensor(rows);
  }

 private:
  const PlanReader& plan_;
  MatrixOf<half> to_;
  Scratch sums_;
  OutQueue queue_;
};

/// It takes four tiles of the UB, and a fifth for float16.
class Fold {
 public:
  __aicore__ inline Fold(AscendC::TPipe& pipe, const FoldAddresses& at, const FoldTiling& tiling)
      : tiling_(tiling),
        plan_(at.stages, at.segments, at.edges),
        given_{at.source, tiling.source_stride, tiling.is_half != 0, tiling.is_weighted != 0,
               tiling.limit},
        workspace_{at.workspace, tiling.piece_stride, false, false, 0.0f},
        sums_(pipe, plan_, at.edge_weight, tiling),
        pieces_(pipe, plan_, {global<float>(at.workspace), tiling.piece_stride}, tiling.tile_size) {
  }

  __aicore__ inline const PlanReader& plan() const { return plan_; }

  template <class Finisher>
  __aicore__ inline void run(Finisher& finisher) {
    run_stage(kPieces, given_, pieces_);
    run_stage(kWholeRows, given_, finisher);
    AscendC::PipeBarrier<PIPE_ALL>();
    AscendC::SyncAll();
    run_stage(kMerges, workspace_, finisher);
  }

 private:
  template <class Finisher>
  __aicore__ inline void run_stage(int32_t stage, const Source& source, Finisher& finisher) {
    const int64_t begin = plan_.first_segment(stage);
    const int64_t end = plan_.first_segment(stage + 1);
    for (int64_t column = 0; column < tiling_.width; column += tiling_.tile_size) {
      const Columns columns{column, at_most(tiling_.width - column, tiling_.tile_size),
                            tiling_.is_half ? kBlockHalves : kBlockFloats};
      const int32_t rows = columns.rows_in(tiling_.tile_size);
      sums_.start(source, columns, plan_.first_edge(begin), plan_.first_edge(end));
      for (int64_t segment = begin; segment < end; segment += rows) {
        finisher.finish(sums_, Tile{segment, at_most(end - segment, rows), columns});
      }
    }
  }

  FoldTiling tiling_;
  PlanReader plan_;
  Source given_;
  Source workspace_;
  RowSums sums_;
  Store pieces_;
};

__aicore__ inline void spmm(const FoldAddresses& at, GM_ADDR out, const FoldTiling& tiling) {
  AscendC::TPipe pipe;
  Fold fold(pipe, at, tiling);
  if (tiling.is_half) {
    StoreHalves store(pipe, fold.plan(), {global<half>(out), tiling.width}, tiling.tile_size);
    fold.run(store);
  } else {
    Store store(pipe, fold.plan(), {global<float>(out), tiling.width}, tiling.tile_size);
    fold.run(store);
  }
}

}  // namespace rowfold::ascend
