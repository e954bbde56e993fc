#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "cuda/primitives.cuh"

namespace rowfold::cuda {
namespace {

// CUB's protocol: a first call with no workspace says how much it needs.
template <class F>
void with_workspace(int64_t count, const Context& context, const F& run) {
  if (count == 0) return;
  size_t bytes = 0;
  check(run(nullptr, bytes), "sizing a sort or a scan");
  const Buffer<std::byte> workspace(*context.allocator, static_cast<int64_t>(bytes) + 1);
  check(run(workspace.data(), bytes), "sorting or scanning");
}

}  // namespace

void sort_pairs(const uint32_t* keys, const uint32_t* values, uint32_t* sorted_keys,
                uint32_t* sorted_values, int64_t count, int bits, const Context& context) {
  with_workspace(count, context, [&](void* workspace, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, sorted_keys, values,
                                           sorted_values, count, 0, bits, stream_of(context));
  });
}

int64_t sort_pairs_bytes(int64_t count, int bits) {
  size_t bytes = 0;
  const uint32_t* const in = nullptr;
  uint32_t* const out = nullptr;
  check(cub::DeviceRadixSort::SortPairs(nullptr, bytes, in, out, in, out, count, 0, bits),
        "sizing a sort");
  return static_cast<int64_t>(bytes) + 1;
}

void sort_keys(const uint64_t* keys, uint64_t* sorted, int64_t count, int bits,
               const Context& context) {
  with_workspace(count, context, [&](void* workspace, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(workspace, bytes, keys, sorted, count, 0, bits,
                                          stream_of(context));
  });
}

void exclusive_sum(uint32_t* values, int64_t count, const Context& context) {
  // An older CUB may take the count as an int, and would narrow it without a word.
  if (CUDART_VERSION < 13000 && count > INT32_MAX) {
    throw std::invalid_argument("planning a graph this large needs a build with CUDA 13 or later");
  }
  with_workspace(count, context, [&](void* workspace, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(workspace, bytes, values, values, count,
                                         stream_of(context));
  });
}

}  // namespace rowfold::cuda
