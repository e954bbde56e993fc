#include "rowfold/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/attention_inputs.h"
#include "core/check.h"
#include "core/dropout.h"
#include "core/kernels.h"

namespace rowfold {
namespace {

template <class Array>
constexpr std::array kInputs{
    &AttentionInputsOf<Array>::src,        &AttentionInputsOf<Array>::dst,
    &AttentionInputsOf<Array>::value,      &AttentionInputsOf<Array>::att,
    &AttentionInputsOf<Array>::edge_feat,  &AttentionInputsOf<Array>::edge_projection,
    &AttentionInputsOf<Array>::edge_query, &AttentionInputsOf<Array>::edge_score,
    &AttentionInputsOf<Array>::edge_weight};

template <class Array>
constexpr std::array kOutputs{&AttentionOutputsOf<Array>::out, &AttentionOutputsOf<Array>::edge_out,
                              &AttentionOutputsOf<Array>::weights,
                              &AttentionOutputsOf<Array>::softmax};

AttentionInputsOf<Rows> rows_of(const AttentionInputs& arrays) {
  AttentionInputsOf<Rows> rows;
  for (size_t i = 0; i < kInputs<Rows>.size(); ++i) {
    rows.*kInputs<Rows>[i] = rows_of(arrays.*kInputs<ArrayView>[i]);
  }
  return rows;
}

AttentionOutputsOf<Rows> rows_of(const AttentionOutputs& arrays) {
  return {rows_of(arrays.out), rows_of(arrays.edge_out), rows_of(arrays.weights),
          rows_of(arrays.softmax)};
}

// Checks a call's arrays, and works out its sizes from them.
class Validator {
 public:
  Validator(const Graph& graph, const AttentionOptions& options, const AttentionInputs& inputs)
      : graph_(graph), in_(inputs) {
    p_.score = options.score;
    p_.negative_slope = options.negative_slope;
    p_.scale = options.scale;
    p_.dropout = make_dropout(options.dropout, options.seed, graph.device());
    check_score_inputs();
    if (in_.edge_score) check_per_edge("edge_score", in_.edge_score);
    if (in_.edge_weight) check_per_edge("edge_weight", in_.edge_weight);
    for (const auto input : kInputs<ArrayView>) {
      if (in_.*input && std::find(seen_.begin(), seen_.end(), &(in_.*input)) == seen_.end()) {
        throw std::invalid_argument("an input was given that this score function does not take");
      }
    }
    p_.in = rows_of(inputs);
    if (p_.score == Score::kGatv2) p_.in.value = p_.in.src;
  }

  const AttentionProblem& problem() const { return p_; }

  void check_outputs(const AttentionOutputs& results, bool with_softmax) {
    const int64_t rows = graph_.num_dst();
    expect(p_.score != Score::kNone, "out", results.out, p_.dtype, {rows, p_.heads, p_.value_size});
    expect(static_cast<bool>(in_.edge_query), "edge_out", results.edge_out, p_.dtype,
           {rows, p_.heads, p_.edge_size});
    if (results.weights) check_per_edge("weights", results.weights);
    expect(with_softmax, "softmax", results.softmax, accumulator(), {rows, p_.heads, 2});
  }

  void check_gradient(const ArrayView& gradient, const ArrayView& input) {
    if (!gradient) return;
    expect(static_cast<bool>(input), "a gradient", gradient, input.dtype,
           with_rows(input.shape[0], input));
    check_writable(gradient);
  }

  void check_writable(const ArrayView& output) const {
    if (!output) return;
    const Check check("an output", output, graph_.device());
    for (const ArrayView* other : seen_) {
      if (other != &output) check.apart_from({other});
    }
  }

 private:
  DType accumulator() const { return accumulator_of(p_.dtype); }

  Check check(std::string_view name, const ArrayView& array) {
    seen_.push_back(&array);
    return {name, array, graph_.device()};
  }

  void expect(bool wanted, std::string_view name, const ArrayView& array, DType dtype,
              const Shape& shape) {
    if (wanted) check(name, array).dtype(dtype).shape(shape).dense_rows();
    if (!wanted && array) check(name, array).fail("be left out", shape_text(array));
  }

  void check_per_edge(std::string_view name, const ArrayView& array) {
    check(name, array).dtype(accumulator()).shape({graph_.num_edges(), p_.heads}).dense_rows();
  }

  // The values set the dtype and the number of heads.
  void check_values(std::string_view name, const ArrayView& value) {
    check(name, value)
        .floating()
        .ndim(3, 3, "[num_src, H, D]")
        .rows(graph_.num_src(), "source")
        .dense_rows();
    p_.dtype = value.dtype;
    p_.heads = value.shape[1];
    p_.value_size = value.shape[2];
  }

  void check_score_inputs() {
    switch (p_.score) {
      case Score::kNone:
        return check_softmax();
      case Score::kGat:
        return check_gat();
      case Score::kGatv2:
        return check_gatv2();
      case Score::kDot:
        return check_dot();
    }
  }

  void check_softmax() {
    check("score", in_.edge_score).floating().ndim(2, 2, "[E, H]").rows(graph_.num_edges(), "edge");
    p_.dtype = in_.edge_score.dtype;
    p_.heads = in_.edge_score.shape[1];
  }

  void check_gat() {
    check_values("value", in_.value);
    p_.key_size = 1;
    expect(true, "src_score", in_.src, accumulator(), {graph_.num_src(), p_.heads});
    expect(true, "dst_score", in_.dst, accumulator(), {graph_.num_dst(), p_.heads});
    if (in_.edge_feat) check_per_edge("edge_feat", in_.edge_feat);
  }

  void check_gatv2() {
    check_values("x_src", in_.src);
    p_.key_size = p_.value_size;
    expect(true, "x_dst", in_.dst, p_.dtype, {graph_.num_dst(), p_.heads, p_.key_size});
    expect(true, "att", in_.att, accumulator(), {p_.heads, p_.key_size});
    if (!in_.edge_feat) return;
    if (!in_.edge_projection) return check_edge_feat(p_.key_size, true);
    p_.projects = true;
    check_edge_feat(in_.edge_projection.shape[0], false);
    expect(true, "edge_projection", in_.edge_projection, accumulator(),
           {p_.edge_size, p_.heads, p_.key_size});
  }

  void check_dot() {
    check_values("value", in_.value);
    check("key", in_.src).ndim(3, 3, "[num_src, H, D]");
    p_.key_size = in_.src.shape[2];
    expect(true, "key", in_.src, p_.dtype, {graph_.num_src(), p_.heads, p_.key_size});
    expect(true, "query", in_.dst, p_.dtype, {graph_.num_dst(), p_.heads, p_.key_size});
    if (!in_.edge_feat) return;
    check_edge_feat(in_.edge_query.shape[2], in_.edge_feat.ndim != 2);
    expect(true, "edge_query", in_.edge_query, p_.dtype,
           {graph_.num_dst(), p_.heads, p_.edge_size});
  }

  void check_edge_feat(int64_t size, bool for_each_head) {
    p_.edge_size = size;
    p_.edge_heads = for_each_head ? p_.heads : 1;
    const int64_t edges = graph_.num_edges();
    expect(true, "edge_feat", in_.edge_feat, p_.dtype,
           for_each_head ? Shape{edges, p_.heads, size} : Shape{edges, size});
  }

  const Graph& graph_;
  const AttentionInputs& in_;
  AttentionProblem p_;
  std::vector<const ArrayView*> seen_;
};

}  // namespace

void check_attention_inputs(const Graph& graph, const AttentionOptions& options,
                            const AttentionInputs& inputs) {
  const Validator validator(graph, options, inputs);
}

void attention(const Graph& graph, const AttentionOptions& options, const AttentionInputs& inputs,
               const AttentionOutputs& outputs, const Context& context) {
  Validator validator(graph, options, inputs);
  validator.check_outputs(outputs, true);
  for (const auto output : kOutputs<ArrayView>) validator.check_writable(outputs.*output);

  AttentionProblem problem = validator.problem();
  if (problem.heads == 0) return;
  problem.plan = graph.by_target(context);
  problem.out = rows_of(outputs);
  kernels(graph.device(), context).attention(problem, context);
}

void attention_backward(const Graph& graph, const AttentionOptions& options,
                        const AttentionInputs& inputs, const AttentionOutputs& outputs,
                        const AttentionOutputs& grad_outputs, const AttentionInputs& grad_inputs,
                        const Context& context) {
  Validator validator(graph, options, inputs);
  validator.check_outputs(outputs, true);
  validator.check_outputs(grad_outputs, false);
  if (grad_outputs.weights && !outputs.weights) {
    throw std::invalid_argument("the gradient of weights needs the weights themselves");
  }
  for (const auto input : kInputs<ArrayView>) {
    validator.check_gradient(grad_inputs.*input, inputs.*input);
  }

  AttentionBackwardProblem problem{validator.problem()};
  problem.plan = graph.by_target(context);
  problem.out = rows_of(outputs);
  problem.grad_out = rows_of(grad_outputs);
  problem.grad_in = rows_of(grad_inputs);
  for (const auto input : kInputs<ArrayView>) {
    if (!(grad_inputs.*input)) continue;
    const bool of_source = input == &AttentionInputs::src || input == &AttentionInputs::value;
    (of_source ? problem.for_sources : problem.for_targets) = true;
  }
  if (problem.for_sources) problem.transpose = graph.by_source(context);
  kernels(graph.device(), context).attention_backward(problem, context);
}

}  // namespace rowfold
