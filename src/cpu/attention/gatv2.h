// GATv2's score (Brody, Alon and Yahav), with edge features projected inside the kernel.
#pragma once

#include "cpu/attention/scorer.h"

namespace rowfold::ROWFOLD_TARGET {

template <class T>
class Gatv2Scorer final : public Scorer<T> {
 public:
  using A = Acc<T>;
  using Scorer<T>::Scorer;

  // The gradients of att, then of each row of the projection.
  int64_t num_totals() const override {
    if (this->by_source_) return 0;
    return this->heads_ * padded<A>(this->size_) +
           (projects() ? this->p_.edge_size * padded<A>(width()) : 0);
  }

  void add_gradient(const Block<A>& block, A* state) const override {
    if (has_features()) {
      this->by_source_ ? add_gradient<true, false>(block, state)
                       : add_gradient<true, true>(block, state);
      if (!this->by_source_) add_feature_gradient(block);
    } else {
      this->by_source_ ? add_gradient<false, false>(block, state)
                       : add_gradient<false, true>(block, state);
    }
  }

  [[gnu::flatten]] void finish_gradient(int64_t row, const A* state,
                                        const A* grad_value) const override {
    const Matrix<T> grad(this->grad_own_);
    const int64_t size = this->size_;
    for (int64_t head = 0; grad && head < this->heads_; ++head) {
      const int64_t first = head * padded<A>(size);
      for_each_span<A>(size, [&](auto span) {
        const Whole at{first + span.offset};
        const Vec<A> as_value = grad_value != nullptr ? load(grad_value, at) : Vec<A>{};
        store(grad[row] + head * size, span, fma(load(state, at), load(att(head), span), as_value));
      });
    }
  }

  void finish_totals(const A* totals) const override {
    const Matrix<A> grad_att(this->grad_.att);
    const Matrix<A> grad_projection(this->grad_.edge_projection);
    const int64_t head_size = padded<A>(this->size_);
    for (int64_t head = 0; grad_att && head < this->heads_; ++head) {
      copy_row(totals + head * head_size, grad_att[head], this->size_);
    }
    for (int64_t k = 0; grad_projection && k < this->p_.edge_size; ++k) {
      copy_row(totals + this->heads_ * head_size + k * padded<A>(width()), grad_projection[k],
               width());
    }
  }

 private:
  int64_t width() const { return this->heads_ * this->size_; }
  bool has_features() const { return this->p_.edge_size > 0; }
  bool projects() const { return this->p_.projects; }
  const A* att(int64_t head) const { return Matrix<const A>(this->p_.in.att)[head]; }
  Matrix<A> features(const Block<A>& block) const {
    return projects() ? block.projected : block.feat;
  }

  void scores(const Block<A>& block) const override {
    if (!has_features()) return scores<false>(block);
    if (projects()) project_features(block, Matrix<const A>(this->p_.in.edge_projection));
    scores<true>(block);
  }

  template <bool kFeatures>
  [[gnu::flatten]] void scores(const Block<A>& block) const {
    const auto slope = static_cast<A>(this->p_.negative_slope);
    const T* own = this->own(block);
    // A span counts columns from the row's start, not from its head's.
    const Matrix<const A> weights(att(0), this->p_.in.att.stride - this->size_);
    const auto others = this->others(block);
    sum_heads(block.count, {this->heads_, this->size_}, block.logits, [&](int j) {
      return [=, other = others.fetcher(j), feat = features(block)[j]](int64_t head, auto span,
                                                                       Vec<A> sum) {
        Vec<A> z = load(own, span) + other(span);
        if constexpr (kFeatures) z += load(feat, span);
        return fma(load(weights[head], span), z > 0 ? z : z * slope, sum);
      };
    });
  }

  // The state sums the gradient of each activation short of its factor att, which is applied once
  // at the end. By target, the features are overwritten with their gradients.
  template <bool kFeatures, bool kByTarget>
  [[gnu::flatten]] void add_gradient(const Block<A>& block, A* state) const {
    const int64_t size = this->size_;
    const auto slope = static_cast<A>(this->p_.negative_slope);
    for (int64_t head = 0; head < this->heads_; ++head) {
      const T* own = Matrix<const T>(this->own_)[block.row] + head * size;
      const A* grads = block.logits[head];
      const auto other = gather(Matrix<const T>(this->other_), head * size, block.neighbors);
      const Matrix<A> feat = features(block).from_column(head * size);
      for_each_span_group<A>(size, [&]<int N>(std::integral_constant<int, N>, auto span_of) {
        Vec<A> ends[N];
        Vec<A> sum[N] = {};
        Vec<A> att_sum[N] = {};
        unrolled<N>([&](auto v) { ends[v] = load(own, span_of(v)); });
        for (int j = 0; j < block.count; ++j) {
          const Vec<A> rising = splat(grads[j]);
          const Vec<A> leaking = rising * slope;
          unrolled<N>([&](auto v) {
            const auto span = span_of(v);
            Vec<A> z = ends[v] + other.get(j, span);
            if constexpr (kFeatures) z += load(feat[j], span);
            const Vec<A> grad = z > 0 ? rising : leaking;
            sum[v] += grad;
            if constexpr (kByTarget) att_sum[v] = fma(grad, z, att_sum[v]);
            if constexpr (kByTarget && kFeatures)
              store(feat[j], span, grad * load(att(head), span));
          });
        }
        unrolled<N>([&](auto v) {
          const Whole at{head * padded<A>(size) + span_of(v).offset};
          store(state, at, load(state, at) + sum[v]);
          if constexpr (kByTarget) store(block.totals, at, load(block.totals, at) + att_sum[v]);
        });
      });
    }
  }

  [[gnu::flatten]] void add_feature_gradient(const Block<A>& block) const {
    const bool wanted = this->grad_.edge_feat.data != nullptr;
    if (projects()) {
      add_projection_gradient(block, block.totals + this->heads_ * padded<A>(this->size_));
      if (wanted) unproject_gradients(block, Matrix<const A>(this->p_.in.edge_projection));
    }
    if (wanted) this->write_feature_gradients(block, projects() ? block.grad_feat : block.feat);
  }
};

}  // namespace rowfold::ROWFOLD_TARGET
