// The plan as a kernel reads it, and the padded copies between global memory and the UB.
#pragma once

#include "kernel_operator.h"
#include "layout.h"

namespace rowfold::ascend {

using Floats = AscendC::LocalTensor<float>;
using Halves = AscendC::LocalTensor<half>;
using InQueue = AscendC::TQue<AscendC::TPosition::VECIN, 2>;
using OutQueue = AscendC::TQue<AscendC::TPosition::VECOUT, 1>;
using Scratch = AscendC::TBuf<AscendC::TPosition::VECCALC>;

constexpr uint8_t kDoubleBuffer = 2;
constexpr uint32_t kFloatBytes = sizeof(float);
template <class T>
constexpr int32_t kBlockOf = sizeof(T) == kFloatBytes ? kBlockFloats : kBlockHalves;

__aicore__ inline int32_t at_most(int64_t value, int32_t limit) {
  return value < limit ? static_cast<int32_t>(value) : limit;
}

/// Vector instructions overlap, so one that needs another's result has to wait for it.
__aicore__ inline void vector_barrier() {
  AscendC::PipeBarrier<PIPE_V>();
}

template <class T>
__aicore__ inline AscendC::GlobalTensor<T> global(GM_ADDR address) {
  AscendC::GlobalTensor<T> tensor;
  tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));
  return tensor;
}

__aicore__ inline Floats as_floats(const Floats& values, const Floats& /*room*/,
                                   int32_t /*count*/) {
  return values;
}

__aicore__ inline Floats as_floats(const Halves& values, const Floats& room, int32_t count) {
  AscendC::Cast(room, values, AscendC::RoundMode::CAST_NONE, count);
  vector_barrier();
  return room;
}

template <class T>
struct MatrixOf {
  AscendC::GlobalTensor<T> data;
  int64_t stride;
};
using Matrix = MatrixOf<float>;

/// Some columns of a matrix. In the UB, each row of them is padded with zeros to whole blocks.
struct Columns {
  int64_t first;
  int32_t width;
  /// In elements. Beside float16 rows, float32 rows have the same pitch, so that one Cast does all.
  int32_t block = kBlockFloats;

  __aicore__ inline int32_t pitch() const { return (width + block - 1) / block * block; }
  __aicore__ inline int32_t rows_in(int32_t floats) const {
    return at_most(floats / pitch(), kMaxTileRows);
  }
};

/// The rows of consecutive segments, which share one buffer.
struct Tile {
  int64_t first_segment;
  int32_t rows;
  Columns columns;

  __aicore__ inline int32_t size() const { return rows * columns.pitch(); }
  __aicore__ inline uint32_t start_of(int32_t row) const { return row * columns.pitch(); }
};

/// Read through the scalar cache, which is safe because no kernel writes a plan.
class PlanReader {
 public:
  __aicore__ inline PlanReader(GM_ADDR stages, GM_ADDR segments, GM_ADDR edges)
      : stages_(global<int32_t>(stages)),
        segments_(global<int32_t>(segments)),
        edges_(global<int32_t>(edges)),
        scales_(global<float>(edges)) {}

  __aicore__ inline int64_t first_segment(int32_t stage) const {
    return stages_.GetValue(AscendC::GetBlockIdx() * kStageColumns + stage);
  }
  __aicore__ inline int64_t first_edge(int64_t segment) const {
    return segments_.GetValue(segment * kSegmentColumns + kFirstEdge);
  }
  __aicore__ inline int64_t target(int64_t segment) const {
    return segments_.GetValue(segment * kSegmentColumns + kTarget);
  }
  __aicore__ inline int64_t source(int64_t edge) const {
    return edges_.GetValue(edge * kEdgeColumns + kSource);
  }
  __aicore__ inline int64_t position(int64_t edge) const {
    return edges_.GetValue(edge * kEdgeColumns + kPosition);
  }
  __aicore__ inline float scale(int64_t edge) const {
    return scales_.GetValue(edge * kEdgeColumns + kScale);
  }

  /// How many of a tile's rows, from `row` on, are neighbours in global memory too.
  __aicore__ inline int32_t run_from(const Tile& tile, int32_t row) const {
    const int64_t segment = tile.first_segment + row;
    const int64_t first = target(segment);
    int32_t run = 1;
    while (row + run < tile.rows && target(segment + run) == first + run) ++run;
    return run;
  }

 private:
  AscendC::GlobalTensor<int32_t> stages_;
  AscendC::GlobalTensor<int32_t> segments_;
  AscendC::GlobalTensor<int32_t> edges_;
  AscendC::GlobalTensor<float> scales_;
};

// DataCopy would silently round a row down to whole blocks, so every copy is a DataCopyPad.

/// How a copy steps from row to row.
struct Strides {
  uint32_t row_bytes;
  uint32_t global_gap;  ///< In bytes.
  uint32_t local_gap;   ///< In blocks.
  uint8_t padding;      ///< In elements, to the end of the row's last block.
};

template <class T>
__aicore__ inline Strides strides_of(const MatrixOf<T>& matrix, const Columns& columns,
                                     int32_t rows) {
  constexpr uint32_t kBytes = sizeof(T);
  const int32_t spare = columns.pitch() - columns.width;
  return {columns.width * kBytes,
          rows == 1 ? 0 : static_cast<uint32_t>(matrix.stride - columns.width) * kBytes,
          static_cast<uint32_t>(spare / kBlockOf<T>), static_cast<uint8_t>(spare % kBlockOf<T>)};
}

template <class T>
__aicore__ inline void load_rows(const AscendC::LocalTensor<T>& to, const MatrixOf<T>& from,
                                 int64_t first_row, int32_t rows, const Columns& columns) {
  const Strides strides = strides_of(from, columns, rows);
  const AscendC::DataCopyExtParams shape{static_cast<uint16_t>(rows), strides.row_bytes,
                                         strides.global_gap, strides.local_gap, 0};
  const AscendC::DataCopyPadExtParams<T> zeros{true, 0, strides.padding, T{}};
  AscendC::DataCopyPad(to, from.data[first_row * from.stride + columns.first], shape, zeros);
}

__aicore__ inline void load_tile(const Floats& to, const Matrix& from, const PlanReader& plan,
                                 const Tile& tile) {
  for (int32_t row = 0, run = 0; row < tile.rows; row += run) {
    run = plan.run_from(tile, row);
    load_rows(to[tile.start_of(row)], from, plan.target(tile.first_segment + row), run,
              tile.columns);
  }
}

template <class T>
__aicore__ inline void store_tile(const MatrixOf<T>& to, const AscendC::LocalTensor<T>& from,
                                  const PlanReader& plan, const Tile& tile) {
  const Columns& columns = tile.columns;
  for (int32_t row = 0, run = 0; row < tile.rows; row += run) {
    run = plan.run_from(tile, row);
    const Strides strides = strides_of(to, columns, run);
    const AscendC::DataCopyExtParams shape{static_cast<uint16_t>(run), strides.row_bytes,
                                           strides.local_gap, strides.global_gap, 0};
    const int64_t offset = plan.target(tile.first_segment + row) * to.stride + columns.first;
    AscendC::DataCopyPad(to.data[offset], from[tile.start_of(row)], shape);
  }
}

}  // namespace rowfold::ascend
