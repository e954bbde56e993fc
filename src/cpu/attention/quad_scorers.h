// The score functions of gat.h, gatv2.h and dot.h in quads. As there, "own" is the end that a row
// stands for, "other" the end that is gathered, and every pass gets the same bits for a logit.
#pragma once

#include "core/host/strategy.h"
#include "cpu/attention/quads.h"

namespace rowfold::ROWFOLD_TARGET::quads {

enum class Stage : uint8_t { kForward, kByTarget, kBySource };

/// Its heads and their sizes are those after splitting. Of the arrays with a number for each head,
/// only GAT's `in.src` has been split too.
struct Problem : AttentionBackwardProblem {
  int splits = 0;

  int64_t whole(int64_t head) const { return head >> splits; }

  /// A head's share of `att`, or of its gradient.
  float* share_of(Rows att, int64_t head) const {
    return Matrix<float>(att)[whole(head)] + (head - (whole(head) << splits)) * key_size;
  }
};

/// What the backward pass needs to know of a target's four softmaxes. It is one cache line.
struct Record {
  float shift[4];
  float inverse_sum[4];
  float mean_gradient[4];
  float score[4];  ///< GAT's.
};

/// A result with a row for each of a plan's, which is written from padded sums.
class Output {
 public:
  Output(Rows rows, const AttentionProblem& problem, const PlanView& plan)
      : rows_(rows),
        heads_(problem.heads),
        size_(problem.value_size),
        streams_(choose_strategy(plan, heads_ * size_ * sizeof(float), true).stream &&
                 is_line_aligned(rows_) && size_ % kWidth == 0) {}

  /// Writes value(head, span) over four heads, if the result is wanted.
  template <class Value>
  ROWFOLD_INLINE void write(int64_t row, int64_t first_head, const Value& value) const {
    if (!rows_) return;
    const int64_t size = size_;
    const bool streams = streams_;
    float* out = rows_[row] + first_head * size;
    for (int head = 0; head < 4; ++head, out += size) {
      for_each_span<float>(size, [&](auto span) {
        if (streams) return stream(out, Whole{span.offset}, value(head, span));
        store(out, span, value(head, span));
      });
    }
  }

  /// That part of `sums` which `write` asks for.
  ROWFOLD_INLINE Floats sum(const float* sums, int head, auto span) const {
    return load(sums + head * padded<float>(size_) + span.offset);
  }

 private:
  Matrix<float> rows_;
  int64_t heads_;
  int64_t size_;
  bool streams_;
};

/// A scorer has, for one strip:
/// - logits(strip, records, out);
/// - gradient_size(), the accumulators for the gradient of its own end;
/// - add_gradient(strip, records, the logits' gradients, state, totals);
/// - finish(row, first_head, state, grad_value), where `grad_value` is set only by source.
template <Stage kStage>
class Ends {
 public:
  static constexpr bool kBySource = kStage == Stage::kBySource;
  /// The heads of the values that are left to prefetch where they are first read.
  using ValueFetch = Fetch<0, 4>;

  explicit Ends(const Problem& p)
      : p_(p),
        own_(kBySource ? p.in.src : p.in.dst),
        other_(kBySource ? p.in.dst : p.in.src),
        grad_own_(kBySource ? p.grad_in.src : p.grad_in.dst),
        output_(grad_own_, p, kBySource ? p.transpose : p.plan),
        slope_(static_cast<float>(p.negative_slope)) {}

  int64_t gradient_size() const { return 4 * padded<float>(p_.key_size); }
  int64_t num_totals() const { return 0; }
  void finish_totals(const float* /*totals*/) const {}

 protected:
  const Problem& p_;
  Rows own_;
  Rows other_;
  Rows grad_own_;
  Output output_;
  float slope_;
};

/// The strip's columns of its own row. Rows follow one another, but the processor's prefetcher
/// loses track of that among the gathers.
ROWFOLD_INLINE const float* own_row(const auto& strip, Rows table) {
  constexpr int64_t kRowsAhead = 3;
  const Matrix<const float> rows = strip.columns_of(table);
  if (strip.is_first) prefetch_row(rows[strip.row + kRowsAhead], 4 * strip.head_size);
  return rows[strip.row];
}

template <Stage kStage>
class Gat : public Ends<kStage> {
 public:
  using Ends<kStage>::Ends;

  int64_t gradient_size() const { return kWidth; }

  ROWFOLD_INLINE void logits(const auto& strip, Matrix<const Record> records, Quads& out) const {
    const Matrix<const float> other(this->other_);
    for (int j = 0; !this->kBySource && j < strip.count; ++j) {
      prefetch(other[strip.neighbors[j + kBlockEdges]] + strip.first_head);
    }
    const Floats own = own_scores(strip);
    strip.for_each_vector([&](int j) {
      const Floats z = own + other_scores(strip, records, j);
      out.set(j, z > 0 ? z : z * this->slope_);
    });
  }

  ROWFOLD_INLINE void add_gradient(const auto& strip, Matrix<const Record> records,
                                   const Quads& grads, float* state, float* /*totals*/) const {
    const Floats own = own_scores(strip);
    Floats sum = load(state);
    strip.for_each_vector([&](int j) {
      const Floats z = own + other_scores(strip, records, j);
      sum += z > 0 ? grads.get(j) : grads.get(j) * this->slope_;
    });
    store(state, Whole{}, sum);
  }

  ROWFOLD_INLINE void finish(int64_t row, int64_t first_head, const float* state,
                             const float* /*grad_value*/) const {
    const Matrix<float> grad(this->grad_own_);
    if (!grad) return;
    const auto sums = fold<4>(load(state), kPlus);
    unrolled<4>([&](auto h) { grad[row][this->p_.whole(first_head + h)] = sums[h()]; });
  }

 private:
  ROWFOLD_INLINE Floats own_scores(const auto& strip) const {
    const float* own = Matrix<const float>(this->own_)[strip.row] + strip.first_head;
    if (this->kBySource || strip.splits == 0) return repeat(own);
    return make_lanes<float>([=](int i) { return own[i % 4 >> strip.splits]; });
  }

  ROWFOLD_INLINE Floats other_scores(const auto& strip, Matrix<const Record> records, int j) const {
    const Matrix<const float> other(this->other_);
    const NodeId* ids = strip.neighbors + j;
    return join([&](int i) {
      return this->kBySource ? records[ids[i]]->score : other[ids[i]] + strip.first_head;
    });
  }
};

template <Stage kStage>
class Gatv2 : public Ends<kStage> {
 public:
  using Ends<kStage>::Ends;
  // By target, the values are the rows that the scorer reads.
  using ValueFetch = std::conditional_t<kStage == Stage::kForward, Fetch<2, 4>,
                                        Fetch<kStage == Stage::kByTarget ? 3 : 0, 4>>;

  int64_t num_totals() const {
    return kStage == Stage::kByTarget ? this->p_.heads * padded<float>(this->p_.key_size) : 0;
  }

  ROWFOLD_INLINE void logits(const auto& strip, Matrix<const Record> /*records*/,
                             Quads& out) const {
    const float* own = own_row(strip, this->own_);
    const float slope = this->slope_;
    const float* atts[4];
    unrolled<4>([&](auto h) { atts[h] = att_of(strip.first_head + h); });
    sum_heads(strip, this->other_, Fetch<0, 2>{}, out, [&](const auto& piece) {
      return [slope, end = Held(piece, own), att = Held(piece, atts)](int i, Floats other,
                                                                      Floats sum) {
        const Floats z = end.vectors[i] + other;
        return fma(att.vectors[i], z > 0 ? z : z * slope, sum);
      };
    });
  }

  // The state sums the gradient of each activation short of its factor att.
  ROWFOLD_INLINE void add_gradient(const auto& strip, Matrix<const Record> /*records*/,
                                   const Quads& grads, float* state, float* totals) const {
    totals += this->kBySource ? 0 : strip.first_head * padded<float>(strip.head_size);
    constexpr int kHeads = kVectorRegisters / 8;  // At a time.
    strip.for_each_piece([&](const auto& piece) ROWFOLD_LAMBDA {
      unrolled<4 / kHeads>([&](auto part) ROWFOLD_LAMBDA {
        add_heads<part * kHeads, (part + 1) * kHeads>(strip, piece, grads, state, totals);
      });
    });
  }

  ROWFOLD_INLINE void finish(int64_t row, int64_t first_head, const float* state,
                             const float* grad_value) const {
    const Output& output = this->output_;
    output.write(row, first_head, [&](int head, auto span) {
      const Floats as_value = this->kBySource ? output.sum(grad_value, head, span) : Floats{};
      return fma(output.sum(state, head, span), load(att_of(first_head + head), span), as_value);
    });
  }

  void finish_totals(const float* totals) const {
    const Rows grad_att = this->p_.grad_in.att;
    const int64_t size = this->p_.key_size;
    for (int64_t head = 0; !this->kBySource && grad_att.data != nullptr && head < this->p_.heads;
         ++head) {
      copy_row(totals + head * padded<float>(size), this->p_.share_of(grad_att, head), size);
    }
  }

 private:
  const float* att_of(int64_t head) const { return this->p_.share_of(this->p_.in.att, head); }

  template <int kFirst, int kLast, class P>
  ROWFOLD_INLINE void add_heads(const auto& strip, const P& piece, const Quads& grads, float* state,
                                float* totals) const {
    constexpr int kCount = (kLast - kFirst) * P::kPerHead;
    constexpr int kStart = kFirst * P::kPerHead;
    using Heads = Fetch < 2, kLast<4 ? 2 : kStage == Stage::kBySource ? 4 : 3>;
    const float* own = strip.columns_of(this->own_)[strip.row];
    const float slope = this->slope_;
    Floats ends[kCount];
    Floats sum[kCount] = {};
    Floats att_sum[kCount] = {};
    unrolled<kCount>([&](auto i) { ends[i] = piece.of(own, kStart + i); });
    strip.for_each_row(this->other_, piece, Heads{}, [&](int j, const float* row) ROWFOLD_LAMBDA {
      unrolled<kCount>([&](auto i) {
        const Floats rising = grads.splat_of(j, (kStart + i) / P::kPerHead);
        const Floats z = ends[i] + piece.of(row, kStart + i);
        const Floats grad = z > 0 ? rising : rising * slope;
        sum[i] += grad;
        if constexpr (kStage == Stage::kByTarget) att_sum[i] = fma(grad, z, att_sum[i]);
      });
    });
    unrolled<kCount>([&](auto i) {
      const Whole at = piece.in_sums(kStart + i);
      store(state, at, load(state, at) + sum[i]);
      if constexpr (kStage == Stage::kByTarget) store(totals, at, load(totals, at) + att_sum[i]);
    });
  }
};

template <Stage kStage>
class Dot : public Ends<kStage> {
 public:
  using Ends<kStage>::Ends;

  ROWFOLD_INLINE void logits(const auto& strip, Matrix<const Record> /*records*/,
                             Quads& out) const {
    using Heads = Fetch<0, kStage == Stage::kForward ? 4 : 2>;
    dot_heads(strip, own_row(strip, this->own_), this->other_, Heads{}, out);
    strip.for_each_vector([&](int j) { out.set(j, out.get(j) * scale()); });
  }

  ROWFOLD_INLINE void add_gradient(const auto& strip, Matrix<const Record> /*records*/,
                                   const Quads& grads, float* state, float* /*totals*/) const {
    add_weighted(strip, this->other_, Fetch<2, 4>{}, grads, state);
  }

  ROWFOLD_INLINE void finish(int64_t row, int64_t first_head, const float* state,
                             const float* /*grad_value*/) const {
    const Output& output = this->output_;
    output.write(row, first_head,
                 [&](int head, auto span) { return output.sum(state, head, span) * scale(); });
  }

 private:
  float scale() const { return static_cast<float>(this->p_.scale); }
};

}  // namespace rowfold::ROWFOLD_TARGET::quads
