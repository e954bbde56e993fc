// Vector types and arithmetic over GCC's and Clang's vector extensions.
//
// src/cpu is compiled once for each instruction set, with ROWFOLD_TARGET naming its namespace.
// Code outside that namespace must be inlined or left to src/core: the linker keeps one copy of a
// shared inline function, and might keep the one that this processor cannot run.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/formulas/numbers.h"

#define ROWFOLD_INLINE [[gnu::always_inline]] inline
// GCC leaves a large lambda out of line if it is called from a ROWFOLD_INLINE function, even under
// gnu::flatten. What the lambda captures then lives in memory.
#define ROWFOLD_LAMBDA __attribute__((always_inline))

namespace rowfold::ROWFOLD_TARGET {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
inline constexpr int kVectorRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
inline constexpr int kVectorRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kVectorBytes = 16;
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorBytes = 16;
inline constexpr int kVectorRegisters = 16;
#endif
inline constexpr int kLineBytes = 64;

/// How many elements of T one vector handles, once they are widened.
template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(Acc<T>);

template <class T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));  // NOLINT(modernize-use-using)
};
template <class T, int N>
using Vector = typename VectorOf<T, N>::Type;

template <class T>
using Vec = Vector<Acc<T>, kLanes<T>>;
/// What comparing two Vec<T> gives: integers of the same width, -1 for true.
template <class T>
using Mask = decltype(Vec<T>{} < Vec<T>{});
template <class V>
using Lane = std::remove_cvref_t<decltype(V{}[0])>;
template <class V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(Lane<V>);

template <class A>
inline constexpr A kInfinity = std::numeric_limits<A>::infinity();

template <class To, class From>
ROWFOLD_INLINE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

template <class A>
ROWFOLD_INLINE Vec<A> splat(A value) {
  return value - Vec<A>{};  // Subtracting 0 keeps the sign of -0, so it compiles to a broadcast.
}

/// Keeps GCC from loading a value again for each use, which clogs the queue of pending misses.
template <class V>
ROWFOLD_INLINE V in_register(V v) {
#if defined(__SSE2__)
  asm("" : "+v"(v));
#endif
  return v;
}

/// Calls f(i) for i = 0 to N - 1 as compile-time constants, which keeps arrays in registers.
template <int N, class F>
ROWFOLD_INLINE void unrolled(const F& f) {
  [&]<int... I>(std::integer_sequence<int, I...>) ROWFOLD_LAMBDA {
    (f(std::integral_constant<int, I>{}), ...);
  }(std::make_integer_sequence<int, N>{});
}

/// The same for a plain loop of up to 8 steps. It is unrolled after inlining and not before, which
/// compiles much faster where the loop is many calls deep.
#define ROWFOLD_UNROLLED _Pragma("GCC unroll 8")

/// a * b + c, fused where the target can. Nothing else is fused (-ffp-contract=off), so one
/// expression gives the same bits wherever it is inlined.
template <class V>
ROWFOLD_INLINE V fma(V a, V b, V c) {
  [[maybe_unused]] constexpr bool kFloat = sizeof(Lane<V>) == 4;
#if defined(__AVX512F__)
  if constexpr (kFloat) {
    return _mm512_fmadd_ps(a, b, c);
  } else {
    return _mm512_fmadd_pd(a, b, c);
  }
#elif defined(__AVX2__)
  if constexpr (kFloat) {
    return _mm256_fmadd_ps(a, b, c);
  } else {
    return _mm256_fmadd_pd(a, b, c);
  }
#elif defined(__aarch64__)
  if constexpr (kFloat) {
    return vfmaq_f32(c, a, b);
  } else {
    return vfmaq_f64(c, a, b);
  }
#else
  return a * b + c;
#endif
}

ROWFOLD_INLINE float root(float x) {
  return __builtin_sqrtf(x);
}

ROWFOLD_INLINE double root(double x) {
  return __builtin_sqrt(x);
}

template <class V>
ROWFOLD_INLINE V root(V v) {
  [[maybe_unused]] constexpr bool kFloat = sizeof(Lane<V>) == 4;
#if defined(__AVX512F__)
  if constexpr (kFloat) return _mm512_sqrt_ps(v);
#elif defined(__AVX2__)
  if constexpr (kFloat) return _mm256_sqrt_ps(v);
#elif defined(__SSE2__)
  if constexpr (kFloat) return _mm_sqrt_ps(v);
#elif defined(__aarch64__)
  if constexpr (kFloat) return vsqrtq_f32(v);
#endif
  for (int i = 0; i < kLanesOf<V>; ++i) v[i] = root(v[i]);
  return v;
}

/// Both return `b` on a tie, or if either is NaN. NEON's own instructions do neither.
template <class V>
ROWFOLD_INLINE V max(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_max_ps(a, b);
#elif defined(__SSE2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm_max_ps(a, b);
#endif
  return a > b ? a : b;
}

template <class V>
ROWFOLD_INLINE V min(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_min_ps(a, b);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_min_ps(a, b);
#elif defined(__SSE2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm_min_ps(a, b);
#endif
  return a < b ? a : b;
}

/// Whether any lane of a comparison is true.
template <class M>
ROWFOLD_INLINE bool any(M mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(bit_cast<__m512i>(mask)) != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_ps(bit_cast<__m256>(mask)) != 0;
#elif defined(__SSE2__)
  return _mm_movemask_ps(bit_cast<__m128>(mask)) != 0;
#elif defined(__aarch64__)
  return vmaxvq_u32(bit_cast<uint32x4_t>(mask)) != 0;
#else
  const auto halves = bit_cast<Vector<uint64_t, 2>>(mask);
  return (halves[0] | halves[1]) != 0;
#endif
}

/// From as many floats or doubles as a vector of doubles has. GCC would convert them in halves.
template <class V>
ROWFOLD_INLINE Vec<double> as_doubles(V v) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Lane<V>) == 4) return _mm512_cvtps_pd(v);
#elif defined(__AVX2__)
  if constexpr (sizeof(Lane<V>) == 4) return _mm256_cvtps_pd(v);
#endif
  return __builtin_convertvector(v, Vec<double>);
}

/// A bit for each lane of a comparison, the first lane's lowest.
template <class M>
ROWFOLD_INLINE uint32_t lane_bits(M mask) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Lane<M>) == 4) return _mm512_movepi32_mask(bit_cast<__m512i>(mask));
#elif defined(__AVX2__)
  if constexpr (sizeof(Lane<M>) == 4) return _mm256_movemask_ps(bit_cast<__m256>(mask));
#endif
  uint32_t bits = 0;
  for (int i = 0; i < kLanesOf<M>; ++i) bits |= static_cast<uint32_t>(mask[i] & 1) << i;
  return bits;
}

/// The lane numbers 0, 1, 2, ...
template <class T>
ROWFOLD_INLINE Mask<T> lane_ids() {
  return []<int... I>(std::integer_sequence<int, I...>) {
    return Mask<T>{I...};
  }(std::make_integer_sequence<int, kLanes<T>>{});
}

/// The lanes numbered I..., of those of `a` followed by those of `b`.
template <int... I, class V>
ROWFOLD_INLINE Vector<Lane<V>, sizeof...(I)> pick_lanes(V a, V b) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, I...);
#else  // GCC 11, whose own shuffle cannot change a vector's length.
  constexpr int kN = kLanesOf<V>;
  if constexpr (sizeof...(I) == kN) {
    return __builtin_shuffle(a, b, decltype(a < b){I...});
  } else {
    return Vector<Lane<V>, sizeof...(I)>{(I < kN ? a : b)[I % kN]...};
  }
#endif
}

/// The lanes of `a` followed by those of `b`.
template <class V>
ROWFOLD_INLINE Vector<Lane<V>, 2 * kLanesOf<V>> concatenate(V a, V b) {
#if !__has_builtin(__builtin_shufflevector) && defined(__AVX2__)  // GCC 11 would move each lane.
  if constexpr (std::is_same_v<V, Vector<float, 4>>) return _mm256_set_m128(b, a);
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vector<float, 8>>) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(a), b, 1);
  }
#endif
#endif
  return [&]<int... I>(std::integer_sequence<int, I...>) ROWFOLD_LAMBDA {
    return pick_lanes<I...>(a, b);
  }(std::make_integer_sequence<int, 2 * kLanesOf<V>>{});
}

/// Combines a vector's upper half with its lower half until N lanes remain.
template <int N, class V, class Op>
ROWFOLD_INLINE auto fold(V v, const Op& op) {
  constexpr int kHalf = kLanesOf<V> / 2;
  if constexpr (kLanesOf<V> <= N) {
    return v;
  } else {
    return [&]<int... I>(std::integer_sequence<int, I...>) ROWFOLD_LAMBDA {
      return fold<N>(op(pick_lanes<I...>(v, v), pick_lanes<(I + kHalf)...>(v, v)), op);
    }(std::make_integer_sequence<int, kHalf>{});
  }
}

inline constexpr auto kPlus = [](auto a, auto b) { return a + b; };

template <class V>
ROWFOLD_INLINE Lane<V> sum_lanes(V v) {
  const auto pair = fold<2>(v, kPlus);
  return pair[0] + pair[1];
}

template <class V>
ROWFOLD_INLINE Lane<V> max_lanes(V v) {
  const auto pair = fold<2>(v, [](auto a, auto b) { return max(a, b); });
  return max(pair[0], pair[1]);
}

template <class V>
struct Halves {
  V low;
  V high;
};

/// Within each group of four lanes, takes kRun lanes from `a` and `b` in turn: `low` from the
/// group's first two lanes and `high` from its last two.
template <int kRun, class V>
ROWFOLD_INLINE Halves<V> interleave(V a, V b) {
  constexpr auto kSource = [](int i) {
    return i / 4 * 4 + (kRun == 1 ? i % 4 / 2 : i % 2) + i / kRun % 2 * kLanesOf<V>;
  };
  return [&]<int... I>(std::integer_sequence<int, I...>) ROWFOLD_LAMBDA {
    return Halves<V>{pick_lanes<kSource(I)...>(a, b), pick_lanes<(kSource(I) + 2)...>(a, b)};
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

/// The lane sums of four vectors for little more than the cost of one. Each is added in the same
/// order, so a sum does not depend on which of the four it is.
template <class V>
ROWFOLD_INLINE Vector<Lane<V>, 4> sum_lanes(V a, V b, V c, V d) {
  constexpr int kN = kLanesOf<V>;
  if constexpr (kN == 2) {
    return Vector<Lane<V>, 4>{a[0] + a[1], b[0] + b[1], c[0] + c[1], d[0] + d[1]};
  } else {
    // A 4x4 transpose within each group of four lanes, adding as it goes.
    const auto ab = interleave<1>(a, b);
    const auto cd = interleave<1>(c, d);
    const auto all = interleave<2>(ab.low + ab.high, cd.low + cd.high);
    return fold<4>(all.low + all.high, kPlus);
  }
}

}  // namespace rowfold::ROWFOLD_TARGET
