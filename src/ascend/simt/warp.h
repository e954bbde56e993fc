// The Atlas 350's threads: the primitives of core/formulas/ownership.h, and how work is dealt.
#pragma once

#include "kernel_operator.h"
#include "simt_api/asc_simt.h"

// CANN's compiler finds the atomics in this namespace by itself, but a plain C++ compiler does not.
#ifdef ASCENDC_CPU_DEBUG
using namespace __asc_simt_vf;
#endif

#define ROWFOLD_DEVICE __simt_callee__ inline
#include "core/formulas/ownership.h"

/// What asc_vf_call runs on a block of threads.
#define ROWFOLD_THREADS __simt_vf__ __launch_bounds__(kThreads) inline

namespace rowfold::ascend::simt {

using ownership::kLanes;
using ownership::kNoKey;

/// With more, a thread would have 32 registers rather than 64.
constexpr int kThreads = ownership::kClaimThreads;
constexpr int kWarps = kThreads / kLanes;

struct Warp {
  static constexpr bool kHasMatch = false;

  static ROWFOLD_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
  static ROWFOLD_DEVICE int lane() { return thread() % kLanes; }
  static ROWFOLD_DEVICE int index() { return thread() / kLanes; }
  static ROWFOLD_DEVICE void sync_block() { asc_syncthreads(); }
  static ROWFOLD_DEVICE uint32_t ballot(bool holds) { return asc_ballot(holds); }
  static ROWFOLD_DEVICE uint32_t count(uint32_t lanes) { return __popc(lanes); }
  static ROWFOLD_DEVICE int first(uint32_t lanes) { return __ffs(static_cast<int>(lanes)) - 1; }
  static ROWFOLD_DEVICE uint32_t shuffle(uint32_t value, int lane) { return asc_shfl(value, lane); }
  static ROWFOLD_DEVICE uint32_t shuffle_xor(uint32_t value, int mask) {
    return asc_shfl_xor(value, mask);
  }
  /// In global memory or in the unified buffer, whose pointers differ in type.
  template <class Pointer>
  static ROWFOLD_DEVICE uint32_t compare_and_swap(Pointer at, uint32_t expected, uint32_t value) {
    return asc_atomic_cas(at, expected, value);
  }
  static ROWFOLD_DEVICE uint32_t add(__gm__ uint32_t* at, uint32_t value) {
    return asc_atomic_add(at, value);
  }
};

// A core is one block, so the grid is small, and each thread strides over the work.

ROWFOLD_DEVICE int64_t thread_in_grid() {
  return int64_t{blockIdx.x} * kThreads + Warp::thread();
}

ROWFOLD_DEVICE int64_t threads_in_grid() {
  return int64_t{gridDim.x} * kThreads;
}

/// The lanes that hold the same key as the first of those `waiting`.
ROWFOLD_DEVICE uint32_t next_peers(uint32_t key, uint32_t waiting) {
  return Warp::ballot(key == Warp::shuffle(key, Warp::first(waiting)));
}

/// Threads overlap with vector calls as those do with each other, so what follows waits for them.
template <auto kFunction, class... Args>
__aicore__ inline void run_threads(const Args&... args) {
  asc_vf_call<kFunction>(dim3(kThreads), args...);
  AscendC::PipeBarrier<PIPE_V>();
}

/// How threads reach `count` words of a tensor. The emulator, which checks them, brings its own.
#ifndef ROWFOLD_ASCEND_ADDRESS
#define ROWFOLD_ASCEND_ADDRESS(tensor, count) ((__ubuf__ float*)(tensor).GetPhyAddr())
#endif

}  // namespace rowfold::ascend::simt
