// The specification of a message program: one edge at a time, in double precision.
#include <algorithm>
#include <cmath>

#include "reference/kernels.h"
#include "reference/values.h"

namespace rowfold::reference {
namespace {

using message::Function;
using message::Instruction;
using message::Opcode;
using message::Operand;
using message::Place;

double apply(Function function, double a, double b, double c) {
  using std::floor, std::pow, std::exp, std::expm1, std::log, std::log1p;
  using std::sin, std::cos, std::atan2, std::erf, std::tanh;
  const auto root = [](double x) { return std::sqrt(x); };
  const auto log1p_of_fraction = [](double x) { return std::log1p(x); };
  const double zero = 0;
  const double one = 1;
  switch (function) {
#define ROWFOLD_CASE(name, arity, formula) \
  case Function::name:                     \
    return (formula);
    ROWFOLD_FUNCTIONS(ROWFOLD_CASE)  // NOLINT(misc-redundant-expression)
#undef ROWFOLD_CASE
  }
  return NAN;
}

class Interpreter {
 public:
  explicit Interpreter(const MessageProblem& p) : p_(p), written_(p.num_arrays) {
    for (int i = p.inputs; i < p.num_arrays; ++i) {
      written_[i].resize((i < p.inputs + p.outputs ? p.lengths[i] : 1) * p.arrays[i].width);
    }
    for_each_instruction([&](const Instruction& step) {
      if (has_winners(step)) std::ranges::fill(written_[step.args[1].array], -1);
    });
  }

  void run() {
    for (target_ = 0; target_ < p_.plan.num_rows; ++target_) {
      for (int64_t e = p_.plan.offsets[target_]; e < p_.plan.offsets[target_ + 1]; ++e) {
        source_ = p_.plan.neighbors[e];
        edge_ = p_.plan.edge_ids[e];
        for_each_instruction([&](const Instruction& step) { execute(step); });
      }
    }
    for_each_instruction([&](const Instruction& step) { write_outputs(step); });
  }

 private:
  static bool has_winners(const Instruction& step) {
    return step.opcode == Opcode::kMax || step.opcode == Opcode::kMin;
  }

  template <class F>
  void for_each_instruction(const F& f) const {
    std::for_each(p_.instructions, p_.instructions + p_.num_instructions, f);
  }

  void execute(const Instruction& step) {
    for (i_ = 0; i_ < step.shape[0]; ++i_) {
      for (j_ = 0; j_ < step.shape[1]; ++j_) {
        for (k_ = 0; k_ < step.shape[2]; ++k_) element(step) = result(step, element(step));
      }
    }
  }

  /// What an element of `out` becomes, which is now `old`.
  double result(const Instruction& step, double old) {
    const auto arg = [&](int n) { return step.args[n].array < 0 ? 0 : read(step.args[n]); };
    switch (step.opcode) {
      case Opcode::kMap:
        return apply(step.function, arg(0), arg(1), arg(2));
      case Opcode::kCopy:
        return arg(0);
      case Opcode::kSum:
      case Opcode::kProduct:
        return (j_ == 0 ? arg(2) : old) + arg(0) * arg(1);
      case Opcode::kLargest:
        return j_ == 0 ? arg(0) : apply(Function::maximum, old, arg(0), 0);
      case Opcode::kRandom: {
        const DrawStream stream(*static_cast<uint64_t*>(p_.rows[step.args[0].array].data), edge_);
        return stream.draw(static_cast<uint32_t>(k_)) / double{kDrawRange};
      }
      case Opcode::kWon:
        return read_winner(step.args[0]) == edge_ ? arg(1) : 0;
      case Opcode::kAdd:
      case Opcode::kOuter:
        return old + arg(0) * arg(1);
      case Opcode::kMax:
      case Opcode::kMin: {
        double& winner = element(step.args[1]);
        const double value = arg(0);
        const bool beats = step.opcode == Opcode::kMax ? value > old : value < old;
        if (winner >= 0 && !beats && (std::isnan(old) || !std::isnan(value))) return old;
        winner = edge_;
        return value;
      }
      case Opcode::kTotal:
        return old + arg(0);
      case Opcode::kSquares:
        return old + arg(0) * arg(0);
    }
    return NAN;
  }

  int64_t row(const Operand& x) const {
    switch (p_.arrays[x.array].place) {
      case Place::kSource:
        return source_;
      case Place::kTarget:
        return target_;
      case Place::kEdge:
        return edge_;
      case Place::kTable:
        return static_cast<const int64_t*>(p_.rows[x.ids].data)[edge_ * p_.rows[x.ids].stride];
      default:
        return 0;
    }
  }

  int64_t column(const Operand& x) const {
    return x.offset + i_ * x.strides[0] + j_ * x.strides[1] + k_ * x.strides[2];
  }

  double& element(const Operand& x) {
    return written_[x.array][row(x) * p_.arrays[x.array].width + column(x)];
  }
  double& element(const Instruction& step) { return element(step.out); }

  double read(const Operand& x) {
    if (x.array >= p_.inputs) return element(x);
    return Values(p_.rows[x.array], p_.dtype).get(row(x), column(x));
  }

  EdgeId read_winner(const Operand& x) const {
    const Rows& rows = p_.rows[x.array];
    const int64_t at = row(x) * rows.stride + column(x);
    return p_.dtype == DType::kFloat64 ? static_cast<const int64_t*>(rows.data)[at]
                                       : static_cast<const EdgeId*>(rows.data)[at];
  }

  void write_outputs(const Instruction& step) const {
    const int out = step.out.array;
    if (out >= p_.inputs + p_.outputs) return;
    const bool is_total = step.opcode == Opcode::kTotal || step.opcode == Opcode::kSquares;
    const Values values(p_.rows[out], is_total ? DType::kFloat64 : p_.dtype);
    const int64_t width = p_.arrays[out].width;
    for (int64_t at = 0; at < std::ssize(written_[out]); ++at) {
      values.set(at / width, at % width, written_[out][at]);
      if (!has_winners(step)) continue;
      const Rows& winners = p_.rows[step.args[1].array];
      const auto winner = static_cast<int64_t>(written_[step.args[1].array][at]);
      const int64_t to = at / width * winners.stride + at % width;
      if (p_.dtype == DType::kFloat64) {
        static_cast<int64_t*>(winners.data)[to] = winner;
      } else {
        static_cast<EdgeId*>(winners.data)[to] = winner;
      }
    }
  }

  const MessageProblem& p_;
  std::vector<std::vector<double>> written_;  ///< The outputs and the registers.
  int64_t source_ = 0;
  int64_t target_ = 0;
  EdgeId edge_ = 0;
  int64_t i_ = 0;
  int64_t j_ = 0;
  int64_t k_ = 0;
};

}  // namespace

void run_message(const MessageProblem& problem, const Context& /*context*/) {
  Interpreter(problem).run();
}

}  // namespace rowfold::reference
