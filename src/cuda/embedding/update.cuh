// What the two backward passes share: a record for each lookup, from which its gradient is added.
#pragma once

#include "cuda/embedding/teams.cuh"

namespace rowfold::cuda {

/// All that is needed to add a lookup's gradient, so that no later pass has to search for its bag.
template <class A>
struct alignas(16) LookupRecord {
  int64_t grad_offset;
  A factor;  ///< Its weight, over the length of its bag if the pooling is a mean.
  int32_t slot;
};

struct RecordedUpdate : UpdateProblem {
  const uint32_t* keys;  ///< [N] Each lookup's row, among all tables' rows.
  const void* records;
  int64_t width;  ///< Of a row of sums in a workspace.

  int64_t bytes_of_records() const {
    const bool is_double = dtype == DType::kFloat64;
    return batch.num_ids * (is_double ? sizeof(LookupRecord<double>) : sizeof(LookupRecord<float>));
  }

  int64_t bytes_of_sums(int64_t rows) const {
    return rows * width * (dtype == DType::kFloat64 ? 8 : 4) + kAlignment;
  }

  template <class T>
  ROWFOLD_DEVICE const LookupRecord<Acc<T>>& record(int64_t i) const {
    return static_cast<const LookupRecord<Acc<T>>*>(records)[i];
  }

  /// Adds the lane's columns of the gradients of lookups number(0) to number(count - 1) to `sum`.
  template <int kBatch, class T, int N, bool kPacked, class F>
  ROWFOLD_DEVICE void add_gradients(int count, const F& number,
                                    const Columns<T, N, kPacked>& columns, int slice,
                                    Fragment<Acc<T>, N>& sum) const {
    using A = Acc<T>;
    struct Loaded {
      Fragment<A, N> grad;
      A factor;
    };
    const auto bound = static_cast<A>(max_gradient);
    const auto load = [&](int i) {
      const LookupRecord<A> lookup = record<T>(number(i));
      return Loaded{columns.read(static_cast<const A*>(grad_out) + lookup.grad_offset, slice),
                    lookup.factor};
    };
    in_batches<kBatch>(count, load, [&](int /*i*/, Loaded in) {
      if (bound != INFINITY) {
        unrolled<N>([&](int c) {
          if (fabs(in.grad[c]) > bound) in.grad.at[c] = copysign(bound, in.grad[c]);
        });
      }
      sum.add(in.factor, in.grad);
    });
  }
};

/// Fills `sorted`, as LookupProblem describes it.
void sort_lookups(const BatchView& batch, uint32_t* sorted, const Context& context);

/// Bounds on the workspace of each of these, but for rows that do not fit a team's registers.
int64_t bytes_to_sort(const BatchView& batch);
int64_t bytes_by_sorting(const RecordedUpdate& problem);
int64_t bytes_by_ownership(const RecordedUpdate& problem);

void update_by_sorting(const RecordedUpdate& problem, const Context& context);
void update_by_ownership(const RecordedUpdate& problem, const Context& context);

}  // namespace rowfold::cuda
