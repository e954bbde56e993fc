// The vector instructions.
#include <algorithm>
#include <bit>
#include <cmath>

#include "kernel_operator.h"

namespace AscendC {
namespace {

using npu::core;
using npu::require;

constexpr int64_t kFloatBytes = sizeof(float);
/// An instruction repeats for each 256 bytes.
constexpr int32_t kRepeatFloats = 64;

void start_vector_call(int32_t count) {
  require(count >= 0, "a count is negative");
  core().pipes.issue(npu::kVector);
  ++npu::counts().vector_calls;
  npu::counts().vector_repeats += (count + kRepeatFloats - 1) / kRepeatFloats;
}

const float* input(const Floats& tensor, int64_t count) {
  return reinterpret_cast<const float*>(
      core().read(npu::kVector, tensor.place, count * kFloatBytes));
}

float* output(const Floats& tensor, int64_t count, int64_t alignment = npu::kBlockBytes) {
  return reinterpret_cast<float*>(
      core().write(npu::kVector, tensor.place, count * kFloatBytes, alignment));
}

template <class F>
void combine(const Floats& dst, const Floats& a, const Floats& b, int32_t count, F f) {
  start_vector_call(count);
  for (const npu::Place& source : {a.place, b.place}) {
    const int64_t distance = std::abs(source.offset - dst.place.offset);
    require(source.buffer != dst.place.buffer || distance == 0 || distance >= count * kFloatBytes,
            "a result partly overlaps an operand");
  }
  const float* left = input(a, count);
  const float* right = input(b, count);
  float* out = output(dst, count);
  for (int32_t i = 0; i < count; ++i) out[i] = f(left[i], right[i]);
}

template <class F>
void map(const Floats& dst, const Floats& src, int32_t count, F f) {
  combine(dst, src, src, count, [&](float x, float /*same*/) { return f(x); });
}

float widen(half x) {
  const int exponent = x.bits >> 10 & 31;
  const auto fraction = static_cast<float>(x.bits & 1023);
  float size = exponent == 0 ? fraction * 0x1p-24f : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return x.bits >> 15 ? -size : size;
}

half narrow(float x) {
  const float size = std::abs(x);
  int bits = std::isnan(x) ? 0x7e00 : 0x7c00;
  if (size < 65520) {
    const int exponent = std::ilogb(std::max(size, 0x1p-14f));
    bits = (exponent + 14) * 1024 + static_cast<int>(std::rint(std::ldexp(size, 10 - exponent)));
  }
  return {static_cast<uint16_t>(std::signbit(x) ? bits | 0x8000 : bits)};
}

template <class To, class From>
void convert(npu::Place dst, npu::Place src, int64_t count, To (*f)(From)) {
  start_vector_call(static_cast<int32_t>(count));
  require(dst.buffer != src.buffer, "Cast has its operand and its result in one buffer");
  const auto* from =
      reinterpret_cast<const From*>(core().read(npu::kVector, src, count * int64_t{sizeof(From)}));
  auto* to = reinterpret_cast<To*>(core().write(npu::kVector, dst, count * int64_t{sizeof(To)}));
  std::transform(from, from + count, to, f);
}

/// Adds neighbours, then neighbouring pairs, and so on.
float tree_sum(const float* values, int32_t count) {
  if (count == 1) return values[0];
  const auto left = static_cast<int32_t>(std::bit_floor(count - 1U));
  return tree_sum(values, left) + tree_sum(values + left, count - left);
}

}  // namespace

template <>
void Cast(const Floats& dst, const LocalTensor<half>& src, const RoundMode& mode, uint32_t count) {
  require(mode == RoundMode::CAST_NONE, "a Cast from half to float takes only CAST_NONE");
  convert(dst.place, src.place, count, widen);
}

/// Both modes round to the nearest, and ties to even.
template <>
void Cast(const LocalTensor<half>& dst, const Floats& src, const RoundMode& /*mode*/,
          uint32_t count) {
  convert(dst.place, src.place, count, narrow);
}

template <>
void Duplicate(const Floats& dst, const float& value, const int32_t& count) {
  start_vector_call(count);
  std::fill_n(output(dst, count), count, value);
}

template <>
void Sqrt(const Floats& dst, const Floats& src, const int32_t& count) {
  map(dst, src, count, [](float x) {
    require(!(x <= 0), "Sqrt is documented only for positive numbers");
    return std::sqrt(x);
  });
}

template <>
void Adds(const Floats& dst, const Floats& src, const float& scalar, const int32_t& count) {
  map(dst, src, count, [=](float x) { return x + scalar; });
}

template <>
void Muls(const Floats& dst, const Floats& src, const float& scalar, const int32_t& count) {
  map(dst, src, count, [=](float x) { return x * scalar; });
}

template <>
void Mins(const Floats& dst, const Floats& src, const float& scalar, const int32_t& count) {
  map(dst, src, count, [=](float x) { return std::min(x, scalar); });
}

template <>
void Maxs(const Floats& dst, const Floats& src, const float& scalar, const int32_t& count) {
  map(dst, src, count, [=](float x) { return std::max(x, scalar); });
}

template <>
void Axpy(const Floats& dst, const Floats& src, const float& scalar, const int32_t& count) {
  combine(dst, dst, src, count, [=](float y, float x) { return y + scalar * x; });
}

template <>
void Add(const Floats& dst, const Floats& a, const Floats& b, const int32_t& count) {
  combine(dst, a, b, count, std::plus<>());
}

template <>
void Mul(const Floats& dst, const Floats& a, const Floats& b, const int32_t& count) {
  combine(dst, a, b, count, std::multiplies<>());
}

template <>
void Div(const Floats& dst, const Floats& a, const Floats& b, const int32_t& count) {
  combine(dst, a, b, count, std::divides<>());
}

template <>
void ReduceSum(const Floats& dst, const Floats& src, const Floats& work, int32_t count) {
  start_vector_call(count);
  if (count == 0) return;
  // On a 910B the scalar unit writes the sum, between flags whose ids come from FetchEventID.
  require(!core().has_flag(0), "ReduceSum needs a flag that is already set");
  const float* values = input(src, count);
  float sum = 0;
  for (int32_t i = 0; i < count; i += kRepeatFloats) {
    sum += tree_sum(values + i, std::min(count - i, kRepeatFloats));
  }
  // Other chips keep a partial sum for each repeat there.
  const int64_t repeats = (count + kRepeatFloats - 1) / kRepeatFloats;
  const int64_t partials = npu::whole_blocks(repeats * kFloatBytes) / kFloatBytes;
  std::fill_n(output(work, partials), partials, NAN);
  *output(dst, 1, kFloatBytes) = sum;
}

}  // namespace AscendC
