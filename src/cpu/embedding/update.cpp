// The embedding tables' backward pass. A thread takes a share (see core/host/shares.h), sums the
// gradients of its repeated rows, and then reads, updates and writes each row once, while the rows
// that come next are prefetched. Hot rows are summed apart, run by run: see core/host/hot_rows.h.
#include "cpu/embedding/gradient_sums.h"
#include "cpu/embedding/table_row.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

template <class T>
class Update {
 public:
  Update(const UpdateProblem& problem, const HotSums<Acc<T>>& hot, Shares& shares,
         const Context& context)
      : p_(problem),
        rule_(problem.rule.as<A>()),
        hot_(hot),
        shares_(shares),
        threads_(context.threads),
        width_(sum_width<A>(problem.batch)),
        room_(round_up(shares.most_repeated, width_) + kBurst * width_),
        sums_(context, shares.threads * room_) {}

  void run() const {
    parallel_for(shares_.count, shares_.threads, [&](int64_t first, int64_t last, int thread) {
      A* const room = sums_.data() + thread * room_;
      for (int64_t i = first; i < last; ++i) run_share(shares_.split(i, thread), room);
    });
    const HotRowsView& hot = hot_.view();
    const int threads = threads_for(hot.num_sums * width_ * sizeof(A), threads_);
    parallel_for(hot.num_rows, threads, [&](int64_t first, int64_t last, int) {
      for (int64_t i = first; i < last; ++i) finish(hot.rows[i]);
    });
  }

 private:
  using A = Acc<T>;
  static constexpr int64_t kBurst = 16;

  void run_share(const SplitShare& share, A* room) const {
    const Matrix<A> sums(room, round_up(share.slot->dim, kLanes<A>));
    const int64_t repeated = share.num_repeated_rows;
    zero_row(room, repeated * sums.stride);
    ShareSums<A>(p_, share.slot).add(share.repeats, share.num_repeats, sums);
    for (int64_t i = 0; i < repeated; i += kBurst) {
      apply(*share.slot, share.rows + i, min(kBurst, repeated - i), {sums[i], sums.stride}, true);
    }
    ShareSums<A> singles(p_, share.slot);
    for (int64_t i = 0; i < share.num_singles; i += kBurst) {
      const int64_t count = min(kBurst, share.num_singles - i);
      singles.copy(share.singles + i, count, sums);
      apply(*share.slot, share.rows + repeated + i, count, sums, true);
    }
  }

  void finish(const HotRow& hot) const {
    const Matrix<A> parts(hot_.sum(hot.first_sum), hot.stride * width_);
    for (int64_t i = 1; i < hot.num_sums; ++i) {
      for (Whole at; at.offset < hot.slot->dim; at.offset += kLanes<A>) {
        store(parts[0], at, load(parts[0], at) + load(parts[i], at));
      }
    }
    apply(*hot.slot, &hot.id, 1, parts, false);
  }

  // A prefetch waits for its address to be translated, and a row's update is too long for the
  // processor to overlap two such waits. So rows are first touched in bursts, well ahead.
  [[gnu::noinline, gnu::flatten]] void apply(const Slot slot, const NodeId* ids, int64_t count,
                                             const Matrix<A> sums, bool looks_ahead) const {
    constexpr int64_t kAhead = 6;
    static_assert(kBurst + kAhead <= kPlanPadding);
    const UpdateProblem problem = p_;  // Copies, which no store can change.
    const UpdateRule<A> rule = rule_;
    const auto row = [&](int64_t i) { return TableRow<T>(problem, slot, ids[i], sums[0]); };
    for (int64_t i = 0; looks_ahead && i < count; ++i) row(i + kBurst + kAhead).prefetch_start();
    for (int64_t i = 0; i < count; ++i) {
      if (looks_ahead) row(i + kAhead).prefetch_rest();
      TableRow<T> updated(problem, slot, ids[i], sums[i]);
      if (!updated.is_frozen()) update_row(rule, updated);
    }
  }

  const UpdateProblem& p_;
  UpdateRule<A> rule_;
  const HotSums<A>& hot_;
  Shares& shares_;
  int threads_;
  int64_t width_;
  int64_t room_;
  Scratch<A> sums_;  // Each thread's room.
};

}  // namespace

void update(const UpdateProblem& problem, const Context& context) {
  HotRows hot(problem.batch, context);
  visit_float(problem.dtype, [&]<class T>(T) {
    const HotSums<Acc<T>> sums(problem, hot, context);
    Shares shares(problem.batch, hot, context);
    Update<T>(problem, sums, shares, context).run();
  });
}

}  // namespace rowfold::ROWFOLD_TARGET
