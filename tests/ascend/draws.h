// Random chips and sizes, for the property tests. ROWFOLD_SEEDS=100 draws a hundred times more.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "support.h"
#include "support/random.h"

namespace rowfold::test {

class Dice : public Random {
 public:
  using Random::Random;

  bool flip() { return below(2) == 0; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  /// One of the `limits`, or a number on either side of it; at least `least`.
  int64_t around(std::initializer_list<int64_t> limits, int64_t least = 1) {
    const int64_t limit = pick(limits);
    return std::max(least, limit + below(3) - 1);
  }

  /// The edges of each row. They are near what a buffer of `tile` floats holds, or what a core is
  /// dealt at the least. Rows are owned in groups of 32, and some groups are empty.
  std::vector<int64_t> degrees(int64_t tile, int64_t width) {
    const int64_t tile_rows =
        tile / ascend::kBlockFloats / (1 + (width - 1) / ascend::kBlockFloats);
    std::vector<int64_t> all(around({1, 32, 64, 80}));
    const int64_t one_in = pick({1, 2, 20});
    for (int64_t& degree : all) degree = below(one_in) == 0 ? around({1, 4, tile_rows}, 0) : 0;
    for (int64_t hubs = below(3); hubs > 0; --hubs) {
      const int64_t row = below(std::ssize(all));
      all[row] = around({2 * tile_rows, 100, 200, 500});
    }
    return all;
  }
};

/// Calls `check` for each seed, on a random chip, until one fails.
inline void for_each_seed(int count, const std::function<void(Dice&)>& check) {
  const char* factor = std::getenv("ROWFOLD_SEEDS");  // NOLINT(concurrency-mt-unsafe)
  if (factor != nullptr) count *= std::stoi(factor);
  for (int seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    npu::hardware().cores = dice.pick({1, 2, 3, 7, 48});
    npu::hardware().ub_bytes = dice.pick({600, 2000, 3100});
    check(dice);
  }
}

}  // namespace rowfold::test
