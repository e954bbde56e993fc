// What reads an embedding table. Pooling is the graph kernels' sum, with a team for each bag.
#include "cuda/aggregate.cuh"
#include "cuda/backend.cuh"
#include "cuda/embedding/update.cuh"
#include "cuda/side_stream.cuh"
#include "cuda/workspace.cuh"

namespace rowfold::cuda {
namespace {

template <class T>
struct Pool {
  LookupProblem p;

  ROWFOLD_DEVICE void operator()(int64_t bag, Lane lane, int64_t /*team*/) const {
    const BatchView& batch = p.batch;
    const Slot& slot = batch.slots[batch.slot_of(bag)];
    const int64_t begin = batch.offsets[bag];
    const auto count = static_cast<int>(batch.offsets[bag + 1] - begin);
    const auto divisor = static_cast<Acc<T>>(batch.divisor(bag));
    Acc<T>* out = static_cast<Acc<T>*>(p.out) + batch.out_offset(slot, bag, begin);
    const AggregateProblem problem = p.pooling_of<T>(slot);
    const RowColumns<T> columns(lane, slot.dim);
    for (; lane.slice < columns.slices(); ++lane.slice) {
      Sum<T, false> op(problem, lane);
      RowSums<T> sum;
      sweeping::add_edges(op, batch.ids, static_cast<uint32_t>(begin), count, count, sum);
      if (divisor != 1) unrolled<kRun<T>>([&](int i) { sum.at[i] /= divisor; });
      columns.write(out, sum);
    }
  }
};

// With no pooling, a team copies several rows, so that it searches for their table only once.
template <class T>
struct CopyRows {
  static constexpr int kRows = 8;
  LookupProblem p;

  ROWFOLD_DEVICE void operator()(int64_t index, const Lane& lane, int64_t /*team*/) const {
    const BatchView& batch = p.batch;
    const auto* weights = static_cast<const Acc<T>*>(p.sample_weights);
    const int64_t last = min((index + 1) * kRows, batch.num_ids);
    for (int64_t first = index * kRows; first < last;) {
      const Slot& slot = batch.slots[batch.slot_at(first)];
      const auto count = static_cast<int>(min(batch.offsets[slot.bag_end], last) - first);
      const int64_t dim = slot.dim;
      const T* table = static_cast<const T*>(p.weights) + slot.first_weight;
      Acc<T>* out = static_cast<Acc<T>*>(p.out) + first * dim;
      const RowColumns<T> columns(lane, dim);
      for (int slice = 0; slice < columns.slices(); ++slice) {
        in_batches<4>(
            count, [&](int i) { return columns.read(table + batch.ids[first + i] * dim, slice); },
            [&](int i, const Fragment<T, kRun<T>>& row) {
              const Acc<T> weight = weights == nullptr ? 1 : weights[first + i];
              RowSums<T> wide;
              unrolled<kRun<T>>([&](int c) { wide.at[c] = weight * row[c]; });
              columns.write(out + i * dim, slice, wide);
            });
      }
      first += count;
    }
  }
};

template <class T>
struct DotWithGradient {
  SampleWeightProblem p;

  ROWFOLD_DEVICE void operator()(int64_t position, const Lane& lane, int64_t /*team*/) const {
    using A = Acc<T>;
    const BatchView& batch = p.batch;
    const int64_t bag = batch.bag_of(position);
    const Slot& slot = batch.slots[batch.slot_of(bag)];
    const T* row =
        static_cast<const T*>(p.weights) + slot.first_weight + batch.ids[position] * slot.dim;
    const A* grad = static_cast<const A*>(p.grad_out) + batch.out_offset(slot, bag, position);
    const RowColumns<T> columns(lane, slot.dim);
    const bool is_wanted = p.wanted == nullptr || p.wanted[slot.feature] != 0;
    A sum = 0;
    for (int s = 0; is_wanted && s < columns.slices(); ++s) {
      sum = columns.read(row, s).dot(columns.read(grad, s), sum);
    }
    sum = lane.team_sum(sum);
    if (lane.leads()) static_cast<A*>(p.out)[position] = sum / static_cast<A>(batch.divisor(bag));
  }
};

void read_rows(const LookupProblem& problem, const Context& context) {
  const BatchView& batch = problem.batch;
  visit_float(problem.dtype, [&]<class T>(T) {
    const Layout layout = team_layout<T>(batch);
    if (batch.pooling != Pooling::kNone) {
      return for_each_team(batch.num_bags, layout, context, Pool<T>{problem});
    }
    for_each_team(ceil_div(batch.num_ids, CopyRows<T>::kRows), layout, context,
                  CopyRows<T>{problem});
  });
}

}  // namespace

void lookup(const LookupProblem& problem, const Context& context) {
  if (problem.sorted == nullptr) return read_rows(problem, context);
  // A sort is many short launches, which leave most of the device to the lookup.
  Workspace workspace(context, bytes_to_sort(problem.batch));
  const SideStream side(workspace.context);
  read_rows(problem, context);
  sort_lookups(problem.batch, problem.sorted, side.context);
}

void sample_weight_gradient(const SampleWeightProblem& problem, const Context& context) {
  visit_float(problem.dtype, [&]<class T>(T) {
    for_each_team(problem.batch.num_ids, team_layout<T>(problem.batch), context,
                  DotWithGradient<T>{problem});
  });
}

}  // namespace rowfold::cuda
