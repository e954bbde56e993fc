// The gradient of SpMM's edge weights: the dot product of each edge's source row and the gradient
// of its target row.
//
// Each core owns a range of edges in the caller's order, which fills whole cache lines of the
// result, so the cores never meet. An edge moves two rows and 12 bytes of plan.
#pragma once

#include "tiles.h"

namespace rowfold::ascend {

struct DotAddresses {
  GM_ADDR edges;
  GM_ADDR x;
  GM_ADDR grad_out;
  GM_ADDR grad_weight;
};

/// It takes eight tiles of the UB.
template <class T>
class Dots {
 public:
  __aicore__ inline Dots(const DotAddresses& at, const DotTiling& tiling)
      : tiling_(tiling),
        ends_(global<int32_t>(at.edges)),
        scales_(global<float>(at.edges)),
        x_{global<T>(at.x), tiling.width},
        grad_out_{global<T>(at.grad_out), tiling.width},
        grad_weight_(global<float>(at.grad_weight)) {
    const uint32_t bytes = tiling.tile_size * kFloatBytes;
    pipe_.InitBuffer(rows_, kDoubleBuffer, 2 * bytes);
    pipe_.InitBuffer(results_, 1, bytes);
    pipe_.InitBuffer(products_, 2 * bytes);
    pipe_.InitBuffer(totals_, bytes);
  }

  __aicore__ inline void run() {
    const int64_t begin = AscendC::GetBlockIdx() * tiling_.edges_per_core;
    const int64_t end = begin + tiling_.edges_per_core < tiling_.num_edges
                            ? begin + tiling_.edges_per_core
                            : tiling_.num_edges;
    // Rows that take several ranges of columns come one at a time.
    const Columns widest = columns_from(0);
    const int32_t rows = widest.rows_in(tiling_.tile_size);
    for (int64_t edge = begin; edge < end; edge += rows) {
      const Tile tile{edge, at_most(end - edge, rows), widest};
      AscendC::Duplicate(totals_.Get<float>(), 0.0f, tile.size());
      for (int64_t column = 0; column < tiling_.width; column += tiling_.tile_size) {
        add_products({edge, tile.rows, columns_from(column)});
      }
      reduce(tile);
    }
  }

 private:
  __aicore__ inline Columns columns_from(int64_t first) const {
    return {first, at_most(tiling_.width - first, tiling_.tile_size), kBlockOf<T>};
  }

  /// A tile of the sources' rows, and right after it one of the targets'.
  __aicore__ inline AscendC::LocalTensor<T> gather(const Tile& tile) {
    const AscendC::LocalTensor<T> rows = rows_.AllocTensor<T>();
    for (int32_t row = 0; row < tile.rows; ++row) {
      const int64_t at = (tile.first_segment + row) * kEdgeColumns;
      load_rows(rows[tile.start_of(row)], x_, ends_.GetValue(at + kSource), 1, tile.columns);
      load_rows(rows[tile.start_of(tile.rows + row)], grad_out_, ends_.GetValue(at + kEdgeTarget),
                1, tile.columns);
    }
    rows_.EnQue(rows);
    return rows_.DeQue<T>();
  }

  __aicore__ inline void add_products(const Tile& tile) {
    const Floats products = products_.Get<float>();
    AscendC::LocalTensor<T> rows = gather(tile);
    const Floats both = as_floats(rows, products, 2 * tile.size());
    AscendC::Mul(products, both, both[tile.start_of(tile.rows)], tile.size());
    vector_barrier();
    rows_.FreeTensor(rows);
    for (int32_t row = 0; row < tile.rows; ++row) {
      const float scale = scales_.GetValue((tile.first_segment + row) * kEdgeColumns + kScale);
      AscendC::Axpy(totals_.Get<float>()[tile.start_of(row)], products[tile.start_of(row)], scale,
                    tile.columns.width);
    }
    vector_barrier();
  }

  __aicore__ inline void reduce(const Tile& tile) {
    Floats dots = results_.AllocTensor<float>();
    for (int32_t row = 0; row < tile.rows; ++row) {
      AscendC::ReduceSum(dots[row], totals_.Get<float>()[tile.start_of(row)],
                         products_.Get<float>(), tile.columns.width);
      vector_barrier();
    }
    results_.EnQue(dots);
    dots = results_.DeQue<float>();
    const AscendC::DataCopyExtParams shape{1, tile.rows * kFloatBytes, 0, 0, 0};
    AscendC::DataCopyPad(grad_weight_[tile.first_segment], dots, shape);
    results_.FreeTensor(dots);
  }

  DotTiling tiling_;
  AscendC::GlobalTensor<int32_t> ends_;
  AscendC::GlobalTensor<float> scales_;
  MatrixOf<T> x_;
  MatrixOf<T> grad_out_;
  AscendC::GlobalTensor<float> grad_weight_;
  AscendC::TPipe pipe_;
  InQueue rows_;
  OutQueue results_;
  Scratch products_;
  Scratch totals_;
};

__aicore__ inline void weight_gradient(const DotAddresses& at, const DotTiling& tiling) {
  if (tiling.is_half) return Dots<half>(at, tiling).run();
  Dots<float>(at, tiling).run();
}

}  // namespace rowfold::ascend
