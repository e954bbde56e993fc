// The C library's functions on vectors. Those that layers spend time in have vector forms for
// float, good to a few units in the last place. The rest go to the library, lane by lane.
#pragma once

#include "cpu/simd/math.h"

namespace rowfold::ROWFOLD_TARGET {

using Floats = Vec<float>;

#define ROWFOLD_BY_LANE(name, ...)                                                                 \
  template <class V>                                                                               \
  [[gnu::noinline]] V name(V a, [[maybe_unused]] V b = V()) {                                      \
    for (int i = 0; i < kLanesOf<V>; ++i) {                                                        \
      a[i] =                                                                                       \
          sizeof(Lane<V>) == 4 ? __builtin_##name##f(__VA_ARGS__) : __builtin_##name(__VA_ARGS__); \
    }                                                                                              \
    return a;                                                                                      \
  }
// NOLINTBEGIN(performance-type-promotion-in-math-fn)
ROWFOLD_BY_LANE(floor, a[i])
ROWFOLD_BY_LANE(pow, a[i], b[i])
ROWFOLD_BY_LANE(expm1, a[i])
ROWFOLD_BY_LANE(log, a[i])
ROWFOLD_BY_LANE(log1p, a[i])
ROWFOLD_BY_LANE(sin, a[i])
ROWFOLD_BY_LANE(cos, a[i])
ROWFOLD_BY_LANE(atan2, a[i], b[i])
ROWFOLD_BY_LANE(erf, a[i])
ROWFOLD_BY_LANE(tanh, a[i])
// NOLINTEND(performance-type-promotion-in-math-fn)
#undef ROWFOLD_BY_LANE

/// The coefficients begin with the constant term.
template <class... Rest>
ROWFOLD_INLINE Floats polynomial([[maybe_unused]] Floats x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(static_cast<float>(first));
  } else {
    return fma(polynomial(x, rest...), x, splat(static_cast<float>(first)));
  }
}

/// Squaring gives the overflow and the subnormals that the exponent's bits alone would not.
template <class V>
ROWFOLD_INLINE V exp(V x) {
  using A = Lane<V>;
  const V half = exp_in_range(min(splat<A>(sizeof(A) == 4 ? 100 : 800), x) * A{0.5});
  return half * half;
}

ROWFOLD_INLINE Floats expm1(Floats x) {
  const Floats series =
      x * polynomial(x, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320);
  return x * x < 0.25F ? series : exp(x) - 1;
}

/// A lane's result may not depend on its neighbours, which change with a tile's bounds.
ROWFOLD_INLINE Floats log(Floats x) {
  const auto is_normal = (x >= 0x1p-126F) & (x < kInfinity<float>);
  // x is m * 2^e, with m within a factor of sqrt(2) of 1.
  const Mask<float> e = (bit_cast<Mask<float>>(is_normal ? x : splat(1.F)) - 0x3f3504f3) >> 23;
  const auto m = bit_cast<Floats>(bit_cast<Mask<float>>(x) - e * (1 << 23));
  const Floats s = (m - 1) / (m + 1);
  const Floats of_m = s * polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9);
  const Floats result = fma(__builtin_convertvector(e, Floats), splat(0.693147180559945F), of_m);
  if (!any(~is_normal & (x != 0))) return is_normal ? result : splat(-kInfinity<float>);
  return is_normal ? result : log<Floats>(x);
}

/// The quotient makes up for the rounding of 1 + x.
ROWFOLD_INLINE Floats log1p(Floats x) {
  const Floats u = x + 1;
  return ((u == 1) | (u == kInfinity<float>)) ? x : log(u) * (x / (u - 1));
}

/// For x from 0 to 1, where it takes less work.
template <class V>
ROWFOLD_INLINE V log1p_of_fraction(V x) {
  if constexpr (std::is_same_v<V, Floats>) {
    const Floats s = x / (x + 2);
    return s * polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13);
  } else {
    return log1p(x);
  }
}

ROWFOLD_INLINE Floats tanh(Floats x) {
  const Floats t = expm1(x < 0 ? x + x : -x - x);
  return (x < 0 ? t : -t) / (t + 2);
}

/// Taylor's series near 0, and formula 7.1.26 of Abramowitz and Stegun beyond.
ROWFOLD_INLINE Floats erf(Floats x) {
  const Floats square = x * x;
  const Floats series = polynomial(square, 1, -1. / 3, 1. / 10, -1. / 42, 1. / 216, -1. / 1320,
                                   1. / 9360, -1. / 75600, 1. / 685440, -1. / 6894720);
  const Floats t = 1 / fma(x < 0 ? -x : x, splat(0.3275911F), splat(1.F));
  const Floats tail =
      exp_in_range(-square) * t *
      polynomial(t, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429);
  return square < 1 ? x * 1.1283791670955126F * series : (x < 0 ? tail - 1 : 1 - tail);
}

ROWFOLD_INLINE Floats pow(Floats x, Floats y) {
  const auto is_plain = (x > 0) & (x < kInfinity<float>)&(y * y < kInfinity<float>);
  const Floats result = exp(y * log(is_plain ? x : splat(1.F)));
  // Masked lanes hold 0 for both.
  if (!any(~is_plain & (y != 0))) return is_plain ? result : splat(1.F);
  return is_plain ? result : pow<Floats>(x, y);
}

}  // namespace rowfold::ROWFOLD_TARGET
