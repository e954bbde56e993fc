// The part of Ascend's SIMT interface that rowfold's kernels use, under Huawei's names and
// signatures. A core of the NPU emulator runs each call as one block on the CUDA emulator's fibers.
#pragma once

#include <cuda_runtime.h>

#include "kernel_operator.h"
#include "simt_threads.h"

#define __vector__
#define __simt_vf__
#define __simt_callee__
#define __ubuf__
#define ROWFOLD_ASCEND_ADDRESS(tensor, count) npu::lend((tensor).place, count)

template <auto kFunction, class... Args>
void asc_vf_call(dim3 threads, Args&&... args) {
  npu::run_threads(threads.x, [&] { kFunction(args...); });
}

// On the chip, only the active lanes take part. Here all 32 have to, which asks more of a kernel.

inline void asc_syncthreads() {
  __syncthreads();
}
inline uint32_t asc_ballot(int32_t predicate) {
  return __ballot_sync(~0U, predicate);
}
inline uint32_t asc_shfl(uint32_t value, int32_t lane) {
  return __shfl_sync(~0U, value, lane);
}
inline uint32_t asc_shfl_xor(uint32_t value, int32_t mask) {
  return __shfl_xor_sync(~0U, value, mask);
}
inline float asc_reduce_add(float value) {
  for (int mask = warpSize / 2; mask > 0; mask /= 2) value += __shfl_xor_sync(~0U, value, mask);
  return value;
}

inline uint32_t asc_atomic_cas(uint32_t* address, uint32_t compare, uint32_t value) {
  return atomicCAS(npu::reach(address, npu::Access::kSwap), compare, value);
}
inline uint32_t asc_atomic_add(uint32_t* address, uint32_t value) {
  return atomicAdd(npu::reach(address, npu::Access::kAdd), value);
}
inline float asc_atomic_add(float* address, float value) {
  return atomicAdd(npu::reach(address, npu::Access::kFloatAdd), value);
}

template <class T>
T asc_ldcg(T* address) {
  return *npu::reach(address, npu::Access::kLoad);
}
template <class T>
void asc_stcg(T* address, T value) {
  *npu::reach(address, npu::Access::kStore) = value;
}
