// The one way in which the back end talks to the CUDA runtime: errors, launches and waiting.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "core/formulas/numbers.h"
#include "cuda/device/threads.cuh"
#include "rowfold/runtime.h"

namespace rowfold::cuda {

inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // So that it is not blamed on the next call.
  throw std::runtime_error(std::string("CUDA failed while ") + doing + ": " +
                           cudaGetErrorString(status) + " (" + cudaGetErrorName(status) + ")");
}

inline cudaStream_t stream_of(const Context& context) {
  return static_cast<cudaStream_t>(context.stream);
}

/// Makes the context's device current, and restores the caller's.
class DeviceScope {
 public:
  explicit DeviceScope(const Context& context) : wanted_(context.allocator->device().index) {
    check(cudaGetDevice(&before_), "finding the current device");
    // Even if it is current: on a new thread, this is what binds the device's context.
    check(cudaSetDevice(wanted_), "selecting the device");
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (before_ != wanted_) cudaSetDevice(before_);
  }

 private:
  int before_ = 0;
  int wanted_;
};

inline bool is_capturing(const Context& context) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_of(context), &status), "asking about stream capture");
  return status != cudaStreamCaptureStatusNone;
}

/// For whatever builds something that outlives the call.
inline void refuse_capture(const Context& context) {
  if (!is_capturing(context)) return;
  throw std::runtime_error(
      "rowfold cannot plan while a CUDA graph is being captured: "
      "run the forward and backward pass once before the capture");
}

inline void synchronize(const Context& context) {
  refuse_capture(context);
  check(cudaStreamSynchronize(stream_of(context)), "waiting for a plan");
}

/// Waits for the stream, and reads one value of the device's.
template <class T>
T fetch(const T* address, const Context& context) {
  refuse_capture(context);
  T value{};
  check(cudaMemcpyAsync(&value, address, sizeof(T), cudaMemcpyDeviceToHost, stream_of(context)),
        "copying to the host");
  synchronize(context);
  return value;
}

template <class T>
void fill_bytes(T* data, int64_t count, int byte, const Context& context) {
  if (count == 0) return;
  check(cudaMemsetAsync(data, byte, count * sizeof(T), stream_of(context)), "filling memory");
}

struct Grid {
  dim3 blocks;
  int threads = kBlock;
  size_t shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Grid& grid, const Context& context,
            const Arguments&... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream_of(context);
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

template <class F>
static __global__ void __launch_bounds__(kBlock, kLeastResidentBlocks)
    for_each_kernel(int64_t count, F body) {
  const int64_t step = int64_t{gridDim.x} * kBlock;
  for (int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x; i < count; i += step) body(i);
}

/// Calls the device function body(i) for each i below `count`.
template <class F>
void for_each(int64_t count, const Context& context, const F& body) {
  const auto blocks = static_cast<unsigned>(std::min(ceil_div(count, kBlock), kMostBlocks));
  launch(for_each_kernel<F>, {dim3(blocks)}, context, count, body);
}

}  // namespace rowfold::cuda
