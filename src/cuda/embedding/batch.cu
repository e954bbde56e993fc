// Checks and copies a batch on the device. It waits for the stream only if it has to throw.
#include "core/indices.h"
#include "cuda/backend.cuh"

namespace rowfold::cuda {
namespace {

// As a kernel's arguments, which unlike a copy from the host neither wait nor spoil a capture.
struct SlotParcel {
  static constexpr int64_t kSize = 48;
  Slot slots[kSize];
};

__global__ void store_slots(const __grid_constant__ SlotParcel parcel, Slot* out) {
  out[threadIdx.x] = parcel.slots[threadIdx.x];
}

SlotParcel parcel_of(const BatchPlan& plan, int64_t first) {
  SlotParcel parcel{};
  const int64_t count = std::min(SlotParcel::kSize, plan.view.num_slots - first);
  std::copy_n(plan.host_slots.begin() + first, count, parcel.slots);
  return parcel;
}

void send_slots(const BatchPlan& plan, const Context& context) {
  for (int64_t first = 0; first < plan.view.num_slots; first += SlotParcel::kSize) {
    const auto count = static_cast<int>(std::min(SlotParcel::kSize, plan.view.num_slots - first));
    launch(store_slots, {dim3(1), count}, context, parcel_of(plan, first), plan.view.slots + first);
  }
}

// The first bad offset and the first bad id, each as its distance from kNone; 0 for none.
struct Faults {
  static constexpr unsigned kNone = UINT32_MAX;
  unsigned offset;
  unsigned id;
  unsigned bad_ids;
  unsigned finished_blocks;
};
static_assert(sizeof(Faults) <= kBatchFaultBytes);

// Ids or offsets, of either width.
struct Indices {
  const void* data;
  int64_t stride;
  bool is_wide;

  explicit Indices(const ArrayView& array)
      : data(array.data), stride(array.strides[0]), is_wide(array.dtype == DType::kInt64) {}

  ROWFOLD_DEVICE int64_t operator[](int64_t i) const {
    return is_wide ? static_cast<const int64_t*>(data)[i * stride]
                   : static_cast<const int32_t*>(data)[i * stride];
  }
};

struct Reading {
  BatchView batch;
  Indices ids;
  Indices offsets;
  Faults* faults;
  int64_t* repaired;

  template <class Offsets>
  ROWFOLD_DEVICE void read_id(int64_t i, const Slot* slots, const Offsets& bounds) const {
    const int64_t slot =
        count_while(batch.num_slots - 1, [&](int64_t s) { return bounds[slots[s].bag_end] <= i; });
    const bool is_bad = is_outside(ids[i], slots[slot].rows);
    batch.ids[i] = is_bad ? 0 : static_cast<NodeId>(ids[i]);
    if (!is_bad) return;
    atomicMax(&faults->id, Faults::kNone - static_cast<unsigned>(i));
    atomicAdd(&faults->bad_ids, 1U);
  }

  // Each repair depends on the one before, and may move ids to another table. They are rare, so one
  // thread makes them, and reads all the ids again.
  ROWFOLD_DEVICE int64_t repair(const Slot* slots) const {
    int64_t count = 0;
    for (int64_t bag = 0, previous = 0; bag <= batch.num_bags; ++bag) {
      previous = batch.offsets[bag] = repaired_offset(batch, bag, previous, offsets[bag]);
      count += previous != offsets[bag] ? 1 : 0;
    }
    atomicExch(&faults->id, 0U);
    atomicExch(&faults->bad_ids, 0U);
    for (int64_t i = 0; i < batch.num_ids; ++i) read_id(i, slots, batch.offsets);
    return count;
  }
};

// The ids are read as if the offsets were good. The block that finishes last knows if they were.
__global__ void __launch_bounds__(kBlock, kLeastResidentBlocks)
    read_all(const __grid_constant__ SlotParcel parcel, const __grid_constant__ Reading p) {
  const BatchView& batch = p.batch;
  const bool is_in_parcel = batch.num_slots <= SlotParcel::kSize;
  const Slot* const slots = is_in_parcel ? parcel.slots : batch.slots;
  const int64_t first = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  const int64_t step = int64_t{gridDim.x} * kBlock;
  if (is_in_parcel && first < batch.num_slots) batch.slots[first] = parcel.slots[first];
  for (int64_t bag = first; bag <= batch.num_bags; bag += step) {
    const int64_t offset = batch.offsets[bag] = p.offsets[bag];
    if (offset == repaired_offset(batch, bag, bag > 0 ? p.offsets[bag - 1] : 0, offset)) continue;
    atomicMax(&p.faults->offset, Faults::kNone - static_cast<unsigned>(bag));
  }
  for (int64_t i = first; i < batch.num_ids + kPlanPadding; i += step) {
    batch.positions[i] = i < batch.num_ids ? static_cast<EdgeId>(i) : 0;
    if (i < batch.num_ids) p.read_id(i, slots, p.offsets);
    if (i >= batch.num_ids) batch.ids[i] = 0;
  }
  __threadfence();
  __syncthreads();
  if (threadIdx.x != 0 || atomicAdd(&p.faults->finished_blocks, 1U) != gridDim.x - 1) return;
  __threadfence();
  const int64_t repairs = atomicAdd(&p.faults->offset, 0U) != 0 ? p.repair(slots) : 0;
  if (p.repaired != nullptr) *p.repaired = repairs + atomicAdd(&p.faults->bad_ids, 0U);
}

int64_t fetch_index(const ArrayView& array, int64_t i, const Context& context) {
  return visit_indices(array, [&](auto values) -> int64_t { return fetch(&values[i], context); });
}

void report(Faults faults, const BatchArgs& args, const BatchPlan& plan, const Context& context) {
  if (faults.offset != 0) {
    const int64_t bag = Faults::kNone - faults.offset;
    fail_bad_offset(bag, fetch_index(args.offsets, bag, context), plan.view.num_ids);
  }
  if (faults.id == 0) return;
  const int64_t position = Faults::kNone - faults.id;
  const auto ends_before = [&](const Slot& slot) {
    return fetch(plan.view.offsets + slot.bag_end, context) <= position;
  };
  fail_bad_id(position, fetch_index(args.ids, position, context),
              *std::partition_point(plan.host_slots.begin(), plan.host_slots.end(), ends_before));
}

}  // namespace

void read_batch(const BatchArgs& args, const BatchPlan& plan, const Context& context) {
  if (!args.repairs && is_capturing(context)) {
    throw std::runtime_error(
        "a captured CUDA graph cannot raise for a bad id: use a bounds check that repairs them");
  }
  constexpr int64_t kMostReadingBlocks = 2048;
  const BatchView& batch = plan.view;
  auto* const faults = reinterpret_cast<Faults*>(plan.memory.data());
  fill_bytes(faults, 1, 0, context);
  if (batch.num_slots > SlotParcel::kSize) send_slots(plan, context);
  const int64_t blocks = ceil_div(std::max(batch.num_ids, batch.num_bags) + kPlanPadding, kBlock);
  launch(read_all, {dim3(std::min(blocks, kMostReadingBlocks))}, context, parcel_of(plan, 0),
         Reading{batch, Indices(args.ids), Indices(args.offsets), faults,
                 static_cast<int64_t*>(args.num_repaired.data)});
  if (!args.repairs) report(fetch(faults, context), args, plan, context);
}

}  // namespace rowfold::cuda
