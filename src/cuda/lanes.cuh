// How threads cover a row of features. A *team* of lanes shares one head, each lane taking runs of
// 16 bytes. A *group* of teams, a warp at most, shares one row. What a group cannot cover at once
// is cut into *parts*, which are the grid's second dimension.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "core/kernels.h"
#include "cuda/runtime.cuh"

namespace rowfold::cuda {

inline constexpr int kRunBytes = 16;
template <class T>
inline constexpr int kRun = kRunBytes / sizeof(T);

ROWFOLD_DEVICE float widen(Float16 x) {
  return __half2float(__ushort_as_half(static_cast<uint16_t>(x)));
}
ROWFOLD_DEVICE float widen(BFloat16 x) {
  return __uint_as_float(static_cast<unsigned>(x) << 16);
}
template <class T>
ROWFOLD_DEVICE T widen(T x) {
  return x;
}

template <class T, class A>
ROWFOLD_DEVICE T narrow(A x) {
  if constexpr (std::is_same_v<T, Float16>) {
    return static_cast<T>(__half_as_ushort(__float2half_rn(x)));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return static_cast<T>(__bfloat16_as_ushort(__float2bfloat16_rn(x)));
  } else {
    return x;
  }
}

/// The N columns of a row that one lane holds. Half types are widened only when they are read, so
/// that a load need not be waited for until then.
template <class T, int N>
struct Fragment {
  T at[N] = {};

  ROWFOLD_DEVICE auto operator[](int i) const { return widen(at[i]); }

  template <class Other>
  ROWFOLD_DEVICE void add(T factor, const Other& other) {
    unrolled<N>([&](int i) { at[i] = multiply_add(factor, other[i], at[i]); });
  }
  ROWFOLD_DEVICE void add(const Fragment& other) {
    unrolled<N>([&](int i) { at[i] += other.at[i]; });
  }
  ROWFOLD_DEVICE Fragment times(T factor) const {
    Fragment product;
    unrolled<N>([&](int i) { product.at[i] = at[i] * factor; });
    return product;
  }
  template <class Other, class A>
  ROWFOLD_DEVICE A dot(const Other& other, A sum) const {
    unrolled<N>([&](int i) { sum = multiply_add((*this)[i], other[i], sum); });
    return sum;
  }
};

struct Layout : LaneMap {
  /// For heads of `size` columns, of which a lane holds `lane_columns`. Fewer `lanes` make more
  /// parts.
  Layout(int64_t heads, int64_t size, int lane_columns, int lanes = kWarp) : LaneMap{heads} {
    constexpr int64_t kMostColumns = 1 << 30;
    if (size > kMostColumns) {
      throw std::invalid_argument("on a GPU, a head must have at most 2^30 columns, got " +
                                  std::to_string(size));
    }
    while (team < lanes && int64_t{team} * lane_columns < size) team *= 2;
    group = team;
    while (group < lanes && group / team < heads) group *= 2;
    slices = static_cast<int>(std::max<int64_t>(1, ceil_div(size, int64_t{team} * lane_columns)));
  }

  /// For operations whose teams go through a head's slices themselves.
  Layout with_whole_heads() const {
    Layout layout = *this;
    layout.slices = 1;
    return layout;
  }

  int64_t parts() const { return ceil_div(heads, group / team) * slices * layers; }
};

/// Whether every head of these matrices is made of whole, aligned runs.
template <class T>
bool are_packed(int64_t head_size, std::initializer_list<Rows> matrices) {
  return std::all_of(matrices.begin(), matrices.end(), [&](Rows rows) {
    return rows.data == nullptr || ((head_size | rows.stride) % kRun<T> == 0 &&
                                    reinterpret_cast<uintptr_t>(rows.data) % kRunBytes == 0);
  });
}

inline constexpr int kLineBytes = 128;

/// The lanes of a group that gathers from a matrix of this shape. Parts run one after another, so
/// taking a large one a cache line at a time keeps more of its rows in the L2 cache.
template <class T>
int lanes_for_gathering(int64_t rows, int64_t columns) {
  const int64_t row_bytes = columns * int64_t{sizeof(T)};
  constexpr int64_t kLeastBytes = 8 << 20;
  const bool splits = row_bytes % kLineBytes == 0 && rows * row_bytes > kLeastBytes;
  return splits ? kLineBytes / kRunBytes : kWarp;
}

template <class T>
ROWFOLD_DEVICE T* row_in(Rows rows, int64_t row) {
  return static_cast<T*>(rows.data) + row * rows.stride;
}

/// One place in every row of a matrix. Made once, it leaves one multiply-add for each edge.
template <class T>
class Gather {
 public:
  ROWFOLD_DEVICE Gather(Rows rows, int64_t column)
      : first_(reinterpret_cast<uintptr_t>(rows.data) + column * sizeof(T)),
        step_(rows.stride * sizeof(T)) {}

  ROWFOLD_DEVICE const T* operator()(NodeId row) const {
    const auto* place = reinterpret_cast<const T*>(first_ + static_cast<uint32_t>(row) * step_);
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(place));
#endif
    return place;
  }

 private:
  uintptr_t first_;
  uintptr_t step_;
};

/// A lane's access to one head of `size` columns: N of them in each slice, in runs of kRun<T>.
/// Columns past the end read as 0. kPacked promises are_packed(); it does not change who has which
/// column, so alignment never changes a result.
template <class T, int N, bool kPacked>
class Columns {
 public:
  ROWFOLD_DEVICE Columns(const Lane& lane, int64_t size)
      : lane_(lane), size_(static_cast<int>(size)) {}

  ROWFOLD_DEVICE int slices() const { return (size_ + lane_.team * N - 1) / (lane_.team * N); }

  /// The start of this lane's head in a row.
  template <class U = T>
  ROWFOLD_DEVICE U* head_of(Rows rows, int64_t row) const {
    return row_in<U>(rows, row) + lane_.head * size_;
  }

  template <class U>
  ROWFOLD_DEVICE Fragment<U, N> read(const U* head, int slice) const {
    return read_from(head + first_column(slice), slice);
  }

  /// Where this lane's columns of its own head and slice begin.
  template <class U = T>
  ROWFOLD_DEVICE Gather<U> gather(Rows rows) const {
    return {rows, lane_.head * size_ + first_column(lane_.slice)};
  }

  template <class U>
  ROWFOLD_DEVICE Fragment<U, N> read(const Gather<U>& rows, NodeId row) const {
    return read_from(rows(row), lane_.slice);
  }

  /// Of this lane's own head and slice.
  template <class U = T>
  ROWFOLD_DEVICE Fragment<U, N> read(Rows rows, int64_t row) const {
    return read(head_of<U>(rows, row), lane_.slice);
  }

  /// Does nothing where `rows` is left out.
  template <class U = T, class A>
  ROWFOLD_DEVICE void write(Rows rows, int64_t row, const Fragment<A, N>& fragment) const {
    if (rows.data != nullptr) write(head_of<U>(rows, row), fragment);
  }

  template <class U, class A>
  ROWFOLD_DEVICE void write(U* head, const Fragment<A, N>& fragment) const {
    write(head, lane_.slice, fragment);
  }

  template <class U, class A>
  ROWFOLD_DEVICE void write(U* head, int slice, const Fragment<A, N>& fragment) const {
    if (!lane_.is_real) return;
    unrolled<N / kLength>([&](int r) {
      const int first = first_column(slice, r);
      U run[kLength];
      unrolled<kLength>([&](int i) { run[i] = narrow<U>(fragment.at[r * kLength + i]); });
      if (is_whole(head + first, first)) {
        Words<U> words;
        memcpy(&words, run, sizeof words);
        *reinterpret_cast<Words<U>*>(head + first) = words;
      } else if constexpr (!kPacked) {
        unrolled<kLength>([&](int i) {
          if (first + i < size_) head[first + i] = run[i];
        });
      }
    });
  }

  ROWFOLD_DEVICE int first_column(int slice, int run = 0) const {
    return ((slice * (N / kLength) + run) * lane_.team + lane_.index) * kLength;
  }

 private:
  static constexpr int kLength = kRun<T>;

  // A run of U, which may be wider or narrower than T.
  template <class U>
  struct alignas(kLength * sizeof(U) < kRunBytes ? kLength * sizeof(U) : kRunBytes) Words {
    uint32_t at[kLength * sizeof(U) / 4];
  };

  template <class U>
  ROWFOLD_DEVICE Fragment<U, N> read_from(const U* place, int slice) const {
    Fragment<U, N> fragment;
    unrolled<N / kLength>([&](int r) {
      const int first = first_column(slice, r);
      const U* from = place + r * lane_.team * kLength;
      U* run = fragment.at + r * kLength;
      if (is_whole(from, first)) {
        const Words<U> words = *reinterpret_cast<const Words<U>*>(from);
        memcpy(run, &words, sizeof words);
      } else if constexpr (!kPacked) {
        unrolled<kLength>([&](int i) { run[i] = first + i < size_ ? from[i] : U{}; });
      }
    });
    return fragment;
  }

  template <class U>
  ROWFOLD_DEVICE bool is_whole(const U* run, int first) const {
    if constexpr (kPacked) {
      return first < size_;
    } else {
      return first + kLength <= size_ && reinterpret_cast<uintptr_t>(run) % alignof(Words<U>) == 0;
    }
  }

  const Lane& lane_;
  int size_;
};

}  // namespace rowfold::cuda
