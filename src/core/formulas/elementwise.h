// The elementwise functions that a message program can call: a name, a number of arguments, and a
// formula in a, b and c. Each back end supplies `zero`, `one` and the functions of one number, for
// its own type of scalar or vector. A comparison gives 1 or 0.
#pragma once

#include <cstdint>

#include "core/formulas/formula.h"

// clang-format off
#define ROWFOLD_FUNCTIONS(X)                                        \
  X(copy,           1, a)                                           \
  X(add,            2, a + b)                                       \
  X(sub,            2, a - b)                                       \
  X(mul,            2, a * b)                                       \
  X(div,            2, a / b)                                       \
  X(muladd,         3, a * b + c)                                   \
  X(neg,            1, -a)                                          \
  X(abs,            1, a < zero ? -a : a)                           \
  X(maximum,        2, a != a ? a : (a > b ? a : b))                \
  X(minimum,        2, a != a ? a : (a < b ? a : b))                \
  X(lt,             2, a < b ? one : zero)                          \
  X(le,             2, a <= b ? one : zero)                         \
  X(eq,             2, a == b ? one : zero)                         \
  X(where,          3, a != zero ? b : c)                           \
  X(gate,           2, a <= zero ? zero : b)                        \
  X(leak,           3, a > zero ? b : b * c)                        \
  X(floor,          1, floor(a))                                    \
  X(sqrt,           1, root(a))                                     \
  X(pow,            2, pow(a, b))                                   \
  X(exp,            1, exp(a))                                      \
  X(expm1,          1, expm1(a))                                    \
  X(log,            1, log(a))                                      \
  X(log1p,          1, log1p(a))                                    \
  X(sin,            1, sin(a))                                      \
  X(cos,            1, cos(a))                                      \
  X(atan2,          2, atan2(a, b))                                 \
  X(erf,            1, erf(a))                                      \
  X(tanh,           1, tanh(a))                                     \
  X(sigmoid,        1, one / (one + exp(-a)))                       \
  X(sigmoid_slope,  2, b * (one - a) * a)                           \
  X(silu,           1, a / (one + exp(-a)))                         \
  X(silu_slope,     2, b * message::silu_slope(a, one / (one + exp(-a))))    \
  X(softplus,       2, a > b ? a : (a < zero ? zero : a) + log1p_of_fraction(exp(a < zero ? a : -a))) \
  X(softplus_slope, 3, a > b ? c : c / (one + exp(-a)))
// clang-format on

namespace rowfold::message {

/// At x, whose sigmoid is s.
template <class V>
ROWFOLD_FORMULA V silu_slope(V x, V s) {
  return s * (1 + x * (1 - s));
}

enum class Function : uint8_t {
#define ROWFOLD_ENUMERATOR(name, arity, formula) name,
  ROWFOLD_FUNCTIONS(ROWFOLD_ENUMERATOR)
#undef ROWFOLD_ENUMERATOR
};

}  // namespace rowfold::message
