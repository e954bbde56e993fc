// The threaded SIMD back end, and the small helpers that all of its kernels use.
#pragma once

#include "core/kernels.h"
#include "core/runtime/parallel.h"
#include "cpu/simd/access.h"

namespace rowfold::ROWFOLD_TARGET {

void aggregate(const AggregateProblem& problem, const Context& context);
void extremum_backward(const ExtremumBackwardProblem& problem, const Context& context);
void statistics(const StatisticsProblem& problem, const Context& context);
void aggregate_relu(const ReluProblem& problem, const Context& context);
void aggregate_relu_backward(const ReluProblem& problem, const Context& context);
void edge_dot(const EdgeDotProblem& problem, const Context& context);
void attention(const AttentionProblem& problem, const Context& context);
void attention_backward(const AttentionBackwardProblem& problem, const Context& context);
void lookup(const LookupProblem& problem, const Context& context);
void sample_weight_gradient(const SampleWeightProblem& problem, const Context& context);
void update(const UpdateProblem& problem, const Context& context);
void quantize(const QuantizeProblem& problem, const Context& context);
void aggregate_quantized(const QuantizedProblem& problem, const Context& context);
void multiply(const DenseProblem& problem, const Context& context);
void aggregate_linear(const LinearProblem& problem, const Context& context);
bool spgemm_lengths(const SpgemmProblem& problem, const Context& context);
bool spgemm(const SpgemmProblem& problem, const Context& context);
void run_message(const MessageProblem& problem, const Context& context);
void dropout(const DropoutProblem& problem, const Context& context);
void search(const SearchTask& task);
void farthest(const FarthestTask& task);
uint32_t gather_probe(const GatherProbeProblem& problem, const Context& context);

template <class T>
struct Matrix {
  Matrix() = default;
  Matrix(T* data, int64_t stride) : data(data), stride(stride) {}
  explicit Matrix(Rows rows) : data(static_cast<T*>(rows.data)), stride(rows.stride) {}

  explicit operator bool() const { return data != nullptr; }
  T* operator[](int64_t row) const { return data + row * stride; }
  /// The same rows, starting at column `first`.
  Matrix from_column(int64_t first) const { return {data ? data + first : nullptr, stride}; }

  T* data = nullptr;
  int64_t stride = 0;
};

template <class T>
bool is_line_aligned(Matrix<T> matrix) {
  return (reinterpret_cast<uintptr_t>(matrix.data) | matrix.stride * sizeof(T)) % kLineBytes == 0;
}

/// Workspace for the length of a call.
template <class T>
class Scratch {
 public:
  Scratch(const Context& context, int64_t size)
      : allocator_(context.allocator),
        bytes_(size * sizeof(T)),
        data_(size > 0 ? static_cast<T*>(allocator_->allocate(bytes_)) : nullptr) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_ != nullptr) allocator_->deallocate(data_, bytes_);
  }

  T* data() const { return data_; }

 private:
  Allocator* allocator_;
  size_t bytes_;
  T* data_;
};

/// The threads worth using on a sweep that moves `row_bytes` for each edge and each row.
inline int sweep_threads(const PlanView& plan, int64_t row_bytes, const Context& context) {
  return threads_for((plan.num_edges + plan.num_rows) * max<int64_t>(row_bytes, kLineBytes),
                     context.threads);
}

template <class T>
ROWFOLD_INLINE void prefetch_row(const T* row, int64_t size) {
  for (int64_t c = 0; c < size; c += kLineBytes / sizeof(T)) prefetch_to_l2(row + c);
  prefetch_to_l2(row + size - 1);
}

template <class From, class To>
ROWFOLD_INLINE void copy_row(const From* from, To* to, int64_t size) {
  for_each_span<From>(size, [&](auto span) { store(to, span, load(from, span)); });
}

template <class A>
ROWFOLD_INLINE void add_row(const A* from, A* to, int64_t size) {
  for_each_span<A>(size, [&](auto span) { store(to, span, load(to, span) + load(from, span)); });
}

template <class T>
ROWFOLD_INLINE void zero_row(T* row, int64_t size) {
  for_each_span<T>(size, [&](auto span) { store(row, span, Vec<T>{}); });
}

}  // namespace rowfold::ROWFOLD_TARGET
