// Non-owning views of the caller's arrays.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string_view>

#include "rowfold/device.h"

namespace rowfold {

/// Thrown for an argument of the wrong dtype. Other bad input throws std::invalid_argument, or
/// std::out_of_range for an index. Every operation throws before it writes anything.
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

enum class DType : uint8_t {
  kNone,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kInt32,
  kInt64,
  kInt8
};

/// The bits of the two half types. Kernels widen them to float before any arithmetic.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

int64_t size_of(DType dtype);
std::string_view name_of(DType dtype);

/// The dtype in which sums of `dtype` are kept, and in which per-edge scalars are passed.
constexpr DType accumulator_of(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

/// A strided array; a default-constructed view stands for an argument that is left out.
///
/// Features need *dense rows*: any stride between rows, and no gaps inside one.
/// Per-edge arrays and saved state need to be contiguous.
struct ArrayView {
  static constexpr int kMaxDims = 8;

  void* data = nullptr;
  DType dtype = DType::kNone;
  Device device;
  int ndim = 0;
  std::array<int64_t, kMaxDims> shape{};
  std::array<int64_t, kMaxDims> strides{};  ///< In elements.

  /// A row-major array on the CPU.
  static ArrayView contiguous(const void* data, DType dtype, std::initializer_list<int64_t> shape);

  explicit operator bool() const { return dtype != DType::kNone; }

  /// The number of elements in dimensions `first` and later.
  int64_t size(int first = 0) const;
  /// Whether dimensions `first` and later are row-major without gaps.
  bool is_dense(int first = 0) const;
};

/// Whether two arrays may share an element. Column ranges of one matrix are told apart exactly.
bool may_overlap(const ArrayView& a, const ArrayView& b);

}  // namespace rowfold
