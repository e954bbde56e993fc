#include "cuda/backend.cuh"
#include "cuda/embedding/update.cuh"
#include "cuda/workspace.cuh"

namespace rowfold::cuda {
namespace {

template <class A>
void record_and_update(const UpdateProblem& problem, bool sorts, const Context& outer) {
  const BatchView batch = problem.batch;
  RecordedUpdate recorded{problem, nullptr, nullptr, round_up(batch.max_dim, kRun<Float16>)};
  const int64_t own = 4 * batch.num_ids + recorded.bytes_of_records() + 2 * kAlignment;
  Workspace workspace(outer,
                      own + (sorts ? bytes_by_sorting(recorded) : bytes_by_ownership(recorded)));
  const Context& context = workspace.context;
  const Buffer<uint32_t> key_memory(*context.allocator, batch.num_ids);
  const Buffer<LookupRecord<A>> record_memory(*context.allocator, batch.num_ids);
  uint32_t* keys = key_memory.data();
  LookupRecord<A>* records = record_memory.data();
  const auto* weights = static_cast<const A*>(problem.sample_weights);
  for_each(batch.num_ids, context, [=] __device__(int64_t position) {
    const bool pools = batch.pooling != Pooling::kNone;
    const int64_t bag = pools ? batch.bag_of(position) : 0;
    const int64_t slot = pools ? batch.slot_of(bag) : batch.slot_at(position);
    keys[position] = static_cast<uint32_t>(batch.slots[slot].first_row + batch.ids[position]);
    const A weight = weights == nullptr ? 1 : weights[position];
    records[position] = {batch.out_offset(batch.slots[slot], bag, position),
                         weight / static_cast<A>(batch.divisor(bag)), static_cast<int32_t>(slot)};
  });
  recorded.keys = keys;
  recorded.records = records;
  sorts ? update_by_sorting(recorded, context) : update_by_ownership(recorded, context);
}

}  // namespace

void update(const UpdateProblem& problem, const Context& context) {
  const bool sorts = context.deterministic || problem.owners == nullptr;
  problem.dtype == DType::kFloat64 ? record_and_update<double>(problem, sorts, context)
                                   : record_and_update<float>(problem, sorts, context);
  paths().count(sorts ? CudaPath::kSorted : CudaPath::kSortFree);
}

}  // namespace rowfold::cuda
