// The specification: serial loops in double precision, against which every back end is tested.
#pragma once

#include "core/kernels.h"

namespace rowfold::reference {

void aggregate(const AggregateProblem& problem, const Context& context);
void extremum_backward(const ExtremumBackwardProblem& problem, const Context& context);
void statistics(const StatisticsProblem& problem, const Context& context);
void aggregate_relu(const ReluProblem& problem, const Context& context);
void aggregate_relu_backward(const ReluProblem& problem, const Context& context);
void edge_dot(const EdgeDotProblem& problem, const Context& context);
void attention(const AttentionProblem& problem, const Context& context);
void attention_backward(const AttentionBackwardProblem& problem, const Context& context);
void lookup(const LookupProblem& problem, const Context& context);
void sample_weight_gradient(const SampleWeightProblem& problem, const Context& context);
void update(const UpdateProblem& problem, const Context& context);
void quantize(const QuantizeProblem& problem, const Context& context);
void aggregate_quantized(const QuantizedProblem& problem, const Context& context);
void multiply(const DenseProblem& problem, const Context& context);
void aggregate_linear(const LinearProblem& problem, const Context& context);
bool spgemm_lengths(const SpgemmProblem& problem, const Context& context);
bool spgemm(const SpgemmProblem& problem, const Context& context);
void run_message(const MessageProblem& problem, const Context& context);
void dropout(const DropoutProblem& problem, const Context& context);
void search(const SearchTask& task);
void farthest(const FarthestTask& task);
uint32_t gather_probe(const GatherProbeProblem& problem, const Context& context);

}  // namespace rowfold::reference
