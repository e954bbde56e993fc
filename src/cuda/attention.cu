// Chooses attention's path, and puts its launches in order.
#include "cuda/attention/passes.cuh"
#include "cuda/backend.cuh"
#include "cuda/tiling.cuh"

namespace rowfold::cuda {
namespace {

// The same for both passes of a call, which therefore agree on the logits.
bool takes_tiles(const AttentionArgs& p, const Context& context) {
  // A tile gathers a row once for its whole window, but does the arithmetic of all 16 rows.
  constexpr double kLeastReuse = 8;
  constexpr int64_t kLeastMeanDegree = 32;
  const CudaPath preferred = paths().preferred;
  if ((preferred != CudaPath::kAuto && preferred != CudaPath::kTiles) || !fits_tiles(p))
    return false;
  return preferred == CudaPath::kTiles || (p.plan.num_edges >= kLeastMeanDegree * p.plan.num_rows &&
                                           tile_reuse(p.plan, context) >= kLeastReuse);
}

void run(const AttentionArgs& problem, Direction direction, const Context& context) {
  const bool tiles = takes_tiles(problem, context);
  const Buffer<int> failed(*context.allocator, tiles ? 1 : 0);
  fill_bytes(failed.data(), failed.size(), 0, context);
  if (tiles) run_tiles(problem, direction, failed.data(), context);
  const auto rows = direction == Direction::kForward    ? forward_rows
                    : direction == Direction::kByTarget ? target_rows
                                                        : source_rows;
  rows(problem, failed.data(), context);
  paths().count(tiles ? CudaPath::kTiles : CudaPath::kRows);
}

// Where the targets' scalars are all that GAT's sweep by target would serve, it can be left out, at
// the price of a number for each edge and head. Those may take twice the room of the values.
bool spares_targets(const AttentionArgs& p) {
  const auto& wanted = p.grad_in;
  const bool of_edges = wanted.edge_feat.data != nullptr || wanted.edge_score.data != nullptr ||
                        wanted.edge_weight.data != nullptr;
  return p.score == Score::kGat && p.for_sources && wanted.dst.data != nullptr && !of_edges &&
         p.plan.num_edges <= 2 * p.plan.num_cols * p.value_size;
}

}  // namespace

void attention(const AttentionProblem& problem, const Context& context) {
  run(AttentionArgs({problem}), Direction::kForward, context);
}

void attention_backward(const AttentionBackwardProblem& problem, const Context& context) {
  AttentionArgs p(problem);
  const bool is_double = p.dtype == DType::kFloat64;
  const int64_t record = is_double ? sizeof(Record<double>) : sizeof(Record<float>);
  const int64_t edge_record = is_double ? sizeof(EdgeRecord<double>) : sizeof(EdgeRecord<float>);
  const bool of_edges = needs_edge_gradients(p);
  const Buffer<std::byte> records(*context.allocator, p.plan.num_rows * p.heads * record);
  const Buffer<std::byte> edge_records(*context.allocator,
                                       of_edges ? p.plan.num_edges * p.heads * edge_record : 0);
  p.records = records.data();
  p.edge_records = edge_records.data();
  const bool spares = spares_targets(p);
  const Buffer<std::byte> terms(*context.allocator,
                                spares ? p.plan.num_edges * p.heads * (is_double ? 8 : 4) : 0);
  p.target_terms = {terms.data(), p.heads};

  fill_records(p, context);
  if (p.for_targets && !spares) run(p, Direction::kByTarget, context);
  if (of_edges) edge_gradients(p, context);
  if (p.for_sources) run(p, Direction::kBySource, context);
  if (spares) sum_target_terms(p, context);
}

}  // namespace rowfold::cuda
