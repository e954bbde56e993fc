#include "support/embedding.h"

#include <utility>

#include "core/batch.h"

namespace rowfold::test {

void Lookups::add_bag(int64_t length, const std::function<int64_t()>& next_id) {
  for (int64_t i = 0; i < length; ++i) ids.push_back(static_cast<double>(next_id()));
  offsets.push_back(static_cast<double>(ids.size()));
}

void Lookups::add_bags(int64_t bags, int64_t longest, int64_t rows, Random& random) {
  for (int64_t bag = 0; bag < bags; ++bag) {
    add_bag(random.below(longest + 1), [&] { return random.below(rows); });
  }
}

Batch Lookups::read(const Target& target, const Array& num_repaired) const {
  const Array id_array = Array::of(index_dtype, {std::ssize(ids)}, ids);
  const Array offset_array = Array::of(index_dtype, {std::ssize(offsets)}, offsets);
  target.activate();
  return Batch({.tables = tables,
                .feature_tables = feature_tables,
                .pooling = pooling,
                .ids = id_array.view(target.device),
                .offsets = offset_array.view(target.device),
                .batch_sizes = batch_sizes,
                .repairs = static_cast<bool>(num_repaired),
                .num_repaired = num_repaired.view(target.device)},
               target.context);
}

Lookups random_lookups(std::vector<Table> tables, std::vector<int64_t> feature_tables,
                       int64_t batch_size, int64_t longest) {
  Lookups lookups{std::move(tables), std::move(feature_tables)};
  Random random(1);
  for (const int64_t table : lookups.feature_tables) {
    lookups.add_bags(batch_size, longest, lookups.tables[table].rows, random);
  }
  return lookups;
}

Trained train(const Target& target, const Lookups& lookups, const Training& training) {
  const Batch batch = lookups.read(target);
  const int64_t rows = batch.plan().view.total_rows;
  const int64_t size = batch.plan().total_weights;
  const DType wide = accumulator_of(training.dtype);
  Random random(2);
  const auto any = [&] { return random.real(); };
  const auto view = [&](const Array& array) { return array.view(target.device); };
  // Not zeros: a first step from there is the gradient's sign, which rounding can turn over.
  const auto state = [&](StateKind kind) {
    if (kind == StateKind::kNone) return Array();
    return Array(wide, {kind == StateKind::kRow ? rows : size}).fill([&] { return 2 + any(); });
  };

  UpdateOptions options = training.options;
  Trained result{.out = Array(wide, {batch.out_size()}),
                 .weights = Array(training.dtype, {size}).fill(any),
                 .first_state = state(first_state(options.optimizer)),
                 .second_state = state(second_state(options.optimizer))};
  if (training.with_owners) result.owners = Array(DType::kInt32, {rows}).fill([] { return 0; });
  const Array factors = training.weighted ? Array(wide, {batch.num_ids()}).fill(any) : Array();
  result.grad_sample_weights = factors.blank();

  const ArrayView weights = view(result.weights);
  for (; options.step <= training.steps; ++options.step, ++options.rounding_seed) {
    const Array grad = result.out.blank().fill(any);
    lookup(batch, {weights, view(factors), view(result.out), training.with_owners}, target.context);
    if (factors) {
      sample_weight_gradient(batch, {weights, view(grad), {}, view(result.grad_sample_weights)},
                             target.context);
    }
    update(batch, options,
           {weights, view(result.first_state), view(result.second_state), view(grad), view(factors),
            view(result.owners)},
           target.context);
  }
  return result;
}

void expect_close(const Trained& actual, const Trained& expected) {
  const double noise = summation_noise(actual.weights.dtype());
  EXPECT_TRUE(is_close(actual.out, expected.out, noise));
  EXPECT_TRUE(is_close(actual.grad_sample_weights, expected.grad_sample_weights, noise));
  EXPECT_TRUE(is_close(actual.weights, expected.weights, noise));
  EXPECT_TRUE(is_close(actual.first_state, expected.first_state, noise));
  EXPECT_TRUE(is_close(actual.second_state, expected.second_state, noise));
  EXPECT_TRUE(same_bits(actual.owners, expected.owners));
}

}  // namespace rowfold::test
