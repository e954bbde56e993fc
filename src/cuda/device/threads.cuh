// What every kernel's threads use. This folder is also compiled at run time, by NVRTC, so it has no
// host code, and of the standard library it includes only <cstdint>.
#pragma once

#ifndef __CUDACC_RTC__
#include <cuda_runtime.h>
#endif

#include <cstdint>

#define ROWFOLD_DEVICE __device__ __forceinline__

namespace rowfold::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xffffffff;
inline constexpr int kBlock = 128;
/// The second launch bound. Without one, ptxas spills a few registers to fit in another block.
inline constexpr int kLeastResidentBlocks = 1;
inline constexpr int64_t kMostBlocks = INT32_MAX;

extern __shared__ __align__(128) unsigned char shared_bytes[];

template <class T>
ROWFOLD_DEVICE T* shared(size_t offset = 0) {
  return reinterpret_cast<T*>(shared_bytes + offset);
}

template <class T>
ROWFOLD_DEVICE T warp_max(T value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, value);
#else
  for (int step = kWarp / 2; step > 0; step /= 2) {
    value = max(value, __shfl_xor_sync(kWholeWarp, value, step));
  }
  return value;
#endif
}

template <class A>
ROWFOLD_DEVICE bool is_nan(A x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

/// Nothing else is fused (--fmad=false), so one expression gives the same bits in every kernel.
ROWFOLD_DEVICE float multiply_add(float a, float b, float c) {
  return fmaf(a, b, c);
}
ROWFOLD_DEVICE double multiply_add(double a, double b, double c) {
  return fma(a, b, c);
}

/// Calls f(i) for each i below N, unrolled, so that the arrays that it indexes stay in registers.
template <int N, class F>
ROWFOLD_DEVICE void unrolled(const F& f) {
#pragma unroll
  for (int i = 0; i < N; ++i) f(i);
}

/// A GPU has no integer division, and on a short row a few of them cost more than the edges do.
ROWFOLD_DEVICE int divide(int value, int power_of_two) {
  return value >> (__ffs(power_of_two) - 1);
}

/// One thread's place.
struct Lane {
  int64_t head;
  int slice;  ///< Which of the head's columns the team has.
  int layer;
  int index;  ///< Within the team.
  int team;
  unsigned group_mask;
  bool is_real;  ///< If not, it fills up its group: it repeats the last head, and writes nothing.

  /// Whether it writes what there is one of for each head.
  ROWFOLD_DEVICE bool leads() const { return is_real && index == 0 && slice == 0; }

  /// The sum over the team, with the same bits in each lane. The whole group has to call it.
  template <class A>
  ROWFOLD_DEVICE A team_sum(A value) const {
    for (int step = team / 2; step > 0; step /= 2) {
      value += __shfl_xor_sync(group_mask, value, step);
    }
    return value;
  }

  /// The same for N values at once, and far cheaper, but the whole warp has to call it.
  template <int N, class A>
  ROWFOLD_DEVICE void team_sums(A* values) const {
#pragma unroll 1
    for (int step = team / 2; step > 0; step /= 2) {
      unrolled<N>([&](int i) { values[i] += __shfl_xor_sync(kWholeWarp, values[i], step); });
    }
  }
};

/// The sizes of a team and of a group, and the parts: see cuda/lanes.cuh.
struct LaneMap {
  ROWFOLD_DEVICE Lane lane(int64_t part) const {
    const int in_warp = static_cast<int>(threadIdx.x) % kWarp;
    const int in_group = in_warp & (group - 1);
    const int repeats = slices * layers;
    const int64_t lot = repeats == 1 ? part : part / repeats;
    const auto repeat = static_cast<int>(part - lot * repeats);
    const int layer = layers == 1 ? 0 : repeat / slices;
    const int64_t head = lot * divide(group, team) + divide(in_group, team);
    return {head < heads ? head : heads - 1,
            repeat - layer * slices,
            layer,
            in_group & (team - 1),
            team,
            kWholeWarp >> (kWarp - group) << (in_warp - in_group),
            head < heads};
  }

  int64_t heads;
  int team = 1;
  int group = 1;
  int slices = 1;
  int layers = 1;  ///< An operation may go over the same columns this many times.
};

}  // namespace rowfold::cuda
