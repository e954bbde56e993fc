// Arrays whose rows are cut into heads. Their dtype is known only at run time, so that the passes
// and scorers are compiled for the two accumulators and not for every dtype.
#pragma once

#include "core/host/strategy.h"
#include "cpu/pass.h"

namespace rowfold::ROWFOLD_TARGET {

template <class A>
inline constexpr DType kDTypeOf = sizeof(A) == 8 ? DType::kFloat64 : DType::kFloat32;

/// As visit_float, for a dtype whose accumulator is A.
template <class A, class F>
ROWFOLD_INLINE void visit_stored(DType dtype, const F& f) {
  if constexpr (std::is_same_v<A, float>) {
    if (dtype == DType::kBFloat16) return f(BFloat16{});
    if (dtype == DType::kFloat16) return f(Float16{});
  }
  f(A{});
}

/// Calls f with the constant 0, and then with `size` as one if it is a usual size for T. That
/// spares a loop most of its address arithmetic, and 10 to 15% of its time.
template <class T, class F>
ROWFOLD_INLINE void visit_head_size([[maybe_unused]] int64_t size, const F& f) {
  f(std::integral_constant<int, 0>{});
  if constexpr (std::is_same_v<T, float> && kLanes<T> >= 8) {
    unrolled<5>([&](auto i) {
      if (size == 8 << i) f(std::integral_constant<int, (8 << i)>{});
    });
  }
}

struct Table {
  [[gnu::noinline]] Table(DType dtype, Rows rows, Heads heads)
      : dtype(dtype),
        data(static_cast<const char*>(rows.data)),
        row_bytes(rows.stride * size_of(dtype)),
        used_bytes(heads.count * heads.size * size_of(dtype)),
        head_size(heads.size),
        head_step(heads.size) {}

  const void* operator[](int64_t row) const { return data + row * row_bytes; }

  /// Rows follow one another, but the processor's prefetcher loses track of that among the gathers.
  template <class A>
  ROWFOLD_INLINE void prefetch_own(const Block<A>& block) const {
    constexpr int64_t kRowsAhead = 3;
    if (!block.is_first) return;
    prefetch_row(data + (block.row + kRowsAhead) * row_bytes, used_bytes);
  }

  DType dtype;
  const char* data;
  int64_t row_bytes;
  int64_t used_bytes;
  int64_t head_size;
  int64_t head_step;  ///< 0 if all heads share the same columns.
};

/// A row of sums, with each head multiplied by factors[head * step].
template <class A>
struct Scaled {
  const A* sums;
  const A* factors;
  int64_t step = 0;

  ROWFOLD_INLINE auto of_head(int64_t head) const {
    return [sums = sums, factor = factors[head * step]](Whole at, auto /*span*/) {
      return load(sums, at) * factor;
    };
  }
};

/// A result with a row for each of a plan's, which is written if it is wanted. It comes from
/// value.of_head(head)(at, span), with `span` within the head and `at` its place in a row of sums,
/// whose heads are padded to whole vectors.
template <class A, class Value = Scaled<A>>
class Output {
 public:
  [[gnu::noinline]] Output(DType dtype, Rows rows, Heads heads, const PlanView& plan)
      : rows_(rows), heads_(heads) {
    visit_stored<A>(dtype, [&]<class T>(T) {
      streams_ = choose_strategy(plan, heads.count * heads.size * sizeof(T), true).stream &&
                 is_line_aligned(Matrix<T>(rows)) && heads.size % kLanes<A> == 0;
      visit_head_size<T>(heads.size, [&](auto size) { write_ = write_as<T, size>; });
    });
  }

  explicit operator bool() const { return rows_.data != nullptr; }

  void write(int64_t row, const Value& value) const {
    if (*this) write_(*this, row, value);
  }

 private:
  template <class T, int kSize>
  [[gnu::flatten]] static void write_as(const Output& output, int64_t row, const Value& given) {
    const Value value = given;
    const int64_t size = kSize > 0 ? kSize : output.heads_.size;
    const bool streams = output.streams_;
    T* out = Matrix<T>(output.rows_)[row];
    for (int64_t head = 0, heads = output.heads_.count; head < heads; ++head, out += size) {
      const auto part = value.of_head(head);
      for_each_span<A>(size, [&]<class Span>(Span span) {
        const Vec<A> v = part(Whole{head * padded<A>(size) + span.offset}, span);
        if constexpr (std::is_same_v<Span, Whole>) {
          if (streams) return stream(out, span, v);
        }
        store(out, span, v);
      });
    }
  }

  Rows rows_;
  Heads heads_;
  bool streams_;
  void (*write_)(const Output&, int64_t, const Value&);
};

}  // namespace rowfold::ROWFOLD_TARGET
