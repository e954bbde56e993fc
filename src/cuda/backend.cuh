// The back end's entry points. Each runs with its device already current.
#pragma once

#include "core/cuda_backend.h"
#include "cuda/runtime.cuh"

namespace rowfold::cuda {

Plan plan_edges(const ArrayView& edge_index, int64_t num_src, int64_t num_dst,
                const Context& context);
Plan plan_csr(const ArrayView& indptr, const ArrayView& indices, int64_t num_src,
              const Context& context);
Plan plan_self_loops(const PlanView& plan, const Context& context);
std::optional<Plan> plan_prefix(const Prefix& wanted, const Context& context);
void unplan_edges(const PlanView& plan, const ArrayView& edge_index, const Context& context);
void degree_powers(const DegreePowers& powers, const Context& context);
/// Completes a plan whose edges are filled in, and waits for it.
void schedule(Plan& plan, const Context& context);

void aggregate(const AggregateProblem& problem, const Context& context);
void extremum_backward(const ExtremumBackwardProblem& problem, const Context& context);
void statistics(const StatisticsProblem& problem, const Context& context);
void aggregate_relu(const ReluProblem& problem, const Context& context);
void aggregate_relu_backward(const ReluProblem& problem, const Context& context);
void quantize(const QuantizeProblem& problem, const Context& context);
void aggregate_quantized(const QuantizedProblem& problem, const Context& context);
void edge_dot(const EdgeDotProblem& problem, const Context& context);
void attention(const AttentionProblem& problem, const Context& context);
void attention_backward(const AttentionBackwardProblem& problem, const Context& context);

void read_batch(const BatchArgs& args, const BatchPlan& plan, const Context& context);
void lookup(const LookupProblem& problem, const Context& context);
void sample_weight_gradient(const SampleWeightProblem& problem, const Context& context);
void update(const UpdateProblem& problem, const Context& context);

void* load_message(const void* image, const Context& context);
void run_message(const CompiledMessage& message, const PlanView& plan,
                 std::span<const ArrayView> arrays, const Context& context);

void search(const DeviceSearch& problem, const Context& context);
void farthest(const PointColumns& points, const int64_t* places, int64_t* chosen,
              const Context& context);

void fingerprint(const ArrayView& indices, uint64_t* words, bool compares, const Context& context);
void spoil_if_stale(Rows out, int64_t rows, int64_t columns, DType dtype, const Context& context);

CudaPaths& paths();

}  // namespace rowfold::cuda
