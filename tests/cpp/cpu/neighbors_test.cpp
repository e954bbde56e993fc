#include "core/neighbors.h"

#include <algorithm>
#include <cmath>

#include "kernels/suite.h"

namespace rowfold::test {
namespace {

Array integers(const std::vector<int64_t>& values) {
  size_t next = 0;
  return Array(DType::kInt64, {std::ssize(values)}).fill([&] { return values[next++]; });
}

// Several searches, and then the farthest points. The points lie on a grid, so many are tied.
std::vector<std::vector<int64_t>> results(const Target& target, DType dtype, int64_t dims) {
  Random random(dims);
  const Array points =
      Array(dtype, {200, dims}).fill([&] { return std::round(4 * random.real()); });
  const Array starts = integers({0, 150, 150, 151, 200});
  const Clouds clouds{points.view(), starts.view()};
  target.activate();
  std::vector<std::vector<int64_t>> all;
  for (const int64_t most : {1, 5, 64, 65}) {
    for (const double radius : {0.0, 5.0, HUGE_VAL}) {
      const auto found = search_neighbors(clouds, clouds, {most, radius, true}, target.context);
      std::vector<int64_t>& pairs = all.emplace_back();
      const int64_t edges = found.size() / 2;
      for (int64_t e = 0; e < edges; ++e) pairs.push_back(found[e] * 200 + found[edges + e]);
      if (std::isfinite(radius)) std::ranges::sort(pairs);
    }
  }
  std::vector<int64_t> firsts(70, 7);
  firsts[40] = 150;
  firsts[41] = 199;
  const Array chosen = integers(firsts);
  sample_farthest(clouds, integers({0, 40, 40, 41, 70}).view(), chosen.view(), target.context);
  const auto* first = static_cast<const int64_t*>(chosen.view().data);
  all.emplace_back(first, first + 70);
  return all;
}

class Neighbors : public testing::TestWithParam<Target> {};
INSTANTIATE_TEST_SUITE_P(, Neighbors, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

TEST_P(Neighbors, MatchTheReference) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const int64_t dims : {2, 3, 9}) {
      EXPECT_EQ(results(GetParam(), dtype, dims), results(cpu_target("reference"), dtype, dims))
          << dims;
    }
  }
}

}  // namespace
}  // namespace rowfold::test
