// The sums of an embedding table's gradients, in the accumulator dtype whatever the table's is.
#pragma once

#include "core/host/shares.h"
#include "cpu/kernels.h"
#include "cpu/reducers.h"

namespace rowfold::ROWFOLD_TARGET {

/// The room for one sum. No two threads' sums share a pair of cache lines.
template <class A>
int64_t sum_width(const BatchView& batch) {
  return round_up(batch.max_dim, 2 * kLineBytes / sizeof(A));
}

/// What a lookup adds to its row's gradient.
template <class A>
class Terms {
 public:
  explicit Terms(const UpdateProblem& p)
      : batch_(&p.batch),
        weights_(static_cast<const A*>(p.sample_weights)),
        bound_(static_cast<A>(p.max_gradient)) {}

  /// Whether that is just its bag's gradient.
  bool is_plain() const {
    return weights_ == nullptr && batch_->pooling != Pooling::kMean && bound_ == kInfinity<A>;
  }

  template <bool kPlain, int N, class Gradient>
  ROWFOLD_INLINE void add(Sum<A, N>& sum, Lookup lookup, const Gradient& gradient) const {
    if constexpr (kPlain) {
      sum.add(gradient);
    } else {
      const A weight = weights_ != nullptr ? weights_[lookup.position] : 1;
      sum.add([&](int v) { return min(splat(bound_), max(splat(-bound_), gradient(v))); },
              splat(weight / static_cast<A>(batch_->divisor(lookup.bag))));
    }
  }

 private:
  const BatchView* batch_;
  const A* weights_;
  A bound_;
};

/// Splits the hot rows' lookups off each run, and sums their gradients. A run owns its sums.
template <class A>
class HotSums {
 public:
  HotSums(const UpdateProblem& p, HotRows& hot, const Context& context)
      : p_(p),
        view_(hot.view),
        width_(sum_width<A>(p.batch)),
        sums_(context, view_.num_sums * width_) {
    if (view_.num_sums == 0) return;
    const int threads = threads_for(p.batch.num_ids * width_ * sizeof(A), context.threads);
    parallel_for(view_.num_runs, threads, [&](int64_t first, int64_t last, int) {
      uint16_t numbers[LookupRun::kMostLookups];
      for (int64_t i = first; i < last; ++i) {
        const LookupRun& run = view_.runs[i];
        if (run.num_hot_rows == 0) continue;
        hot.split(i, numbers);
        zero_row(sum(run.first_sum), (run.num_hot_rows + 1) * width_);
        Terms<A>(p).is_plain() ? add<true>(run, numbers) : add<false>(run, numbers);
      }
    });
  }

  const HotRowsView& view() const { return view_; }
  A* sum(int64_t index) const { return sums_.data() + index * width_; }

 private:
  // A bag's gradient is read once, and stays in registers while it is added to its rows' sums.
  template <bool kPlain>
  [[gnu::noinline, gnu::flatten]] void add(const LookupRun run, const uint16_t* numbers) const {
    const Terms<A> terms(p_);
    const BatchView batch = p_.batch;
    const Slot slot = *run.slot;
    const bool is_pooled = batch.pooling != Pooling::kNone;
    const int64_t ahead = 16 * (is_pooled ? slot.out_stride : slot.dim);
    for_each_panel<A>(0, slot.dim, [&](auto n, int64_t column, auto span_of) {
      constexpr int kVectors = n;
      const Matrix<A> sums(sum(run.first_sum) + column, width_);
      for (int64_t i = run.begin, bag = batch.bag_of(i); i < run.end;) {
        while (batch.offsets[bag + 1] <= i) ++bag;
        const A* row = static_cast<const A*>(p_.grad_out) + batch.out_offset(slot, bag, i) + column;
        prefetch_panel<kVectors * kLanes<A>>(row + ahead);
        Vec<A> grad[kVectors];
        unrolled<kVectors>([&](auto v) { grad[v] = load(row, span_of(v)); });
        for (const int64_t end = is_pooled ? min(batch.offsets[bag + 1], run.end) : i + 1; i < end;
             ++i) {
          A* total = sums[numbers[i - run.begin]];
          Sum<A, kVectors> sum;
          unrolled<kVectors>([&](auto v) { sum.value[v] = load(total, Whole{v * kLanes<A>}); });
          terms.template add<kPlain>(sum, {static_cast<uint32_t>(bag), static_cast<uint32_t>(i)},
                                     [&](int v) { return grad[v]; });
          unrolled<kVectors>([&](auto v) { store(total, Whole{v * kLanes<A>}, sum.value[v]); });
        }
      }
    });
  }

  const UpdateProblem& p_;
  const HotRowsView& view_;
  int64_t width_;
  Scratch<A> sums_;
};

/// Adds up the gradients of a share's lookups, which it is given in the batch's order.
template <class A>
class ShareSums {
 public:
  ShareSums(const UpdateProblem& p, const Slot* first) : p_(p), slot_(first) {}

  /// Adds each lookup's to the row of `sums` that its key names.
  void add(const KeyedLookup* lookups, int64_t count, Matrix<A> sums) {
    by_slot<true>(lookups, count, sums);
  }

  /// Sets row i of `sums` to the gradient of lookup i.
  void copy(const KeyedLookup* lookups, int64_t count, Matrix<A> sums) {
    by_slot<false>(lookups, count, sums);
  }

 private:
  template <bool kAdds>
  void by_slot(const KeyedLookup* lookups, int64_t count, Matrix<A> sums) {
    for (int64_t done = 0, size = 0; done < count; done += size) {
      const KeyedLookup* first = lookups + done;
      while (first->lookup.bag >= slot_->bag_end) ++slot_;
      const auto is_in_slot = [&](int64_t i) { return first[i].lookup.bag < slot_->bag_end; };
      size = is_in_slot(count - done - 1) ? count - done : count_while(count - done, is_in_slot);
      const Matrix<A> out(sums[kAdds ? 0 : done], sums.stride);
      Terms<A>(p_).is_plain() ? sum<kAdds, true>(first, size, out)
                              : sum<kAdds, false>(first, size, out);
    }
  }

  template <bool kAdds, bool kPlain>
  [[gnu::noinline, gnu::flatten]] void sum(const KeyedLookup* lookups, int64_t count,
                                           const Matrix<A> sums) const {
    // A wide row's panels come soon after one another, while the row is still in the cache.
    constexpr int64_t kBlock = 32;
    constexpr int64_t kAhead = 12;
    const Terms<A> terms(p_);
    const bool is_pooled = p_.batch.pooling != Pooling::kNone;
    const int64_t dim = slot_->dim;
    const int64_t stride = is_pooled ? slot_->out_stride : dim;
    const int64_t start = is_pooled ? slot_->out_offset - slot_->bag_begin * stride : 0;
    const uint32_t Lookup::* const place = is_pooled ? &Lookup::bag : &Lookup::position;
    const auto* const grad = static_cast<const A*>(p_.grad_out);
    for (int64_t first = 0; first < count; first += kBlock) {
      const int64_t last = min(first + kBlock, count);
      for_each_panel<A>(0, dim, [&](auto n, int64_t column, auto span_of) {
        constexpr int kVectors = n;
        const auto row_of = [&](int64_t i) {
          return grad + (start + lookups[i].lookup.*place * stride + column);
        };
        // Read a step early, as a load may have to wait for the addresses of earlier stores.
        uint32_t next = lookups[first].key;
        for (int64_t i = first; i < last; ++i) {
          prefetch_panel<kVectors * kLanes<A>>(row_of(i + kAhead));
          A* const total = sums[kAdds ? next : i] + column;
          next = lookups[i + 1].key;
          const A* const row = row_of(i);
          Sum<A, kVectors> sum;
          if constexpr (kAdds) {
            prefetch_panel<kVectors * kLanes<A>>(sums[lookups[i + kAhead].key] + column);
            unrolled<kVectors>([&](auto v) { sum.value[v] = load(total, Whole{v * kLanes<A>}); });
          }
          terms.template add<kPlain>(sum, lookups[i].lookup,
                                     [&](int v) { return load(row, span_of(v)); });
          unrolled<kVectors>([&](auto v) { store(total, Whole{v * kLanes<A>}, sum.value[v]); });
        }
      });
    }
  }

  const UpdateProblem& p_;
  const Slot* slot_;
};

}  // namespace rowfold::ROWFOLD_TARGET
