// Sparse times sparse, row by row (Gustavson's method). A thread owns whole rows of the result, and
// has a sum and a flag for each column. No inner loop branches on whether a column is new, which
// would be mispredicted half of the time.
#include "cpu/column_order.h"
#include "cpu/kernels.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

int threads_of(const SpgemmProblem& p, const Context& context) {
  const int64_t mean_length = 1 + p.b.offsets[p.b.rows] / max<int64_t>(p.b.rows, 1);
  const int64_t terms = p.a.offsets[p.a.rows] * min<int64_t>(mean_length, 1 << 16);
  // Each thread has to repay clearing its sums.
  return threads_for(terms * 64, static_cast<int>(min<int64_t>(
                                     context.threads, 1 + terms / max<int64_t>(p.b.columns, 1))));
}

// Calls f(first, last, thread) for runs of rows that span about equal parts of `offsets`.
template <class F>
void share_rows(const int64_t* offsets, int64_t rows, int threads, const F& f) {
  const auto first_row = [&](int64_t cost) {
    return count_while(rows, [&](int64_t row) { return offsets[row] + row < cost; });
  };
  parallel_for(offsets[rows] + rows, threads, [&](int64_t first, int64_t last, int thread) {
    f(first_row(first), first_row(last), thread);
  });
}

// Zeros for each thread, on cache lines of its own.
template <class T>
class ThreadArrays {
 public:
  ThreadArrays(const Context& context, int threads, int64_t size)
      : stride_(round_up(size + 1, kLineBytes)), memory_(context, threads * stride_) {
    parallel_for(threads, threads, [&](int64_t first, int64_t last, int) {
      std::memset(static_cast<void*>((*this)[first]), 0, (last - first) * stride_ * sizeof(T));
    });
  }

  T* operator[](int64_t thread) const { return memory_.data() + thread * stride_; }

 private:
  int64_t stride_;
  Scratch<T> memory_;
};

// Calls f(column, term) for each term of a row of the product; with no T, f(column).
// b's rows are gathered, so they are prefetched.
template <class T, class F>
ROWFOLD_INLINE void for_each_term(const Csr& a, const Csr& b, int64_t row, const F& f) {
  constexpr int64_t kAhead = 8;
  constexpr bool kHasValues = !std::is_void_v<T>;
  const int32_t* columns = b.indices;
  const T* values = static_cast<const T*>(b.values);
  const int64_t last = a.offsets[a.rows] - 2 * kAhead;
  for (int64_t i = a.offsets[row], stop = a.offsets[row + 1]; i < stop; ++i) {
    if (i < last) {
      prefetch(b.offsets + a.indices[i + 2 * kAhead]);
      const int64_t later = b.offsets[a.indices[i + kAhead]];
      prefetch(columns + later);
      if constexpr (kHasValues) prefetch(values + later);
    }
    const int64_t* offsets = b.offsets + a.indices[i];
    if constexpr (kHasValues) {
      const T factor = static_cast<const T*>(a.values)[i];
      for (int64_t j = offsets[0], end = offsets[1]; j < end; ++j)
        f(columns[j], factor * values[j]);
    } else {
      for (int64_t j = offsets[0], end = offsets[1]; j < end; ++j) f(columns[j]);
    }
  }
}

// A column's stamp is the last row that met it.
[[gnu::noinline, gnu::flatten]] int64_t count_row(const Csr& a, const Csr& b, int64_t row,
                                                  int32_t* stamps) {
  const auto stamp = static_cast<int32_t>(row + 1);
  int64_t count = 0;
  for_each_term<void>(a, b, row, [&](int64_t column) {
    count += stamps[column] != stamp ? 1 : 0;
    stamps[column] = stamp;
  });
  return count;
}

// One thread's rows of the result. Between rows, every sum is 0 and the set is empty.
template <class T>
class RowWriter {
 public:
  RowWriter(const SpgemmProblem& problem, T* sums, Flag* flags, int32_t* found, int32_t* spare)
      : p_(problem), sums_(sums), set_(flags, problem.b.columns), found_(found), spare_(spare) {}

  /// Says whether an entry is 0.
  bool write(int64_t row) const {
    const int64_t length = p_.offsets[row + 1] - p_.offsets[row];
    int32_t* columns = p_.indices + p_.offsets[row];
    T* values = static_cast<T*>(p_.values) + p_.offsets[row];
    bool has_zeros = false;
    // Columns are written in a pass of their own. The two arrays advance in step, and on Zen 3
    // stores to both can evict each other's line every time.
    const auto emit = [&, sums = sums_](int64_t place, int32_t column) {
      values[place] = sums[column];
      has_zeros |= sums[column] == 0;
      sums[column] = 0;
    };
    const int levels = set_.levels_for(length);
    if (length > kMostRanked || levels == 1) {
      unrolled<ColumnSet::kMostLevels>([&](auto top) {
        if (top + 1 == levels) add_to_set<top + 1>(row);
      });
      set_.drain(levels, found_, spare_);
      for (int64_t i = 0; i < length; ++i) emit(i, found_[i]);
      for (int64_t i = 0; i < length; ++i) columns[i] = found_[i];
      return has_zeros;
    }
    add_to_list(row);
    if (length <= 2 * kLanes<float>) {
      rank_columns<2>(found_, length, spare_);
    } else {
      rank_columns<kRankedVectors>(found_, length, spare_);
    }
    for (int64_t i = 0; i < length; ++i) {
      set_[found_[i]] = Flag::kClear;
      emit(spare_[i], found_[i]);
    }
    for (int64_t i = 0; i < length; ++i) columns[spare_[i]] = found_[i];
    return has_zeros;
  }

 private:
  template <int kLevels>
  [[gnu::noinline, gnu::flatten]] void add_to_set(int64_t row) const {
    for_each_term<T>(p_.a, p_.b, row, [sums = sums_, set = set_](int64_t column, T term) {
      sums[column] += term;
      set.template insert<kLevels>(column);
    });
  }

  // Lists the columns as they are first met.
  [[gnu::noinline, gnu::flatten]] void add_to_list(int64_t row) const {
    int32_t* next = found_;
    for_each_term<T>(p_.a, p_.b, row, [&, sums = sums_, set = set_](int64_t column, T term) {
      const bool is_new = set[column] == Flag::kClear;
      sums[column] += term;
      set[column] = Flag::kSet;
      *next = static_cast<int32_t>(column);
      next += is_new ? 1 : 0;
    });
  }

  const SpgemmProblem& p_;
  T* sums_;
  ColumnSet set_;
  int32_t* found_;
  int32_t* spare_;
};

template <class T>
bool write_rows(const SpgemmProblem& p, const Context& context) {
  const int threads = threads_of(p, context);
  int64_t longest = 0;
  for (int64_t row = 0; row < p.a.rows; ++row) {
    longest = max(longest, p.offsets[row + 1] - p.offsets[row]);
  }
  const ThreadArrays<T> sums(context, threads, p.b.columns);
  const ThreadArrays<Flag> flags(context, threads, ColumnSet::flags_for(p.b.columns));
  const ThreadArrays<int32_t> found(context, threads, longest + kColumnPadding);
  const ThreadArrays<int32_t> spare(context, threads, longest + kColumnPadding);
  bool has_zeros = false;
  share_rows(p.offsets, p.a.rows, threads, [&](int64_t first, int64_t last, int thread) {
    const RowWriter<T> writer(p, sums[thread], flags[thread], found[thread], spare[thread]);
    bool saw_zero = false;
    for (int64_t row = first; row < last; ++row) saw_zero |= writer.write(row);
    if (saw_zero) __atomic_store_n(&has_zeros, true, __ATOMIC_RELAXED);
  });
  return has_zeros;
}

}  // namespace

bool spgemm_lengths(const SpgemmProblem& p, const Context& context) {
  const int threads = threads_of(p, context);
  const ThreadArrays<int32_t> stamps(context, threads, p.b.columns);
  int64_t entries = 0;
  share_rows(p.a.offsets, p.a.rows, threads, [&](int64_t first, int64_t last, int thread) {
    const int64_t room = p.max_entries - __atomic_load_n(&entries, __ATOMIC_RELAXED);
    int64_t own = 0;
    for (int64_t row = first; row < last && own <= room; ++row) {
      own += p.offsets[row + 1] = count_row(p.a, p.b, row, stamps[thread]);
    }
    __atomic_fetch_add(&entries, own, __ATOMIC_RELAXED);
  });
  return entries <= p.max_entries;
}

bool spgemm(const SpgemmProblem& p, const Context& context) {
  if (p.dtype == DType::kInt64) return write_rows<uint64_t>(p, context);
  return p.dtype == DType::kFloat32 ? write_rows<float>(p, context)
                                    : write_rows<double>(p, context);
}

}  // namespace rowfold::ROWFOLD_TARGET
