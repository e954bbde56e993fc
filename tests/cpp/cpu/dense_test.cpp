#include "core/dense.h"

#include "core/dropout.h"
#include "kernels/suite.h"
#include "support/errors.h"

namespace rowfold::test {
namespace {

Array random_matrix(int64_t rows, int64_t columns, int64_t gap = 0) {
  Random random(rows + columns);
  return Array(DType::kFloat32, {rows, columns}, gap).fill([&] { return random.real(); });
}

// tall @ small: alone, onto a bias, and onto itself. Then the transpose of tall @ that; then
// each option.
std::vector<Array> products(const Target& target, int64_t rows, int64_t depth, int64_t columns) {
  const Array tall = random_matrix(rows, depth, 1);
  const Array small = random_matrix(depth, columns, 2);
  const Array bias = random_matrix(1, columns);
  ArrayView repeated = bias.view();
  repeated.shape[0] = rows;
  repeated.strides[0] = 0;
  const Array summed = random_matrix(rows, columns, 3);
  std::vector<Array> all{summed.blank(), summed.blank(), summed, small.blank()};
  target.activate();
  multiply_transposed(tall.view(), summed.view(), all[3].view(), target.context);
  multiply(tall.view(), small.view(), {}, all[0].view(), target.context);
  multiply(tall.view(), small.view(), repeated, all[1].view(), target.context);
  multiply(tall.view(), small.view(), summed.view(), summed.view(), target.context);
  const Array turned = random_matrix(columns, depth, 1);
  for (const bool skips_zeros : {false, true}) {
    for (int64_t i = 0; skips_zeros && i < tall.size(); ++i) tall.set(i, i % 7 == 0 ? 0.5 : 0);
    all.push_back(summed.blank());
    multiply(tall.view(), turned.view(), repeated, all.back().view(), target.context,
             {true, true, skips_zeros});
    all.push_back(small.blank());
    multiply_transposed(tall.view(), summed.view(), all.back().view(), target.context, skips_zeros);
  }
  return all;
}

class Dense : public testing::TestWithParam<Target> {};
INSTANTIATE_TEST_SUITE_P(, Dense, testing::ValuesIn(targets()), testing::PrintToStringParamName());

TEST_P(Dense, MatchesTheReferenceOnEveryTileShape) {
  for (const int64_t rows : {0, 1, 6, 53, 1100}) {
    for (const auto& [depth, columns] :
         {std::pair{0, 3}, {3, 0}, {1, 1}, {13, 64}, {6, 115}, {530, 200}}) {
      if (rows * depth > 100'000) continue;
      const auto expected = products(cpu_target("reference"), rows, depth, columns);
      const auto actual = products(GetParam(), rows, depth, columns);
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_TRUE(is_close(actual[i], expected[i], summation_noise(DType::kFloat32)))
            << rows << " x " << depth << " x " << columns << ", product " << i;
      }
    }
  }
}

TEST_P(Dense, GivesTheSameBitsOnAnyThreads) {
  Target target = GetParam();
  target.context.threads = 1;
  const auto alone = products(target, 30'000, 9, 20);
  target.context.threads = 3;
  const auto shared = products(target, 30'000, 9, 20);
  for (size_t i = 0; i < alone.size(); ++i) EXPECT_TRUE(same_bits(shared[i], alone[i])) << i;
}

// Each side of a product in two blocks, for runs of several sizes.
std::vector<Array> grouped_sides(const Target& target) {
  const Array sizes = Array::of(DType::kInt64, {5}, {3, 0, 9000, 1, 700});
  const Array x = random_matrix(9704, 14, 1);
  const Array y = random_matrix(9704, 38, 2);
  Random random(1);
  const Array weights = Array(DType::kFloat32, {5, 2, 7, 19}).fill([&] { return random.real(); });
  std::vector<Array> sides{x.blank(), weights.blank(), y.blank()};
  target.activate();
  multiply_groups({sides[0].view(), weights.view(), y.view(), sizes.view()}, GroupedResult::kX,
                  target.context);
  multiply_groups({x.view(), sides[1].view(), y.view(), sizes.view()}, GroupedResult::kWeights,
                  target.context);
  multiply_groups({x.view(), weights.view(), sides[2].view(), sizes.view()}, GroupedResult::kY,
                  target.context);
  return sides;
}

TEST_P(Dense, GroupsMatchTheReferenceWithTheSameBitsOnAnyThreads) {
  const auto expected = grouped_sides(cpu_target("reference"));
  Target target = GetParam();
  target.context.threads = 1;
  const auto alone = grouped_sides(target);
  target.context.threads = 3;
  const auto shared = grouped_sides(target);
  for (size_t i = 0; i < alone.size(); ++i) {
    EXPECT_TRUE(is_close(alone[i], expected[i], summation_noise(DType::kFloat32))) << i;
    EXPECT_TRUE(same_bits(shared[i], alone[i])) << i;
  }
}

TEST_P(Dense, DropoutDrawsWhatTheReferenceDraws) {
  const Array seed = Array::of(DType::kInt64, {1}, {12345});
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16}) {
    for (const int64_t size : {0, 5, 70'001}) {
      Random random(size);
      const Array x = Array(dtype, {size}).fill([&] { return random.real(); });
      const auto dropped = [&](const Target& target) {
        const Array out = x.blank();
        target.activate();
        dropout(x.view(), 0.5, seed.view(), out.view(), target.context);
        return out;
      };
      EXPECT_TRUE(same_bits(dropped(GetParam()), dropped(cpu_target("reference")))) << size;
    }
  }
}

TEST(DenseArguments, GroupsMustAddUpToTheRows) {
  const Array x = random_matrix(4, 2);
  const Array weights = Array::of(DType::kFloat32, {2, 1, 2, 1}, {1, 2, 3, 4});
  const Array y = random_matrix(4, 1);
  const auto run = [&](const std::vector<double>& counts) {
    const Array sizes = Array::of(DType::kInt64, {2}, counts);
    multiply_groups({x.view(), weights.view(), y.view(), sizes.view()}, GroupedResult::kY);
  };
  EXPECT_TRUE(throws("x", [&] { run({1, 2}); }));
  EXPECT_TRUE(throws("sizes", [&] { run({5, -1}); }));
}

TEST(DenseArguments, MustFitAndNotOverlap) {
  const Array square = random_matrix(4, 4);
  const Array wide = random_matrix(3, 4);
  const Array out = square.blank();
  EXPECT_TRUE(throws("small", [&] { multiply(square.view(), wide.view(), {}, out.view()); }));
  EXPECT_TRUE(throws("out", [&] { multiply(out.view(), square.view(), {}, out.view()); }));
  EXPECT_TRUE(
      throws("right", [&] { multiply_transposed(square.view(), wide.view(), out.view()); }));
}

}  // namespace
}  // namespace rowfold::test
