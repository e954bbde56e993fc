// Loads and stores. Half types are widened on the way in and rounded on the way out, and nothing
// outside the requested elements is touched.
#pragma once

#include <cstring>

#include "cpu/simd/bytes.h"
#include "cpu/simd/half.h"
#include "cpu/simd/vec.h"

namespace rowfold::ROWFOLD_TARGET {

/// A whole vector of a row, and the first `count` lanes of one. A load zeroes the other lanes.
struct Whole {
  int64_t offset = 0;
};
struct Part {
  int64_t offset;
  int count;
};

/// Whether loading a Part of T is one instruction, and not one for each lane.
template <class T>
inline constexpr bool kMasksLoads = kVectorBytes == 64 || (kVectorBytes == 32 && sizeof(T) >= 4);

/// Calls f with each Whole of the columns `offset` to `end` of T, then with the Part that remains.
template <class T, class F>
ROWFOLD_INLINE void for_each_span(int64_t offset, int64_t end, const F& f) {
  for (; offset + kLanes<T> <= end; offset += kLanes<T>) f(Whole{offset});
  if (offset < end) f(Part{offset, static_cast<int>(end - offset)});
}

template <class T, class F>
ROWFOLD_INLINE void for_each_span(int64_t size, const F& f) {
  for_each_span<T>(0, size, f);
}

/// The same in groups, for loops that want independent sums to hide latency: calls f(n, span_of)
/// with a compile-time count n, and a function that gives the group's n spans.
template <class T, class F>
ROWFOLD_INLINE void for_each_span_group(int64_t size, const F& f) {
  int64_t offset = 0;
  for (; offset + 2 * kLanes<T> <= size; offset += 2 * kLanes<T>) {
    f(std::integral_constant<int, 2>{}, [=](int v) { return Whole{offset + v * kLanes<T>}; });
  }
  if (offset + kLanes<T> <= size) {
    f(std::integral_constant<int, 1>{}, [=](int) { return Whole{offset}; });
    offset += kLanes<T>;
  }
  if (offset < size) {
    const Part rest{offset, static_cast<int>(size - offset)};
    f(std::integral_constant<int, 1>{}, [=](int) { return rest; });
  }
}

template <class V>
ROWFOLD_INLINE V load_bits(const void* row, Whole span) {
  V v;
  std::memcpy(&v, static_cast<const Lane<V>*>(row) + span.offset, sizeof v);
  return v;
}

template <class V>
ROWFOLD_INLINE void store_bits(void* row, Whole span, V v) {
  std::memcpy(static_cast<Lane<V>*>(row) + span.offset, &v, sizeof v);
}

template <class V>
ROWFOLD_INLINE V load_bits(const void* row, Part span) {
  const auto* first = static_cast<const Lane<V>*>(row) + span.offset;
#if defined(__AVX512F__)
  const uint32_t words = (1U << (span.count * sizeof(Lane<V>) / 2)) - 1;
  if constexpr (sizeof(V) == 64) {
    return bit_cast<V>(_mm512_maskz_loadu_epi16(words, first));
  } else {
    return bit_cast<V>(_mm256_maskz_loadu_epi16(words, first));
  }
#else
#if defined(__AVX2__)
  if constexpr (sizeof(V) == 32) {
    const auto mask = lane_ids<float>() < static_cast<int>(span.count * sizeof(Lane<V>) / 4);
    return bit_cast<V>(
        _mm256_maskload_epi32(reinterpret_cast<const int*>(first), bit_cast<__m256i>(mask)));
  }
#endif
  V v{};
  unrolled<kLanesOf<V> - 1>([&](auto i) {
    if (i < span.count) v[i()] = first[i];
  });
  return v;
#endif
}

template <class V>
ROWFOLD_INLINE void store_bits(void* row, Part span, V v) {
  auto* first = static_cast<Lane<V>*>(row) + span.offset;
#if defined(__AVX512F__)
  const uint32_t words = (1U << (span.count * sizeof(Lane<V>) / 2)) - 1;
  if constexpr (sizeof(V) == 64) {
    _mm512_mask_storeu_epi16(first, words, bit_cast<__m512i>(v));
  } else {
    _mm256_mask_storeu_epi16(first, words, bit_cast<__m256i>(v));
  }
#else
  // AVX2's masked store is slower than this on AMD.
  unrolled<kLanesOf<V> - 1>([&](auto i) {
    if (i < span.count) first[i] = v[i()];
  });
#endif
}

/// Int8, whose vectors are narrower than any that load_bits and store_bits can mask.
ROWFOLD_INLINE ByteBits load_bytes(const int8_t* row, Whole span) {
  return load_bits<ByteBits>(row, span);
}

ROWFOLD_INLINE ByteBits load_bytes(const int8_t* row, Part span) {
#if defined(__AVX512F__)
  return bit_cast<ByteBits>(_mm_maskz_loadu_epi8((1U << span.count) - 1, row + span.offset));
#else
  ByteBits bytes{};
  unrolled<kLanes<float> - 1>([&](auto i) {
    if (i < span.count) bytes[i()] = row[span.offset + i];
  });
  return bytes;
#endif
}

/// Whole numbers that int8 holds, from a vector of either float type.
template <class V>
ROWFOLD_INLINE void store_levels(int8_t* row, Whole span, V levels) {
  store_bits(row, span, to_bytes(levels));
}

template <class V>
ROWFOLD_INLINE void store_levels(int8_t* row, Part span, V levels) {
  const auto bytes = to_bytes(levels);
  for (int i = 0; i < span.count; ++i) row[span.offset + i] = bytes[i];
}

template <class T, class Span = Whole>
ROWFOLD_INLINE Vec<T> load(const T* row, Span span = {}) {
  if constexpr (sizeof(T) == 1) {
    return widen(load_bytes(row, span));
  } else if constexpr (sizeof(T) == 2) {
    return widen(load_bits<HalfBits>(row, span), T{});
  } else {
    return load_bits<Vec<T>>(row, span);
  }
}

template <class T, class Span>
ROWFOLD_INLINE void store(T* row, Span span, Vec<T> v) {
  if constexpr (sizeof(T) == 1) {
    store_levels(row, span, v);
  } else if constexpr (sizeof(T) == 2) {
    store_bits(row, span, narrow(v, T{}));
  } else {
    store_bits(row, span, v);
  }
}

template <class T>
ROWFOLD_INLINE Acc<T> load_one(const T* element) {
  if constexpr (sizeof(T) == 2) {
    return widen(HalfBits{static_cast<uint16_t>(*element)}, T{})[0];
  } else {
    return *element;
  }
}

/// 32-bit integers in memory, as lanes that line up with a Vec<T>.
template <class T, class Span>
ROWFOLD_INLINE Mask<T> load_ids(const uint32_t* row, Span span) {
  return __builtin_convertvector(load_bits<Vector<int32_t, kLanes<T>>>(row, span), Mask<T>);
}

template <class T, class Span>
ROWFOLD_INLINE void store_ids(uint32_t* row, Span span, Mask<T> ids) {
  store_bits(row, span, __builtin_convertvector(ids, Vector<int32_t, kLanes<T>>));
}

/// A store that bypasses the cache, which spares reading the line first. The address must be
/// aligned to the vector, and others may read it only after stream_fence() or parallel_for returns.
template <class V>
ROWFOLD_INLINE void stream_bits(void* row, Whole span, V v) {
  [[maybe_unused]] auto* first = static_cast<Lane<V>*>(row) + span.offset;
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64) {
    return _mm512_stream_si512(reinterpret_cast<__m512i*>(first), bit_cast<__m512i>(v));
  }
#endif
#if defined(__AVX2__)
  if constexpr (sizeof(V) == 32) {
    return _mm256_stream_si256(reinterpret_cast<__m256i*>(first), bit_cast<__m256i>(v));
  }
#endif
#if defined(__SSE2__)
  if constexpr (sizeof(V) == 16) {
    return _mm_stream_si128(reinterpret_cast<__m128i*>(first), bit_cast<__m128i>(v));
  }
#endif
  store_bits(row, span, v);
}

template <class T>
ROWFOLD_INLINE void stream(T* row, Whole span, Vec<T> v) {
  if constexpr (sizeof(T) == 2) {
    stream_bits(row, span, narrow(v, T{}));
  } else {
    stream_bits(row, span, v);
  }
}

template <class T>
ROWFOLD_INLINE void stream_ids(uint32_t* row, Whole span, Mask<T> ids) {
  stream_bits(row, span, __builtin_convertvector(ids, Vector<int32_t, kLanes<T>>));
}

ROWFOLD_INLINE void stream_fence() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

ROWFOLD_INLINE void prefetch(const void* address) {
  __builtin_prefetch(address);
  // GCC takes a function that only prefetches for one with no effect, and deletes its calls.
  asm volatile("");
}

/// Takes the line from whichever core has it, which a store would otherwise wait for.
ROWFOLD_INLINE void prefetch_to_write(const void* address) {
#if defined(__AVX2__)
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
  asm volatile("");
#endif
}

/// Only as far as the L2 cache, which can have many more misses pending. For requests that come in
/// bursts, or long before their use: attention's backward pass runs some 1.5 times faster for it.
ROWFOLD_INLINE void prefetch_to_l2(const void* address) {
  __builtin_prefetch(address, 0, 2);
  asm volatile("");
}

}  // namespace rowfold::ROWFOLD_TARGET
