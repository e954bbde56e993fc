// The loops over the rows that a strip gathers, where attention's time goes. They take the rows a
// *piece* at a time, which is the same few vectors of each head, and keep whatever does not change
// from edge to edge in registers. Each is compiled once for every dtype and width of strip, and is
// reached through a pointer, so loops, scorers and passes do not multiply.
#pragma once

#include "core/host/prefetch_level.h"
#include "cpu/attention/strip.h"
#include "cpu/attention/table.h"

namespace rowfold::ROWFOLD_TARGET {

/// Which of the columns that a loop reads it also prefetches from later rows. Where two loops read
/// the same rows, each takes half, so that memory is never idle.
enum class Fetch : uint8_t { kFirstHalf, kSecondHalf, kAll };

/// N vectors of each of kHeads heads. If Span is a Part, so is each head's last vector.
template <int kHeads, int N, class Span>
struct Piece {
  static constexpr int kPerHead = N;
  static constexpr int kVectors = kHeads * N;

  /// Vector i of a row whose heads are `step` apart.
  template <class T>
  ROWFOLD_INLINE Vec<T> read(const T* row, int64_t step, int i) const {
    row += i / N * step + i % N * kLanes<T>;
    if constexpr (N > 1 && std::is_same_v<Span, Part>) {
      if (i % N < N - 1) return load(row, Whole{first.offset});
    }
    return load(row, first);
  }

  Span first;  ///< Its offset is the first vector's, and its count the last one's.
};

/// A piece of one row, in registers.
template <class A, class P>
struct Held {
  template <class T>
  ROWFOLD_INLINE Held(const P& piece, const T* row, int64_t step) {
    ROWFOLD_UNROLLED
    for (int i = 0; i < P::kVectors; ++i) vectors[i] = piece.read(row, step, i);
  }

  Vec<A> vectors[P::kVectors];
};

/// What a loop is given: a strip's columns of some rows of a table. kSize is the size of a head, or
/// 0 if that is not a constant.
template <class T, int kHeadsOfStrip, int kSize, Fetch kFetch>
class StripRows {
 public:
  using A = Acc<T>;
  static constexpr int kHeads = kHeadsOfStrip;

  ROWFOLD_INLINE StripRows(const Table& table, const uint32_t* ids, int count, int64_t first_head)
      : count(count),
        first_head(first_head),
        size_(table.head_size),
        step_(table.head_step),
        first_(table.data + first_head * step() * sizeof(T)),
        row_bytes_(table.row_bytes),
        ids_(ids) {}

  ROWFOLD_INLINE int64_t size() const { return kSize > 0 ? kSize : size_; }
  ROWFOLD_INLINE int64_t step() const { return kSize > 0 ? kSize : step_; }

  /// The strip's columns of a row like the table's.
  ROWFOLD_INLINE const T* columns_of(const void* row) const {
    return static_cast<const T*>(row) + first_head * step();
  }

  /// Where a piece's vector i is in a row of sums, whose heads are padded to whole vectors.
  template <class P>
  ROWFOLD_INLINE A* in_sums(A* sums, const P& piece, int i) const {
    sums += first_head * padded_size() + piece.first.offset;
    return sums + i / P::kPerHead * padded_size() + i % P::kPerHead * kLanes<T>;
  }

  /// Cuts the heads into as few pieces as may be, of up to 8 vectors in all.
  template <class F>
  ROWFOLD_INLINE void for_each_piece(const F& f) const {
    // One head takes 8 vectors only at a constant size: elsewhere that is not worth compiling.
    constexpr int kMost = kHeads == 1 && kSize == 0 ? 4 : 8 / kHeads;
    if constexpr (kSize > 0 && kSize < kLanes<T>) {
      f(Piece<kHeads, 1, Part>{{0, kSize}});
    } else {
      constexpr int kWidest = kSize > 0 && kSize < kMost * kLanes<T> ? kSize / kLanes<T> : kMost;
      int64_t done = 0;
      for (; done + kWidest * kLanes<T> <= size(); done += kWidest * kLanes<T>) {
        f(Piece<kHeads, kWidest, Whole>{{done}});
      }
      if constexpr (kSize == 0) {
        if (done == size()) return;
        const auto left = static_cast<int>(size() - done);
        if constexpr (kMost > 2) {
          if (left >= 2 * kLanes<T>) f(Piece<kHeads, 2, Whole>{{done}});
        }
        const int rest = left % (2 * kLanes<T>);
        if constexpr (kMasksLoads<T>) {
          if (rest > kLanes<T>) return f(Piece<kHeads, 2, Part>{{size() - rest, rest - kLanes<T>}});
        }
        if (rest >= kLanes<T>) f(Piece<kHeads, 1, Whole>{{size() - rest}});
        const int last = rest % kLanes<T>;
        if (last > 0) f(Piece<kHeads, 1, Part>{{size() - last, last}});
      }
    }
  }

  /// Calls f(j, row), where row(i) loads vector i of the piece for edge j.
  template <bool kFetches = true, class P, class F>
  ROWFOLD_INLINE void for_each_row(const P& piece, const F& f) const {
    const bool to_l1 = prefetches_to_l1;
    // Of the pieces that share a line, the first asks for it.
    const bool starts_line = P::kPerHead * kLanes<T> >= kLine || piece.first.offset % kLine == 0;
    int64_t j = 0;
    do {
      if (kFetches && starts_line) prefetch_piece(piece, j + kAhead, to_l1);
      f(j, [&, row = row_of(j)](int i) ROWFOLD_LAMBDA { return piece.read(row, step(), i); });
    } while (++j < count);
  }

  const int count;
  const int64_t first_head;

 private:
  // 8 edges ahead was up to 1.5 times slower; at 32, two tables overflowed the L1 cache.
  static constexpr int kAhead = 24;
  static_assert(kAhead + kBlockEdges <= kPlanPadding);
  static constexpr int kLine = kLineBytes / sizeof(T);

  ROWFOLD_INLINE int64_t padded_size() const { return padded<A>(size()); }

  ROWFOLD_INLINE const T* row_of(int64_t j) const {
    return reinterpret_cast<const T*>(first_ + ids_[j] * row_bytes_);
  }

  template <class P>
  ROWFOLD_INLINE void prefetch_piece(const P& piece, int64_t j, bool to_l1) const {
    constexpr int kHeadLines = ceil_div(P::kPerHead * int64_t{kLanes<T>}, kLine);
    // Heads that are known to share a line ask for it once.
    constexpr int kApart = kSize > 0 && kSize < kLine && kHeads > 1 ? kLine / kSize : 1;
    constexpr int kLines = kHeads / kApart * kHeadLines;
    constexpr int kFirst = kFetch == Fetch::kSecondHalf ? (kLines + 1) / 2 : 0;
    constexpr int kLast = kFetch == Fetch::kFirstHalf ? (kLines + 1) / 2 : kLines;
    if constexpr (kFirst < kLast) {
      const T* row = row_of(j) + piece.first.offset;
      const auto line = [&](int i) ROWFOLD_LAMBDA {
        return row + i / kHeadLines * kApart * step() + i % kHeadLines * kLine;
      };
      if (to_l1) {
        ROWFOLD_UNROLLED
        for (int i = kFirst; i < kLast; ++i) prefetch(line(i));
      } else {
        ROWFOLD_UNROLLED
        for (int i = kFirst; i < kLast; ++i) prefetch_to_l2(line(i));
      }
    }
  }

  int64_t size_;
  int64_t step_;
  const char* first_;
  int64_t row_bytes_;
  const uint32_t* ids_;
};

/// A loop, bound to a table. A Loop holds its arguments, and has run(const StripRows&).
template <class A, class Loop>
class RowLoop {
 public:
  template <Fetch kFetch>
  [[gnu::noinline]] static RowLoop over(const Table& table) {
    RowLoop loop(table);
    visit_stored<A>(table.dtype, [&]<class T>(T) {
      visit_head_size<T>(table.head_step, [&]<int kSize>(std::integral_constant<int, kSize>) {
        unrolled<kWidestStrip<A> / 2 + 1>([&](auto i) {
          constexpr int kHeads = 1 << i;
          if constexpr (kSize == 0 || (kHeads * kSize >= 32 && kHeads * kSize <= 256)) {
            loop.by_heads_[i] = compiled<StripRows<T, kHeads, kSize, kFetch>>;
          }
        });
      });
    });
    return loop;
  }

  /// Over the rows that `ids` name, which end in the plan's padding.
  template <int kHeads, class Id>
  ROWFOLD_INLINE void operator()(const Strip<A, kHeads>& strip, const Id* ids,
                                 const Loop& loop) const {
    (*this)(strip, table_, ids, loop);
  }

  /// The same over another table of the same layout.
  template <int kHeads, class Id>
  ROWFOLD_INLINE void operator()(const Strip<A, kHeads>& strip, const Table& table, const Id* ids,
                                 const Loop& loop) const {
    static_assert(sizeof(Id) == sizeof(uint32_t));
    by_heads_[kHeads / 2](table, reinterpret_cast<const uint32_t*>(ids), strip.count,
                          strip.first_head, loop);
  }

 private:
  explicit RowLoop(const Table& table) : table_(table) {}

  template <class R>
  [[gnu::flatten]] static void compiled(const Table& table, const uint32_t* ids, int count,
                                        int64_t first_head, const Loop& loop) {
    const Loop copy = loop;  // So that the compiler knows that no store changes it.
    copy.run(R(table, ids, count, first_head));
  }

  Table table_;
  void (*by_heads_[3])(const Table&, const uint32_t*, int, int64_t, const Loop&) = {};
};

/// For each edge and head, sums `sum = step(i, vector i of the edge's piece, sum)` into the Numbers
/// at `out`, where `step` is step_of(piece). The sums are multiplied by `scale`.
template <class R, class A, class StepOf>
ROWFOLD_INLINE void sum_pieces(const R& rows, A* out, A scale, const StepOf& step_of) {
  constexpr int kHeads = R::kHeads;
  constexpr int kVectorEdges = kLanes<A> / kHeads;
  constexpr int kTogether = kVectorEdges < 8 ? kVectorEdges : 8;
  if (rows.size() == 0) return zero_row(out, kHeads * kBlockEdges);
  Vec<A> partial[kBlockEdges + kTogether];
  rows.for_each_piece([&]<class P>(const P& piece) ROWFOLD_LAMBDA {
    const auto step = step_of(piece);
    rows.for_each_row(piece, [&](int64_t j, const auto& row) ROWFOLD_LAMBDA {
      Vec<A> sums[kHeads] = {};
      ROWFOLD_UNROLLED
      for (int i = 0; i < P::kVectors; ++i) {
        sums[i / P::kPerHead] = step(i, row(i), sums[i / P::kPerHead]);
      }
      const Vec<A> merged = merge_partial_sums<1, kHeads>(sums);
      partial[j] = piece.first.offset == 0 ? merged : merged + partial[j];
    });
  });
  ROWFOLD_UNROLLED
  for (int i = 0; i < kTogether - 1; ++i) partial[rows.count + i] = Vec<A>{};
  for (int j = 0; j == 0 || (kVectorEdges < kBlockEdges && j < rows.count); j += kVectorEdges) {
    Vec<A> sums = merge_partial_sums<kHeads, kTogether>(partial + j);
    if constexpr (kVectorEdges > kTogether) {  // A short row leaves half of such a vector empty.
      Vec<A> halves[2] = {sums};
      if (rows.count > kTogether) {
        halves[1] = merge_partial_sums<kHeads, kTogether>(partial + kTogether);
      }
      sums = merge_partial_sums<kHeads * kTogether, 2>(halves);
    }
    store(out + kHeads * int64_t{j}, Whole{}, sums * scale);
  }
}

/// The dot product of each head of `own`, a row like the table's, with that of each gathered row.
template <class A>
struct DotProducts {
  const void* own;
  A* out;  ///< Numbers.
  A scale = 1;

  ROWFOLD_INLINE void run(const auto& rows) const {
    sum_pieces(rows, out, scale, [&]<class P>(const P& piece) {
      return [held = Held<A, P>(piece, rows.columns_of(own), rows.step())](
                 int i, Vec<A> other, Vec<A> sum) { return fma(held.vectors[i], other, sum); };
    });
  }
};

/// Adds the gathered rows, times their weights, to a row of sums.
template <class A>
struct WeightedSum {
  const A* weights;  ///< Numbers.
  A* sums;
  const A* factors = nullptr;  ///< If given, each head's sums are first multiplied by its own.

  template <class R>
  ROWFOLD_INLINE void run(const R& rows) const {
    rows.for_each_piece([&]<class P>(const P& piece) ROWFOLD_LAMBDA {
      Vec<A> total[P::kVectors];
      ROWFOLD_UNROLLED
      for (int i = 0; i < P::kVectors; ++i) total[i] = load(rows.in_sums(sums, piece, i));
      if (factors != nullptr) {
        ROWFOLD_UNROLLED
        for (int i = 0; i < P::kVectors; ++i) total[i] *= factors[i / P::kPerHead];
      }
      rows.for_each_row(piece, [&](int64_t j, const auto& row) ROWFOLD_LAMBDA {
        ROWFOLD_UNROLLED
        for (int i = 0; i < P::kVectors; ++i) {
          total[i] = fma(splat(weights[R::kHeads * j + i / P::kPerHead]), row(i), total[i]);
        }
      });
      ROWFOLD_UNROLLED
      for (int i = 0; i < P::kVectors; ++i) store(rows.in_sums(sums, piece, i), Whole{}, total[i]);
    });
  }
};

template <class A>
using DotLoop = RowLoop<A, DotProducts<A>>;
template <class A>
using SumLoop = RowLoop<A, WeightedSum<A>>;

}  // namespace rowfold::ROWFOLD_TARGET
