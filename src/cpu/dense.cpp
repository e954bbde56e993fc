// Products of a tall matrix. A general BLAS packs its operands and reads its output before writing
// it; here the small matrix stays in a core's cache, and the tall ones stream past it once.
#include "cpu/dense_strip.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

// Prefetches rows that will be needed later, a line at a time between the multiplications.
class Lookahead {
 public:
  Lookahead(Matrix<const float> rows, int64_t first, int64_t last, int64_t width)
      : row_(rows[first]), stride_(rows.stride), width_(width), rows_left_(last - first) {}

  ROWFOLD_INLINE void step() {
    if (rows_left_ <= 0) return;
    prefetch_to_l2(row_ + column_);
    column_ += kLineBytes / sizeof(float);
    if (column_ < width_) return;
    column_ = 0;
    row_ += stride_;
    --rows_left_;
  }

 private:
  const float* row_;
  int64_t stride_;
  int64_t width_;
  int64_t rows_left_;
  int64_t column_ = 0;
};

struct Lookaheads {
  Lookahead first;
  Lookahead second;

  ROWFOLD_INLINE void step() {
    first.step();
    second.step();
  }
};

// Rows `first` to `last` of the result.
void multiply_rows(const DenseProblem& p, int64_t first, int64_t last) {
  constexpr int64_t kAhead = int64_t{3} * kTileRows;
  const Matrix<const float> left(p.left);
  const Matrix<const float> start(p.start);
  const Matrix<float> out(p.out);
  const bool streams = p.stream && is_line_aligned(out);
  for (int64_t row = first; row < last; row += kTileRows) {
    const int64_t later = min(row + kAhead, last);
    const int64_t end = min(later + kTileRows, last);
    Lookaheads ahead{{left, later, end, p.depth},
                     {start, later, start.stride > 0 ? end : later, p.columns}};
    run_strip<float>({min<int64_t>(kTileRows, last - row),
                      p.depth,
                      p.columns,
                      {left[row], left.stride},
                      1,
                      Matrix<const float>(p.right),
                      {start[row], start.stride},
                      {out[row], out.stride},
                      streams},
                     ahead);
  }
  if (streams) stream_fence();
}

// Adds to `sums` the share of rows `first` to `last` of both matrices, a cached block at a time.
void add_transposed(const DenseProblem& p, int64_t first, int64_t last, Matrix<float> sums) {
  constexpr int64_t kBlockRows = 48;
  const Matrix<const float> left(p.left);
  const Matrix<const float> right(p.right);
  for (int64_t k = first; k < last; k += kBlockRows) {
    const int64_t later = min(k + kBlockRows, last);
    const int64_t end = min(later + kBlockRows, last);
    Lookaheads ahead{{left, later, end, p.rows}, {right, later, end, p.columns}};
    for (int64_t i = 0; i < p.rows; i += kTileRows) {
      run_strip<float>({min<int64_t>(kTileRows, p.rows - i),
                        later - k,
                        p.columns,
                        {left[k] + i, 1},
                        left.stride,
                        {right[k], right.stride},
                        {sums[i], sums.stride},
                        {sums[i], sums.stride},
                        false},
                       ahead);
    }
  }
}

// Fixed groups of rows have sums of their own, so that the result does not depend on the threads.
void multiply_transposed(const DenseProblem& p, int threads, const Context& context) {
  const int64_t groups = min<int64_t>(ceil_div(p.depth, 1024), 128);
  const int64_t width = round_up(p.columns, kLineBytes / sizeof(float));
  const Scratch<float> memory(context, groups * p.rows * width);
  const Matrix<float> sums(memory.data(), width);
  parallel_for(groups, threads, [&](int64_t first, int64_t last, int) {
    for (int64_t group = first; group < last; ++group) {
      zero_row(sums[group * p.rows], p.rows * width);
      add_transposed(p, p.depth * group / groups, p.depth * (group + 1) / groups,
                     {sums[group * p.rows], width});
    }
  });
  parallel_for(p.rows, threads, [&](int64_t first, int64_t last, int) {
    for (int64_t i = first; i < last; ++i) {
      for_each_span<float>(p.columns, [&](auto span) {
        Vec<float> sum{};
        for (int64_t group = 0; group < groups; ++group)
          sum += load(sums[group * p.rows + i], span);
        store(Matrix<float>(p.out)[i], span, sum);
      });
    }
  });
}

}  // namespace

void multiply(const DenseProblem& p, const Context& context) {
  const int64_t elements = (p.rows + p.columns) * p.depth + p.rows * p.columns;
  const int threads = threads_for(elements * int64_t{sizeof(float)}, context.threads);
  if (p.transposed) return multiply_transposed(p, threads, context);
  constexpr int64_t kTaskRows = int64_t{32} * kTileRows;
  parallel_for(ceil_div(p.rows, kTaskRows), threads, [&](int64_t first, int64_t last, int) {
    multiply_rows(p, first * kTaskRows, min(last * kTaskRows, p.rows));
  });
}

}  // namespace rowfold::ROWFOLD_TARGET
