// Products of a tall matrix. A general BLAS packs both operands and reads its output before writing
// it; here only the small matrix is packed, and the tall ones stream past it once.
#include "cpu/dense.h"

#include "cpu/dense_strip.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

constexpr int64_t kLineFloats = kLineBytes / sizeof(float);
constexpr int64_t kPanelColumns = int64_t{kTileVectors} * kLanes<float>;
// A strip of the left matrix then stays in the nearest cache, and this many numbers of the right
// matrix in the next, beside a task's rows.
constexpr int64_t kMostDepth = 512;
constexpr int64_t kCachedFloats = 48 << 10;
constexpr int64_t kTaskRows = int64_t{16} * kTileRows;

// The length of each of the fewest equal parts of `size` that are no longer than about `most`.
int64_t part_of(int64_t size, int64_t most, int64_t unit) {
  return round_up(max<int64_t>(ceil_div(size, max<int64_t>(ceil_div(size, most), 1)), 1), unit);
}

// Prefetches rows that will be needed later, a share of them before each of `steps` tiles.
class Lookahead {
 public:
  Lookahead(Matrix<const float> rows, int64_t count, int64_t width, int64_t steps)
      : rows_(rows),
        rows_left_(count),
        width_(width),
        share_(ceil_div(count * ceil_div(width, kLineFloats), steps)) {}

  ROWFOLD_INLINE void step() {
    for (int64_t line = 0; line < share_ && rows_left_ > 0; ++line) {
      prefetch_to_l2(rows_.data + column_);
      column_ += kLineFloats;
      if (column_ < width_) continue;
      column_ = 0;
      rows_.data = rows_[1];
      --rows_left_;
    }
  }

 private:
  Matrix<const float> rows_;
  int64_t rows_left_;
  int64_t width_;
  int64_t share_;
  int64_t column_ = 0;
};

// Calls f(k) for each number of the row that is not 0. One branch serves 64 of them.
template <class F>
ROWFOLD_INLINE void for_each_nonzero(const float* row, int64_t size, const F& f) {
  for (int64_t first = 0; first < size; first += 64) {
    uint64_t bits = 0;
    for_each_span<float>(min<int64_t>(64, size - first), [&](auto span) {
      bits |= uint64_t{lane_bits(load(row + first, span) != 0)} << span.offset;
    });
    for (; bits != 0; bits &= bits - 1) f(first + __builtin_ctzll(bits));
  }
}

ROWFOLD_INLINE void add_scaled(const float* from, float factor, float* to, int64_t size) {
  for_each_span<float>(size, [&](auto span) {
    store(to, span, fma(splat(factor), load(from, span), load(to, span)));
  });
}

void multiply_nonzeros(const DenseProblem& p, Matrix<const float> right, int64_t row) {
  const float* left = Matrix<const float>(p.left)[row];
  const Matrix<const float> start(p.start);
  float* out = Matrix<float>(p.out)[row];
  start ? copy_row(start[row], out, p.columns) : zero_row(out, p.columns);
  for_each_nonzero(left, p.depth,
                   [&](int64_t k) { add_scaled(right[k], left[k], out, p.columns); });
  if (!p.rectifies) return;
  for_each_span<float>(p.columns,
                       [&](auto span) { store(out, span, max(Vec<float>{}, load(out, span))); });
}

struct Range {
  int64_t first;
  int64_t last;

  int64_t size() const { return last - first; }
};

Range part(int64_t first, int64_t length, int64_t end) {
  return {first, min(first + length, end)};
}

void multiply_block(const DenseProblem& p, const Panels& right, Range rows, Range depth,
                    Range columns) {
  const Matrix<const float> left = Matrix<const float>(p.left).from_column(depth.first);
  const Matrix<const float> start(depth.first == 0 ? p.start : p.out);
  const Matrix<float> out(p.out);
  const bool streams = p.stream && depth.size() == p.depth && is_line_aligned(out);
  const int64_t tiles = ceil_div(columns.size(), kPanelColumns);
  for (int64_t row = rows.first; row < rows.last; row += kTileRows) {
    const Range next = part(min(row + 2 * int64_t{kTileRows}, p.rows), kTileRows, p.rows);
    Lookahead ahead({left[next.first], left.stride}, columns.first == 0 ? next.size() : 0,
                    depth.size(), tiles);
    for (int64_t column = columns.first; column < columns.last; column += kPanelColumns) {
      const Matrix<const float> panel = right.at(column);
      ahead.step();
      run_strip<float>({.rows = min<int64_t>(kTileRows, rows.last - row),
                        .depth = depth.size(),
                        .columns = min(kPanelColumns, columns.last - column),
                        .left = {left[row], left.stride},
                        .left_step = 1,
                        .right = {panel[depth.first], panel.stride},
                        .start = {start ? start[row] + column : nullptr, start.stride},
                        .out = {out[row] + column, out.stride},
                        .stream = streams,
                        .rectifies = p.rectifies && depth.last == p.depth});
    }
  }
}

// The product of the transpose of one tall matrix and another. A task has a group of their rows
// and a block of the result. Groups have sums of their own, and do not depend on the threads.
class TransposedProduct {
 public:
  TransposedProduct(const DenseProblem& p, int threads, const Context& context)
      : p_(p),
        threads_(threads),
        rows_(part_of(p.rows, p.skips_zeros ? 2048 : 192, kTileRows)),
        columns_(part_of(p.columns, 192, kPanelColumns)),
        blocks_(ceil_div(p.rows, rows_) * ceil_div(p.columns, columns_)),
        groups_(groups_for(p.depth, blocks_)),
        stride_(round_up(p.columns, kLineFloats)),
        left_stride_(round_up(rows_, 2 * kLineFloats) + kLineFloats),
        copied_(p.skips_zeros ? 0 : kBlockDepth * (left_stride_ + columns_)),
        sums_(context, groups_ * p.rows * stride_),
        copies_(context, threads * copied_) {}

  void run() const {
    parallel_for(groups_ * blocks_, threads_, [&](int64_t first, int64_t last, int thread) {
      for (int64_t task = first; task < last; ++task) run_task(task, thread);
    });
    parallel_for(p_.rows, threads_, [&](int64_t first, int64_t last, int) {
      for (int64_t i = first; i < last; ++i) {
        for_each_span<float>(p_.columns, [&](auto span) {
          Vec<float> sum{};
          for (int64_t group = 0; group < groups_; ++group) sum += load(sums_of(group)[i], span);
          store(Matrix<float>(p_.out)[i], span, sum);
        });
      }
    });
  }

 private:
  static constexpr int64_t kBlockDepth = 192;

  // An even number of tasks, and enough for many threads, while the groups' sums stay small.
  static int64_t groups_for(int64_t depth, int64_t blocks) {
    const int64_t groups = min(ceil_div(depth, 2048), ceil_div(128, max<int64_t>(blocks, 1)));
    return max<int64_t>(groups + groups * blocks % 2, 1);
  }

  Matrix<float> sums_of(int64_t group) const {
    return {sums_.data() + group * p_.rows * stride_, stride_};
  }

  void run_task(int64_t task, int thread) const {
    const int64_t group = task / blocks_;
    const int64_t across = ceil_div(p_.columns, columns_);
    const Range depth{p_.depth * group / groups_, p_.depth * (group + 1) / groups_};
    const Range rows = part(task % blocks_ / across * rows_, rows_, p_.rows);
    const Range columns = part(task % across * columns_, columns_, p_.columns);
    const Matrix<const float> left = Matrix<const float>(p_.left).from_column(rows.first);
    const Matrix<const float> right = Matrix<const float>(p_.right).from_column(columns.first);
    const Matrix<float> sums(sums_of(group)[rows.first] + columns.first, stride_);
    for (int64_t i = 0; i < rows.size(); ++i) zero_row(sums[i], columns.size());
    if (!p_.skips_zeros) {
      float* copies = copies_.data() + thread * copied_;
      return add_blocks(left, right, depth, rows.size(), columns.size(), sums, copies);
    }
    for (int64_t k = depth.first; k < depth.last; ++k) {
      for_each_nonzero(left[k], rows.size(), [&](int64_t i) {
        add_scaled(right[k], left[k][i], sums[i], columns.size());
      });
    }
  }

  // Both blocks are copied: rows that are a power of two apart would evict each other.
  void add_blocks(Matrix<const float> left, Matrix<const float> right, Range depth, int64_t rows,
                  int64_t columns, Matrix<float> sums, float* copies) const {
    const Matrix<float> near(copies, left_stride_);
    const auto panel = [&](int64_t column) {
      return Matrix<float>(near[kBlockDepth] + column * kBlockDepth, kPanelColumns);
    };
    const int64_t tiles = ceil_div(rows, kTileRows) * ceil_div(columns, kPanelColumns);
    for (int64_t k = depth.first; k < depth.last; k += kBlockDepth) {
      const Range now = part(k, kBlockDepth, depth.last);
      for (int64_t at = 0; at < now.size(); ++at) {
        copy_row(left[k + at], near[at], rows);
        for (int64_t c = 0; c < columns; c += kPanelColumns) {
          copy_row(right[k + at] + c, panel(c)[at], min(kPanelColumns, columns - c));
        }
      }
      const int64_t later = part(now.last, kBlockDepth, depth.last).size();
      Lookahead next_left({left[now.last], left.stride}, later, rows, tiles);
      Lookahead next_right({right[now.last], right.stride}, later, columns, tiles);
      for (int64_t i = 0; i < rows; i += kTileRows) {
        for (int64_t c = 0; c < columns; c += kPanelColumns) {
          next_left.step();
          next_right.step();
          run_strip<float>({.rows = min<int64_t>(kTileRows, rows - i),
                            .depth = now.size(),
                            .columns = min(kPanelColumns, columns - c),
                            .left = {near.data + i, 1},
                            .left_step = near.stride,
                            .right = {panel(c).data, kPanelColumns},
                            .start = {sums[i] + c, sums.stride},
                            .out = {sums[i] + c, sums.stride}});
        }
      }
    }
  }

  const DenseProblem& p_;
  int threads_;
  int64_t rows_;  // Of a block of the result.
  int64_t columns_;
  int64_t blocks_;
  int64_t groups_;
  int64_t stride_;
  int64_t left_stride_;
  int64_t copied_;
  Scratch<float> sums_;
  Scratch<float> copies_;
};

}  // namespace

Panels::Panels(const DenseProblem& p, int threads, const Context& context)
    : depth_(p.depth),
      width_(p.skips_zeros ? round_up(max<int64_t>(p.columns, 1), kLineFloats) : kPanelColumns),
      memory_(context, depth_ * round_up(p.columns, width_)) {
  constexpr int64_t kRows = 64;
  const Matrix<const float> right(p.right);
  const auto pack = [&](Range rows, Range columns) {
    const Matrix<float> panel(memory_.data() + columns.first * depth_, width_);
    for (int64_t k = rows.first; k < rows.last && !p.right_is_transposed; ++k) {
      copy_row(right[k] + columns.first, panel[k], columns.size());
    }
    for (int64_t j = 0; j < columns.size() && p.right_is_transposed; ++j) {
      const float* column = right[columns.first + j];
      for (int64_t k = rows.first; k < rows.last; ++k) panel[k][j] = column[k];
    }
  };
  const int64_t down = ceil_div(depth_, kRows);
  parallel_for(down * ceil_div(p.columns, width_), threads, [&](int64_t first, int64_t last, int) {
    for (int64_t i = first; i < last; ++i) {
      pack(part(i % down * kRows, kRows, depth_), part(i / down * width_, width_, p.columns));
    }
  });
}

void multiply_rows(const DenseProblem& p, const Panels& right, int64_t first, int64_t last) {
  if (p.skips_zeros) {
    for (int64_t row = first; row < last; ++row) multiply_nonzeros(p, right.at(0), row);
    return;
  }
  const int64_t depth = part_of(p.depth, kMostDepth, kLineFloats);
  const int64_t columns = part_of(p.columns, kCachedFloats / depth, kPanelColumns);
  for (int64_t row = first; row < last; row += kTaskRows) {
    for (int64_t k = 0; k == 0 || k < p.depth; k += depth) {
      for (int64_t column = 0; column < p.columns; column += columns) {
        multiply_block(p, right, part(row, kTaskRows, last), part(k, depth, p.depth),
                       part(column, columns, p.columns));
      }
    }
  }
  if (p.stream) stream_fence();
}

void multiply(const DenseProblem& p, const Context& context) {
  // Moving a byte takes about as long as four multiply-adds.
  const int64_t elements = (p.rows + p.columns) * p.depth + p.rows * p.columns;
  const int64_t bytes = elements * int64_t{sizeof(float)} + p.rows * p.depth * p.columns / 4;
  const int threads = threads_for(bytes, context.threads);
  if (p.transposed) return TransposedProduct(p, threads, context).run();
  const Panels right(p, threads, context);
  const int64_t rows = part_of(ceil_div(p.rows, 4 * int64_t{threads}), kTaskRows, kTileRows);
  parallel_for(ceil_div(p.rows, rows), threads, [&](int64_t first, int64_t last, int) {
    multiply_rows(p, right, first * rows, min(last * rows, p.rows));
  });
}

}  // namespace rowfold::ROWFOLD_TARGET
