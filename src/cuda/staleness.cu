// Indices can change behind a framework's back, and asking the device would make every call wait.
// So a kernel compares them with their fingerprint, and raises a flag that the host can see. While
// that flag is up, every result is overwritten with NaN.
#include "core/indices.h"
#include "cuda/backend.cuh"

namespace rowfold::cuda {
namespace {

ROWFOLD_DEVICE uint64_t mix(int64_t value, int64_t position) {
  uint64_t bits = static_cast<uint64_t>(value) + position * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
  return bits ^ bits >> 31;
}

// Each warp has a word of the fingerprint, so nothing is shared and any stream may run it.
template <class Index>
__global__ void __launch_bounds__(kBlock)
    fingerprint_columns(Strided<Index> ids, int64_t columns, int64_t rows, int64_t row_stride,
                        uint64_t* words, int* stale_flag) {
  const int64_t word = (int64_t{blockIdx.x} * kBlock + threadIdx.x) / kWarp;
  const int64_t first = word * kFingerprintColumns;
  if (first >= columns) return;
  const int64_t last = min(first + kFingerprintColumns, columns);
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  unsigned long long sum = 0;
  for (int64_t row = 0; row < rows; ++row) {
#pragma unroll 4
    for (int64_t i = first + lane; i < last; i += kWarp) {
      sum += mix((&ids[i])[row * row_stride], row * columns + i);
    }
  }
  for (int step = kWarp / 2; step > 0; step /= 2) sum += __shfl_xor_sync(kWholeWarp, sum, step);
  if (lane != 0) return;
  if (stale_flag == nullptr) {
    words[word] = sum;
  } else if (words[word] != sum) {
    *stale_flag = 1;
  }
}

// One block is enough, since it nearly always returns at once.
__global__ void __launch_bounds__(kBlock)
    fill_if_stale(const int* stale_flag, Rows out, int64_t rows, int64_t columns, int halves) {
  if (*stale_flag == 0) return;
  for (int64_t row = 0; row < rows; ++row) {
    uint16_t* start = static_cast<uint16_t*>(out.data) + row * out.stride * halves;
    // Ones in every bit are NaN in every float type.
    for (int64_t i = threadIdx.x; i < columns * halves; i += kBlock) start[i] = UINT16_MAX;
  }
}

}  // namespace

void fingerprint(const ArrayView& indices, uint64_t* words, bool compares, const Context& context) {
  const int64_t columns = indices.shape[indices.ndim - 1];
  const dim3 blocks(ceil_div(ceil_div(columns, kFingerprintColumns), kBlock / kWarp));
  visit_indices(indices, [&]<class Index>(Strided<Index> ids) {
    launch(fingerprint_columns<Index>, {blocks}, context, ids, columns,
           indices.ndim == 1 ? 1 : indices.shape[0], indices.strides[0], words,
           compares ? context.stale_flag : nullptr);
  });
}

void spoil_if_stale(Rows out, int64_t rows, int64_t columns, DType dtype, const Context& context) {
  if (context.stale_flag == nullptr || out.data == nullptr) return;
  const int halves = dtype == DType::kFloat64 ? 4 : dtype == DType::kFloat32 ? 2 : 1;
  launch(fill_if_stale, {dim3(1)}, context, context.stale_flag, out, rows, columns, halves);
}

}  // namespace rowfold::cuda
