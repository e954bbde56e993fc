#include "rowfold/embedding.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "core/kernels.h"
#include "core/runtime/parallel.h"

namespace rowfold {
namespace {

// Checks the flat arrays of one call.
class Validator {
 public:
  Validator(const Batch& batch, const ArrayView& weights)
      : plan_(batch.plan()), dtype_(weights.dtype) {
    Check("weights", weights, plan_.device, "the batch's").floating();
    flat("weights", weights, dtype_, plan_.total_weights);
  }

  void* sums(std::string_view name, const ArrayView& array, int64_t size) {
    return flat(name, array, accumulator_of(dtype_), size);
  }

  void* sample_weights(const ArrayView& array) {
    return array ? sums("per_sample_weights", array, plan_.view.num_ids) : nullptr;
  }

  void* state(std::string_view name, const ArrayView& array, StateKind kind) {
    if (kind == StateKind::kNone && array) {
      throw std::invalid_argument("this optimizer takes no " + std::string(name));
    }
    if (kind == StateKind::kNone) return nullptr;
    return sums(name, array, kind == StateKind::kRow ? plan_.view.total_rows : plan_.total_weights);
  }

  void* flat(std::string_view name, const ArrayView& array, DType dtype, int64_t size) {
    const Check check(name, array, plan_.device, "the batch's");
    check.dtype(dtype).shape({size}).contiguous();
    seen_.emplace_back(name, &array);
    return array.data;
  }

  void check_written(std::initializer_list<const ArrayView*> outputs) const {
    for (const auto& [name, array] : seen_) {
      for (const ArrayView* output : outputs) {
        if (output != array) Check(name, *array, plan_.device).apart_from({output});
      }
    }
  }

 private:
  const BatchPlan& plan_;
  DType dtype_;
  std::vector<std::pair<std::string_view, const ArrayView*>> seen_;
};

void check_range(const char* name, double value, double limit = INFINITY) {
  if (value >= 0 && value < limit) return;
  throw std::invalid_argument(std::string(name) + " must be at least 0 and " +
                              (limit == 1 ? "below 1" : "finite") + ", got " +
                              std::to_string(value));
}

UpdateRule<double> rule_of(const UpdateOptions& o) {
  check_range("learning_rate", o.learning_rate);
  check_range("eps", o.eps);
  check_range("beta1", o.beta1, 1);
  check_range("beta2", o.beta2, 1);
  check_range("weight_decay", o.l2_decay);
  check_range("weight_decay", o.weight_decay);
  check_range("max_gradient", o.max_gradient);
  check_range("max_norm", o.max_norm);
  if (o.step < 1)
    throw std::invalid_argument("step must be at least 1, got " + std::to_string(o.step));
  const auto step = static_cast<double>(o.step);
  return {.optimizer = o.optimizer,
          .states = state_kinds(o.optimizer),
          .learning_rate = o.ascends ? -o.learning_rate : o.learning_rate,
          .eps = o.eps,
          .first = {o.beta1, 1 - o.beta1, 1 / (1 - std::pow(o.beta1, step))},
          .second = {o.beta2, 1 - o.beta2, 1 / (1 - std::pow(o.beta2, step))},
          .l2_decay = o.l2_decay,
          .weight_decay = o.weight_decay,
          .max_norm = o.max_norm,
          .skips_zero_rows = o.skips_zero_rows};
}

UpdateProblem problem_of(const BatchUpdate& update) {
  const auto& [batch, options, args] = update;
  const BatchView& view = batch.plan().view;
  Validator arrays(batch, args.weights);
  if (args.owners) arrays.flat("owners", args.owners, DType::kInt32, view.total_rows);
  const Buffer<uint32_t>* const sorted = batch.plan().sorted.peek();
  const UpdateProblem problem{
      .batch = view,
      .dtype = args.weights.dtype,
      .rule = rule_of(options),
      .max_gradient = options.max_gradient == 0 ? INFINITY : options.max_gradient,
      .frozen_row = options.frozen_row,
      .rounds_stochastically = options.stochastic_rounding,
      .rounding_seed = mix_bits(options.rounding_seed),
      .weights = args.weights.data,
      .first_state = arrays.state("first_state", args.first_state, first_state(options.optimizer)),
      .second_state =
          arrays.state("second_state", args.second_state, second_state(options.optimizer)),
      .grad_out = arrays.sums("grad_out", args.grad_out, batch.out_size()),
      .sample_weights = arrays.sample_weights(args.sample_weights),
      .owners = static_cast<uint32_t*>(args.owners.data),
      .sorted = sorted != nullptr ? sorted->data() : nullptr};
  arrays.check_written({&args.weights, &args.first_state, &args.second_state, &args.owners});
  return problem;
}

int64_t cost_of(const UpdateProblem& problem) {
  return update_cost(problem.batch.num_ids, problem.batch.max_dim);
}

bool share_weights(std::span<const BatchUpdate> updates) {
  std::vector<const ArrayView*> all;
  for (const BatchUpdate& update : updates) all.push_back(&update.args.weights);
  std::ranges::sort(all, std::less{}, &ArrayView::data);
  const auto overlap = [](const ArrayView* a, const ArrayView* b) { return may_overlap(*a, *b); };
  return std::ranges::adjacent_find(all, overlap) != all.end();
}

}  // namespace

void lookup(const Batch& batch, const LookupArgs& args, const Context& context) {
  Validator arrays(batch, args.weights);
  LookupProblem problem{.batch = batch.plan().view,
                        .dtype = args.weights.dtype,
                        .weights = args.weights.data,
                        .sample_weights = arrays.sample_weights(args.sample_weights),
                        .out = arrays.sums("out", args.out, batch.out_size())};
  arrays.check_written({&args.out});
  const BatchPlan& plan = batch.plan();
  const auto run = kernels(plan.device, context).lookup;
  if (args.precedes_update && plan.device != Device{} && context.deterministic) {
    plan.sorted.get([&] {
      Buffer<uint32_t> sorted(*context.allocator, 2 * plan.view.num_ids);
      problem.sorted = sorted.data();
      if (problem.sorted != nullptr) run(problem, context);
      return sorted;
    });
  }
  if (problem.sorted == nullptr) run(problem, context);
}

void sample_weight_gradient(const Batch& batch, const SampleWeightGradientArgs& args,
                            const Context& context) {
  Validator arrays(batch, args.weights);
  if (args.wanted) {
    arrays.flat("feature_requires_grad", args.wanted, DType::kInt32, batch.plan().num_features);
  }
  const SampleWeightProblem problem{
      .batch = batch.plan().view,
      .dtype = args.weights.dtype,
      .weights = args.weights.data,
      .grad_out = arrays.sums("grad_out", args.grad_out, batch.out_size()),
      .wanted = static_cast<const int32_t*>(args.wanted.data),
      .out = arrays.sums("out", args.out, batch.num_ids())};
  arrays.check_written({&args.out});
  kernels(batch.plan().device, context).sample_weight_gradient(problem, context);
}

void update(const Batch& batch, const UpdateOptions& options, const UpdateArgs& args,
            const Context& context) {
  const BatchUpdate one{batch, options, args};
  update_each({&one, 1}, context);
}

void update_each(std::span<const BatchUpdate> updates, const Context& context) {
  std::vector<UpdateProblem> problems;
  int64_t total = 0;
  for (const BatchUpdate& update : updates) {
    if (update.batch.plan().device != updates[0].batch.plan().device) {
      throw std::invalid_argument("the batches of one call must be on one device");
    }
    const UpdateProblem problem = problem_of(update);
    if (problem.batch.num_ids > 0) problems.push_back(problem);
    total += cost_of(problem);
  }
  if (problems.empty()) return;
  const Device device = updates[0].batch.plan().device;
  const auto run = kernels(device, context).update;
  const bool is_serial = device.kind != Device::Kind::kCpu || share_weights(updates);
  const int threads = is_serial ? 1 : threads_for(total, context.threads);
  std::ranges::stable_sort(problems, std::greater{}, cost_of);
  // All threads share an update that would otherwise keep some of them waiting.
  const UpdateProblem* next = problems.data();
  for (; total > 0 && (threads == 1 || cost_of(*next) * threads > total); ++next) {
    run(*next, context);
    total -= cost_of(*next);
  }
  if (total == 0) return;  // Or it could run out of memory after its work was done.
  parallel_tasks(problems.data() + problems.size() - next, threads,
                 [&](int64_t i, int) { run(next[i], {1, context.allocator}); });
}

}  // namespace rowfold
