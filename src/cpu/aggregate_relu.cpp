// The forward pass is a sweep by target. The backward pass is one sweep by source, which finds the
// same activations again. Each reads a node's row and the edge's own features for every edge.
#include "cpu/edge_features.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

template <class T, bool kBackward>
class ReluPass final : public Pass<Acc<T>> {
 public:
  using A = Acc<T>;

  explicit ReluPass(const ReluProblem& problem)
      : p_(problem),
        features_(problem.in.edge_feat),
        projection_(problem.in.edge_projection),
        grad_features_(problem.grad_in.edge_feat),
        grad_projection_(problem.grad_in.edge_projection),
        sums_(kBackward ? problem.grad_in.x : problem.out) {}

  void run(const Context& context) const {
    const int64_t rows = p_.projects ? p_.edge_size : 0;
    const int64_t row_size = padded<A>(p_.width);
    const PassSizes sizes{.feat = rows,
                          .projected = p_.projects ? p_.width : 0,
                          .totals = grad_projection_ ? rows * row_size : 0,
                          .work = (2 + rows / 4) * p_.width};
    sweep_blocks(p_.plan, *this, sizes, context);
  }

  int64_t state_size() const override { return padded<A>(p_.width); }

  [[gnu::flatten]] void add(const Block<A>& block, A* state) const override {
    if (!p_.projects) {
      const auto features = gather(features_, 0, block.edge_ids);
      return add_edges(
          block, state, [&](int j, auto span) { return features.fetch(j, span); },
          [&](int j, auto span, Vec<A> grad) {
            if (grad_features_) store(grad_features_[block.edge_ids[j]], span, grad);
          });
    }
    stage_features(block, features_);
    project_features(block, projection_);
    add_edges(
        block, state, [&](int j, auto span) { return load(block.projected[j], span); },
        [&](int j, auto span, Vec<A> grad) { store(block.projected[j], span, grad); });
    if (kBackward && grad_projection_) add_projection_gradient(block, block.totals);
    if (kBackward && grad_features_) {
      unproject_gradients(block, projection_);
      write_edge_rows(block, block.grad_feat, grad_features_);
    }
  }

  void merge(A* state, const A* later) const override { add_row(later, state, state_size()); }

  [[gnu::flatten]] void finish(int64_t row, A* state) const override {
    if (sums_) copy_row(state, sums_[row], p_.width);
  }

  void finish_totals(const A* totals) const override {
    for (int64_t k = 0; k < p_.edge_size; ++k) {
      copy_row(totals + k * padded<A>(p_.width), grad_projection_[k], p_.width);
    }
  }

 private:
  template <class Feature, class Keep>
  void add_edges(const Block<A>& block, A* state, const Feature& feature,
                 const Keep& keep_gradient) const {
    const Matrix<const T> x(p_.in.x);
    const auto others = gather(kBackward ? Matrix<const T>(p_.out) : x, 0, block.neighbors);
    for_each_span<A>(p_.width, [&](auto span) {
      const Whole at{span.offset};
      const Vec<A> own = kBackward ? load(x[block.row], span) : Vec<A>{};
      Vec<A> sum = load(state, at);
      for (int j = 0; j < block.count; ++j) {
        const Vec<A> other = others.fetch(j, span);
        const Vec<A> z = (kBackward ? own : other) + feature(j, span);
        const Vec<A> term = z <= 0 ? Vec<A>{} : kBackward ? other : z;
        sum += term;
        if constexpr (kBackward) keep_gradient(j, span, term);
      }
      store(state, at, sum);
    });
  }

  const ReluProblem& p_;
  Matrix<const T> features_;
  Matrix<const A> projection_;
  Matrix<T> grad_features_;
  Matrix<A> grad_projection_;
  Matrix<T> sums_;
};

}  // namespace

void aggregate_relu(const ReluProblem& problem, const Context& context) {
  visit_float(problem.dtype, [&]<class T>(T) { ReluPass<T, false>(problem).run(context); });
}

void aggregate_relu_backward(const ReluProblem& problem, const Context& context) {
  visit_float(problem.dtype, [&]<class T>(T) { ReluPass<T, true>(problem).run(context); });
}

}  // namespace rowfold::ROWFOLD_TARGET
