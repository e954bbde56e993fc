// The reproducible backward pass. A stable sort puts each row's lookups in a run, and one team sums
// the run and updates the row. So that no team has a long run to itself, every aligned stretch of
// 32, 1024, ... lookups that lies inside one run is summed beforehand, level by level.
#include "cuda/embedding/table_row.cuh"
#include "cuda/embedding/update.cuh"
#include "cuda/primitives.cuh"

namespace rowfold::cuda {
namespace {

constexpr int kFanBits = 5;
constexpr int64_t kFan = 1 << kFanBits;

struct alignas(16) Run {
  uint32_t key;
  uint32_t first;
  uint32_t length;
  int32_t slot;
};

template <class T, bool kPlain>
struct Sorted {
  using A = Acc<T>;

  RecordedUpdate p;  // Its keys and records are in sorted order.
  A* stretches;      // Level 1's sums, then level 2's, ...

  // The sum of the stretch of this level that starts at `first`.
  ROWFOLD_DEVICE A* stretch(int level, int64_t first) const {
    int64_t index = first >> (kFanBits * level);
    for (int lower = 1; lower < level; ++lower) index += p.batch.num_ids >> (kFanBits * lower);
    return stretches + index * p.width;
  }

  // Adds `count` stretches that follow one another. Those of level 0 are the lookups.
  template <int kBatch>
  ROWFOLD_DEVICE void add(int level, int64_t first, int count,
                          const UpdateColumns<T, kPlain>& columns, int slice,
                          UpdateSums<T>& sum) const {
    if (level == 0) {
      return p.add_gradients<kBatch>(count, [&](int i) { return first + i; }, columns, slice, sum);
    }
    const A* sums = stretch(level, first);
    in_batches<kBatch>(
        count, [&](int i) { return columns.read(sums + i * p.width, slice); },
        [&](int /*i*/, const UpdateSums<T>& part) { sum.add(part); });
  }

  // Sums a run by the longest stretches that it holds.
  ROWFOLD_DEVICE UpdateSums<T> sum(const Run& run, const UpdateColumns<T, kPlain>& columns,
                                   int slice) const {
    UpdateSums<T> sum;
    const int64_t last = int64_t{run.first} + run.length;
    for (int64_t i = run.first; i < last;) {
      int level = 0;
      int64_t above = kFan;
      for (; (i & (above - 1)) == 0 && i + above <= last; above *= kFan) ++level;
      const int64_t stop = last - i < kFan ? last : min((i | (above - 1)) + 1, last);
      const auto count = static_cast<int>((stop - i) >> (kFanBits * level));
      add<2>(level, i, count, columns, slice, sum);
      i += int64_t{count} << (kFanBits * level);
    }
    return sum;
  }
};

template <class T, bool kPlain>
struct SumStretches : Sorted<T, kPlain> {
  int level;

  ROWFOLD_DEVICE void operator()(int64_t index, const Lane& lane, int64_t /*team*/) const {
    const RecordedUpdate& p = this->p;
    const int64_t first = index << (kFanBits * level);
    const int64_t last = (index + 1) << (kFanBits * level);
    if (p.keys[first] != p.keys[last - 1]) return;
    const UpdateColumns<T, kPlain> columns(lane, p.batch.slots[p.record<T>(first).slot].dim);
    for (int slice = 0; slice < columns.slices(); ++slice) {
      UpdateSums<T> sum;
      this->template add<4>(level - 1, first, kFan, columns, slice, sum);
      columns.write(this->stretch(level, first), slice, sum);
    }
  }
};

template <class T, bool kPlain>
struct UpdateRuns : Sorted<T, kPlain> {
  const Run* runs;
  const uint32_t* num_runs;
  Acc<T>* scratch;

  ROWFOLD_DEVICE void operator()(int64_t index, const Lane& lane, int64_t team) const {
    if (index >= *num_runs) return;
    const Run run = runs[index];
    TableRow<T, kPlain> row(this->p, this->p.batch.slots[run.slot], run.key, lane);
    row.update([&](int slice) { return this->sum(run, row.columns(), slice); },
               kPlain ? nullptr : scratch + team * this->p.width);
  }
};

// Puts the records in sorted order, and lists the runs. No result depends on the list's order.
template <class A>
void find_runs(const RecordedUpdate& p, const uint32_t* keys, const uint32_t* positions,
               LookupRecord<A>* sorted, Run* runs, uint32_t* num_runs, const Context& context) {
  const auto* records = static_cast<const LookupRecord<A>*>(p.records);
  const int64_t count = p.batch.num_ids;
  fill_bytes(num_runs, 1, 0, context);
  for_each(count, context, [=] __device__(int64_t i) {
    const LookupRecord<A> record = sorted[i] = records[positions[i]];
    const uint32_t key = keys[i];
    if (i > 0 && keys[i - 1] == key) return;
    // Most runs are short, so the search for the end widens from here.
    int64_t reach = 1;
    while (i + reach < count && keys[i + reach] == key) reach *= 4;
    const int64_t length = count_below(keys + i, min(reach, count - i), key + 1);
    runs[atomicAdd(num_runs, 1U)] = {key, static_cast<uint32_t>(i), static_cast<uint32_t>(length),
                                     record.slot};
  });
}

void sort_keyed(const BatchView& batch, const uint32_t* keys, uint32_t* sorted,
                const Context& context) {
  sort_pairs(keys, batch.positions, sorted, sorted + batch.num_ids, batch.num_ids,
             bits_for(batch.total_rows), context);
}

template <class T>
void run(const RecordedUpdate& p, const Context& context) {
  using A = Acc<T>;
  Allocator& allocator = *context.allocator;
  const int64_t count = p.batch.num_ids;
  const Buffer<uint32_t> numbers(allocator, 1 + (p.sorted == nullptr ? 2 * count : 0));
  const Buffer<LookupRecord<A>> records(allocator, count);
  const Buffer<Run> runs(allocator, std::min(count, p.batch.total_rows));
  const Buffer<A> stretches(allocator, count / (kFan - 1) * p.width);
  uint32_t* const num_runs = numbers.data();
  if (p.sorted == nullptr) sort_keyed(p.batch, p.keys, num_runs + 1, context);
  const uint32_t* const keys = p.sorted != nullptr ? p.sorted : num_runs + 1;
  find_runs(p, keys, keys + count, records.data(), runs.data(), num_runs, context);

  visit_row_build<T>(p, [&]<bool kPlain>(std::bool_constant<kPlain>, const Layout& layout) {
    const Sorted<T, kPlain> sorted{{p, keys, records.data(), p.width}, stretches.data()};
    for (int level = 1; count >> (kFanBits * level) > 0; ++level) {
      for_each_team(count >> (kFanBits * level), layout, context,
                    SumStretches<T, kPlain>{sorted, level});
    }
    const Buffer<A> scratch(allocator, kPlain ? 0 : num_teams(runs.size(), layout) * p.width);
    for_each_team(runs.size(), layout, context,
                  UpdateRuns<T, kPlain>{sorted, runs.data(), num_runs, scratch.data()});
  });
}

}  // namespace

void sort_lookups(const BatchView& batch, uint32_t* sorted, const Context& context) {
  const Buffer<uint32_t> keys(*context.allocator, batch.num_ids);
  uint32_t* const out = keys.data();
  for_each(batch.num_ids, context, [=] __device__(int64_t position) {
    out[position] =
        static_cast<uint32_t>(batch.slots[batch.slot_at(position)].first_row + batch.ids[position]);
  });
  sort_keyed(batch, keys.data(), sorted, context);
}

int64_t bytes_to_sort(const BatchView& batch) {
  return 4 * batch.num_ids + kAlignment +
         sort_pairs_bytes(batch.num_ids, bits_for(batch.total_rows));
}

int64_t bytes_by_sorting(const RecordedUpdate& p) {
  const int64_t count = p.batch.num_ids;
  const int64_t sorting = p.sorted == nullptr ? 4 * count + bytes_to_sort(p.batch) : 0;
  return sorting + p.bytes_of_records() + std::min(count, p.batch.total_rows) * sizeof(Run) +
         p.bytes_of_sums(count / (kFan - 1)) + 4 * kAlignment;
}

void update_by_sorting(const RecordedUpdate& problem, const Context& context) {
  visit_float(problem.dtype, [&]<class T>(T) { run<T>(problem, context); });
}

}  // namespace rowfold::cuda
