#include <tuple>

#include "cuda/backend.cuh"

namespace rowfold::cuda {
namespace {

// Each forward pass's results: see staleness.cu.
void spoil(const AggregateProblem& p, const Context& context) {
  spoil_if_stale(p.out, p.plan.num_rows, p.heads * p.head_size, p.dtype, context);
}
void spoil(const QuantizedProblem& p, const Context& context) {
  spoil_if_stale(p.out, p.plan.num_rows, p.heads * p.head_size, DType::kFloat32, context);
}
void spoil(const StatisticsProblem& p, const Context& context) {
  for (const Rows out : {p.sum, p.average, p.smallest, p.largest, p.variance, p.deviation}) {
    spoil_if_stale(out, p.plan.num_rows, p.heads * p.head_size, p.dtype, context);
  }
}
void spoil(const ReluProblem& p, const Context& context) {
  spoil_if_stale(p.out, p.plan.num_rows, p.width, p.dtype, context);
}
void spoil(const EdgeDotProblem& p, const Context& context) {
  spoil_if_stale({p.out}, 1, p.plan.num_edges * p.heads, accumulator_of(p.dtype), context);
}
void spoil(const AttentionProblem& p, const Context& context) {
  spoil_if_stale(p.out.out, p.plan.num_rows, p.heads * p.value_size, p.dtype, context);
  spoil_if_stale(p.out.weights, p.plan.num_edges, p.heads, accumulator_of(p.dtype), context);
}

void spoil_matrix(const ArrayView& out, const Context& context) {
  spoil_if_stale(rows_of(out), out.shape[0], out.shape[1], out.dtype, context);
}

template <auto kFunction, class Problem>
void then_spoil(const Problem& problem, const Context& context) {
  const DeviceScope scope(context);
  kFunction(problem, context);
  spoil(problem, context);
}

// An entry point, run on the device of its last argument: the context.
template <auto kFunction, class... Arguments>
auto on_device(Arguments... arguments) {
  const DeviceScope scope(std::get<sizeof...(arguments) - 1>(std::tie(arguments...)));
  return kFunction(arguments...);
}

template <auto kFunction, class Result, class... Arguments>
constexpr auto entry_for(Result (*)(Arguments...)) -> Result (*)(Arguments...) {
  return on_device<kFunction, Arguments...>;
}

template <auto kFunction>
constexpr auto entry() {
  return entry_for<kFunction>(kFunction);
}

}  // namespace

CudaPaths& paths() {
  static CudaPaths paths;
  return paths;
}

}  // namespace rowfold::cuda

const rowfold::CudaBackend* rowfold_cuda_backend() {
  using namespace rowfold::cuda;
  static const rowfold::CudaBackend backend{
      .version = rowfold::kCudaBackendVersion,
      .toolkit_version = CUDART_VERSION,
      .architectures = ROWFOLD_CUDA_ARCHITECTURES,
      .planner = {entry<plan_edges>(), entry<plan_csr>(), entry<plan_self_loops>(),
                  entry<plan_prefix>(), entry<unplan_edges>(), entry<degree_powers>(),
                  entry<read_batch>()},
      .kernels = {.name = "cuda",
                  .aggregate = then_spoil<aggregate>,
                  .extremum_backward = entry<extremum_backward>(),
                  .edge_dot = then_spoil<edge_dot>,
                  .attention = then_spoil<attention>,
                  .attention_backward = entry<attention_backward>(),
                  .lookup = entry<lookup>(),
                  .sample_weight_gradient = entry<sample_weight_gradient>(),
                  .update = entry<update>(),
                  .statistics = then_spoil<statistics>,
                  .aggregate_relu = then_spoil<aggregate_relu>,
                  .aggregate_relu_backward = entry<aggregate_relu_backward>(),
                  .quantize = entry<quantize>(),
                  .aggregate_quantized = then_spoil<aggregate_quantized>},
      .paths = &paths(),
      .fingerprint = entry<fingerprint>(),
      .spoil = entry<spoil_matrix>(),
      .load_message = entry<load_message>(),
      .run_message = entry<run_message>(),
      .search = entry<search>(),
      .farthest = entry<farthest>()};
  return &backend;
}
