// The exponential.
#pragma once

#include "cpu/simd/access.h"

namespace rowfold::ROWFOLD_TARGET {

/// exp(x) for x <= 80, to about one unit in the last place. It keeps NaN, and gives 0 well before
/// the subnormals, whose arithmetic is slow.
template <class V>
ROWFOLD_INLINE V exp_in_range(V x) {
  using A = Lane<V>;
  constexpr bool kFloat = sizeof(A) == 4;
  constexpr int kFractionBits = kFloat ? 23 : 52;
  constexpr int kDegree = kFloat ? 7 : 13;
  // Adding this rounds to an integer, and leaves that integer's biased exponent in the last bits.
  constexpr A kRounder = kFloat ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
  // ln 2 in two parts, the first so short that its product with an exponent is exact.
  constexpr A kLn2High = kFloat ? 0x1.62ep-1 : 0x1.62e42feep-1;
  constexpr A kLn2Low = kFloat ? 0x1.0bfbe8e7bcd5ep-15 : 0x1.a39ef35793c76p-33;

  const V rounded = fma(x, splat<A>(1.4426950408889634), splat(kRounder));
  const V n = rounded - kRounder;
  const V r = fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), x));
  V series{};
  unrolled<kDegree + 1>([&](auto i) {
    constexpr A kCoefficient = [](int power) {
      double factorial = 1;
      for (int k = 2; k <= power; ++k) factorial *= k;
      return 1 / factorial;
    }(kDegree - decltype(i)::value);
    series = i == 0 ? splat(kCoefficient) : fma(series, r, splat(kCoefficient));
  });
  using Bits = Vector<std::conditional_t<kFloat, uint32_t, uint64_t>, kLanes<A>>;
  const V power = bit_cast<V>(bit_cast<Bits>(rounded) << kFractionBits);
  return x < (kFloat ? -80 : -700) ? V{} : series * power;
}

}  // namespace rowfold::ROWFOLD_TARGET
