#include "draws.h"
#include "support.h"
#include "support/embedding.h"
#include "support/errors.h"
#include "support/graphs.h"
#include "updates.h"

namespace rowfold::test {
namespace {

using enum Optimizer;

static_assert(int(kSgd) == ascend::kSgd && int(kAdagrad) == ascend::kAdagrad &&
              int(kRowwiseAdagrad) == ascend::kRowwiseAdagrad && int(kAdam) == ascend::kAdam);

struct Step {
  UpdateOptions options;
  bool weighted = false;
  Route route = Route::kLaunch;
};

void update_table(const UploadedPlan& plan, const Table& table, const Step& step,
                  const npu::Memory& grad, const npu::Memory& factors,
                  const std::vector<npu::Memory>& arrays) {
  const UpdateOptions& o = step.options;
  if (step.route == Route::kLaunch) {
    const npu::Memory workspace(ascend::workspace_bytes(plan.cores, table.dim));
    ascend::launch_update(chip(), step_options(o),
                          {plan.view(), table.dim, grad.data(), factors.data(), arrays[0].data(),
                           arrays[1].data(), arrays[2].data(), workspace.data()},
                          nullptr);
    return;
  }
  const auto flat = [](const npu::Memory& memory) {
    return Operand{memory.data(), {std::ssize(memory.floats())}};
  };
  EXPECT_TRUE(run_operator("RowfoldEmbeddingUpdate", plan,
                           {{"grad_out", flat(grad)},
                            {"sample_weights", flat(factors)},
                            {"weights", {arrays[0].data(), {table.rows, table.dim}}},
                            {"first_state", flat(arrays[1])},
                            {"second_state", flat(arrays[2])},
                            {"done", {}}},
                           {{"optimizer", int(o.optimizer)},
                            {"learning_rate", o.learning_rate},
                            {"eps", o.eps},
                            {"beta1", o.beta1},
                            {"beta2", o.beta2},
                            {"step", o.step},
                            {"l2_decay", o.l2_decay},
                            {"weight_decay", o.weight_decay},
                            {"max_gradient", o.max_gradient}}));
}

/// Returns the bytes of gradient that each core gathered for the last table.
std::vector<int64_t> check(const Lookups& lookups, const Step& step) {
  const UpdateOptions& options = step.options;
  SCOPED_TRACE(testing::Message() << "optimizer " << int(options.optimizer) << ", dim "
                                  << lookups.tables[0].dim << ", weighted " << step.weighted);
  const Batch batch = lookups.read(cpu_target("reference"));
  Random random(1);
  const auto any = [&] { return random.coarse(); };
  const Array grad = Array(DType::kFloat32, {batch.out_size()}).fill(any);
  const Array factors =
      step.weighted ? Array(DType::kFloat32, {batch.num_ids()}).fill(any) : Array();
  const Arrays expected = starting_arrays(lookups.tables, options.optimizer);
  update(batch, options,
         {expected[0].view(), expected[1].view(), expected[2].view(), grad.view(), factors.view()});

  const Arrays actual = starting_arrays(lookups.tables, options.optimizer);
  const npu::Memory grad_memory = upload(grad), factor_memory = upload(factors);
  std::array<int64_t, 3> firsts{};
  for (int64_t t = 0; t < std::ssize(lookups.tables); ++t) {
    const Table& table = lookups.tables[t];
    std::vector<npu::Memory> arrays;
    for (size_t i = 0; i < actual.size(); ++i) {
      const bool by_row = kinds_of(options.optimizer)[i] == StateKind::kRow;
      arrays.push_back(upload(actual[i], firsts[i], table.rows * (by_row ? 1 : table.dim)));
    }
    const int64_t frozen_row = t == 0 ? options.frozen_row : -1;
    const UploadedPlan plan(ascend::plan_update(batch, t, chip().vector_cores, frozen_row));
    update_table(plan, table, step, grad_memory, factor_memory, arrays);
    for (size_t i = 0; i < actual.size(); ++i) {
      download(arrays[i], actual[i], firsts[i]);
      firsts[i] += std::ssize(arrays[i].floats());
    }
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(is_close(actual[i], expected[i], summation_noise(DType::kFloat32))) << i;
  }
  return grad_memory.bytes_loaded();
}

/// Half of the ids are one row's, which several cores then share.
Lookups skewed_lookups(int64_t rows, int64_t dim, int64_t bags) {
  Lookups lookups{{{rows, dim}}, {0}};
  Random random(4);
  for (int64_t bag = 0; bag < bags; ++bag) {
    lookups.add_bag(10, [&] { return random.below(2) == 0 ? 21 : random.below(rows); });
  }
  return lookups;
}

using EmbeddingUpdate = OnEmulator;

TEST_F(EmbeddingUpdate, EveryOptimizerAndPooling) {
  for (const Pooling pooling : {Pooling::kSum, Pooling::kMean, Pooling::kNone}) {
    // Two features share a table, and no feature uses the last.
    const int64_t dim = pooling == Pooling::kNone ? 5 : 12;
    Lookups lookups = random_lookups({{40, 5}, {900, dim}, {3, 5}}, {0, 1, 0}, 60, 9);
    lookups.pooling = pooling;
    for (const Optimizer optimizer : kOptimizers) {
      check(lookups, {plain(optimizer)});
      check(lookups, {with_everything(optimizer), pooling != Pooling::kNone});
    }
  }
}

TEST_F(EmbeddingUpdate, AnyDim) {
  for (const Optimizer optimizer : kOptimizers) {
    for (const int64_t dim : {1, 8, 17, 104, 203}) {
      if (optimizer == kRowwiseAdagrad && dim > 104) continue;
      check(skewed_lookups(70, dim, 50), {with_everything(optimizer), true});
    }
  }
}

TEST_F(EmbeddingUpdate, RandomChipsBatchesAndDims) {
  for_each_seed(200, [](Dice& dice) {
    const Optimizer optimizer = kOptimizers[dice.below(kOptimizers.size())];
    const int64_t tile = ascend::update_tiling(chip(), 1, false, {int(optimizer)}).fold.tile_size;
    int64_t dim = dice.around({1, 8, 16, tile / 2, tile, 2 * tile});
    if (optimizer == kRowwiseAdagrad) dim = std::min(dim, tile);
    // An edge's target is a lookup's row. Those in use may have others between them.
    const EdgeList uses = graph_with_degrees(1, dice.degrees(tile, dim));
    const int64_t spacing = dice.pick({1, 1, 3, 17});
    Lookups lookups{{{uses.num_dst * spacing + 2, dim}},
                    {0},
                    dice.pick({Pooling::kSum, Pooling::kMean, Pooling::kNone})};
    int64_t next = 0;
    do {
      lookups.add_bag(std::min(dice.below(9), uses.size() - next),
                      [&] { return uses.edges[next++].target * spacing; });
    } while (next < uses.size());
    check(lookups, {dice.flip() ? plain(optimizer) : with_everything(optimizer),
                    lookups.pooling != Pooling::kNone && dice.flip(),
                    dice.pick({Route::kLaunch, Route::kOperator})});
  });
}

TEST_F(EmbeddingUpdate, AsAnOperator) {
  for (const Optimizer optimizer : kOptimizers) {
    check(skewed_lookups(70, 9, 50), {plain(optimizer), false, Route::kOperator});
    check(skewed_lookups(70, 9, 50), {with_everything(optimizer), true, Route::kOperator});
  }
}

TEST_F(EmbeddingUpdate, OnA910B) {
  npu::hardware() = {};
  for (const Optimizer optimizer : kOptimizers) {
    check(skewed_lookups(30, 2048, 2), {plain(optimizer)});
  }
  const auto gathered = check(skewed_lookups(3000, 4, 600), {plain(kRowwiseAdagrad)});
  EXPECT_EQ(gathered.size(), 48);
  EXPECT_LE(imbalance(gathered), 1.05);
}

TEST_F(EmbeddingUpdate, NoGradientAndNoStateLeaveARowAsItWas) {
  Lookups lookups{{{1, 8}}, {0}};
  lookups.add_bag(1, [] { return 0; });
  const UploadedPlan plan(ascend::plan_update(lookups.read(cpu_target("reference")), 0, 1));
  const std::vector<float> zeros(8), ones(8, 1);
  for (const Optimizer optimizer : {kAdagrad, kRowwiseAdagrad, kAdam}) {
    const std::vector arrays{npu::Memory(ones), npu::Memory(zeros),
                             optimizer == kAdam ? npu::Memory(zeros) : npu::Memory(0)};
    update_table(plan, lookups.tables[0], {plain(optimizer)}, npu::Memory(zeros), npu::Memory(0),
                 arrays);
    EXPECT_EQ(arrays[0].floats(), ones);
    EXPECT_EQ(arrays[1].floats(), zeros);
  }
}

TEST_F(EmbeddingUpdate, OneVectorCallUpdatesManyRows) {
  npu::hardware() = {.cores = 1};
  Lookups lookups{{{300, 8}}, {0}};
  int64_t row = 0;
  lookups.add_bag(300, [&] { return row++; });
  check(lookups, {plain(kAdam)});
  EXPECT_LT(npu::counts().vector_calls, 300 + 20);  // One for each id, to sum the gradients.
  EXPECT_EQ(npu::counts().stores, 3);
}

TEST_F(EmbeddingUpdate, BadArgumentsAreRefused) {
  const Batch batch = skewed_lookups(30, 4, 2).read(cpu_target("reference"));
  EXPECT_TRUE(throws("table must lie in [0, 1)", [&] { ascend::plan_update(batch, 1, 1); }));

  const UploadedPlan plan(ascend::plan_update(batch, 0, 1));
  const npu::Memory memory(4096);
  uint8_t* const at = memory.data();
  const auto refuses = [&](const char* text, const ascend::StepOptions& options, int64_t dim = 4) {
    return throws(text, [&] {
      ascend::launch_update(chip(), options, {plan.view(), dim, at, nullptr, at, at, nullptr, at},
                            nullptr);
    });
  };
  EXPECT_TRUE(refuses("optimizer must be", {int(kLamb)}));
  EXPECT_TRUE(refuses("takes no first_state", {ascend::kSgd}));
  EXPECT_TRUE(refuses("second_state is missing", {ascend::kAdam}));
  EXPECT_TRUE(refuses("dim must be at most 104", {ascend::kRowwiseAdagrad}, 105));
  EXPECT_TRUE(refuses("learning_rate must be", {.learning_rate = -1}));
  EXPECT_TRUE(refuses("beta2 must be", {.beta2 = 1}));
  EXPECT_TRUE(refuses("step must be", {.step = 0}));
  EXPECT_TRUE(throws("plan.stages is missing", [&] {
    ascend::launch_update(chip(), {}, {{1}, 4, at, nullptr, at, nullptr, nullptr, at}, nullptr);
  }));
}

}  // namespace
}  // namespace rowfold::test
