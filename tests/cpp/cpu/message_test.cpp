// The tile interpreter against the serial one, on a program that has every instruction. The Python
// tests run far more programs, but not under a sanitizer, nor on Arm.
#include "core/message.h"

#include "kernels/suite.h"

namespace rowfold::test {
namespace {

using message::Function;
using message::Opcode;
using message::Operand;
using message::Place;

constexpr int64_t kHeads = 3;

/// A program and its arrays. Inputs are declared first, then outputs, and then the instructions.
class Case {
 public:
  Case(const EdgeList& edges, DType dtype) : edges_(edges), dtype_(dtype) {}

  int input(Place place, int64_t width, int64_t rows = 1) {
    ++program.inputs;
    return declare(place, Array(dtype_, {rows_of(place, rows), width}, 1).fill([&] {
      return random_.coarse();
    }));
  }

  int integers(Place place, int64_t width, int64_t limit, DType dtype = DType::kInt64) {
    ++program.inputs;
    return declare(place, Array(dtype, {rows_of(place, 1), width}).fill([&] {
      return static_cast<double>(random_.below(limit));
    }));
  }

  int output(Place place, int64_t width, DType dtype = DType::kNone, int64_t rows = 1) {
    ++program.outputs;
    const Shape shape{rows_of(place, rows), width};
    return declare(place, Array(dtype == DType::kNone ? dtype_ : dtype, shape));
  }

  int temporary(int64_t width) {
    program.arrays.push_back({Place::kRegister, width, columns_});
    columns_ += width + 16;
    return static_cast<int>(program.arrays.size()) - 1;
  }

  void run(const Target& target) const {
    std::vector<ArrayView> views;
    for (const Array& array : arrays) views.push_back(array.view());
    target.activate();
    message::run(edges_.plan(target.context), program, dtype_, views, target.context);
  }

  message::Program program;
  std::vector<Array> arrays;

 private:
  int64_t rows_of(Place place, int64_t otherwise) const {
    if (place == Place::kSource) return edges_.num_src;
    if (place == Place::kTarget) return edges_.num_dst;
    return place == Place::kEdge || place == Place::kIds ? edges_.size() : otherwise;
  }

  int declare(Place place, const Array& array) {
    program.arrays.push_back({place, array.shape()[1], 0});
    arrays.push_back(array);
    return static_cast<int>(arrays.size()) - 1;
  }

  const EdgeList& edges_;
  DType dtype_;
  Random random_{1};
  int64_t columns_ = 0;
};

// Its values are exact until the function is applied, so that both sides agree on the winners.
Case every_instruction(const EdgeList& edges, DType dtype, int64_t size, Function function,
                       int64_t table_rows) {
  const int64_t width = kHeads * size;
  const DType of_winners = dtype == DType::kFloat64 ? DType::kInt64 : DType::kInt32;
  Case c(edges, dtype);
  const int x = c.input(Place::kSource, width);
  const int y = c.input(Place::kTarget, width);
  const int weights = c.input(Place::kEdge, kHeads);
  const int matrix = c.input(Place::kUniform, size * size);
  const int table = c.input(Place::kTable, width, table_rows);
  const int ids = c.integers(Place::kIds, 1, table_rows);
  const int seed = c.integers(Place::kSeed, 1, 1000);
  const int old_winners = c.integers(Place::kTarget, width, 9, of_winners);

  const int sums = c.output(Place::kTarget, width);
  const int by_source = c.output(Place::kSource, width);
  const int by_id = c.output(Place::kTable, width, dtype, table_rows);
  const int best = c.output(Place::kTarget, width);
  const int winners = c.output(Place::kTarget, width, of_winners);
  const int stored = c.output(Place::kEdge, width);
  const int total = c.output(Place::kUniform, kHeads, DType::kFloat64);
  const int squares = c.output(Place::kUniform, width, DType::kFloat64);
  const int dense_outer = c.output(Place::kUniform, size * size);
  const int sparse_outer = c.output(Place::kUniform, size * size);

  const int mixed = c.temporary(width);
  const int projected = c.temporary(width);
  const int mapped = c.temporary(width);
  const int draws = c.temporary(width);
  const int won = c.temporary(width);
  const int back = c.temporary(width);
  const int dots = c.temporary(kHeads);
  const int across = c.temporary(size);
  const int largest = c.temporary(kHeads);

  const auto at = [](int array, int64_t i, int64_t j, int64_t k, int with_ids = -1) {
    return Operand{array, with_ids, 0, {i, j, k}};
  };
  const auto flat = [&](int array) { return at(array, 0, 0, 1); };
  const auto heads = [&](int array, int with_ids = -1) { return at(array, 0, size, 1, with_ids); };
  const auto each_head = [&](int array) { return at(array, 0, 1, 0); };
  const auto left = [&](int array) { return at(array, size, 1, 0); };
  const auto result = [&](int array) { return at(array, size, 0, 1); };
  const Operand square = at(matrix, 0, size, 1);
  const Function none = Function::copy;
  // clang-format off
  c.program.instructions = {
      {Opcode::kMap, Function::muladd, {1, kHeads, size}, heads(mixed), {heads(x), each_head(weights), heads(y)}},
      {Opcode::kProduct, none, {kHeads, size, size}, result(projected), {left(mixed), square, result(mixed)}},
      {Opcode::kMap, function, {1, 1, width}, flat(mapped), {flat(mixed), flat(projected), flat(mixed)}},
      {Opcode::kRandom, none, {1, 1, width}, flat(draws), {at(seed, 0, 0, 0)}},
      {Opcode::kWon, none, {1, 1, width}, flat(won), {flat(old_winners), flat(draws)}},
      {Opcode::kProduct, none, {kHeads, size, size}, result(back), {left(won), square}, true},
      {Opcode::kSum, none, {kHeads, size, 1}, at(dots, 1, 0, 0), {left(mixed), left(back)}},
      {Opcode::kSum, none, {1, kHeads, size}, flat(across), {heads(table, ids), each_head(weights)}},
      {Opcode::kLargest, none, {kHeads, size, 1}, at(largest, 1, 0, 0), {left(projected)}},
      {Opcode::kAdd, none, {1, kHeads, size}, heads(sums), {heads(draws), each_head(largest)}},
      {Opcode::kAdd, none, {1, kHeads, size}, heads(by_source), {heads(mixed), flat(across)}},
      {Opcode::kAdd, none, {1, kHeads, size}, heads(by_id, ids), {heads(mixed), heads(y)}},
      {size % 2 ? Opcode::kMax : Opcode::kMin, none, {1, 1, width}, flat(best), {flat(projected), flat(winners)}},
      {Opcode::kCopy, none, {1, kHeads, size}, at(stored, 0, 1, kHeads), {heads(mapped)}},
      {Opcode::kTotal, none, {1, 1, kHeads}, flat(total), {flat(dots)}},
      {Opcode::kSquares, none, {1, 1, width}, flat(squares), {flat(mixed)}},
      {Opcode::kOuter, none, {kHeads, size, size}, heads(dense_outer), {left(mixed), result(draws)}},
      {Opcode::kOuter, none, {kHeads, size, size}, heads(sparse_outer), {left(won), result(mixed)}, true},
  };
  // clang-format on
  c.program.tile = size % 3 == 0 ? 7 : message::kMaxTile;
  return c;
}

class Message : public testing::TestWithParam<Target> {
 protected:
  static void check(const EdgeList& edges, int64_t size, Function function, int64_t table_rows) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      const Case expected = every_instruction(edges, dtype, size, function, table_rows);
      const Case actual = every_instruction(edges, dtype, size, function, table_rows);
      expected.run(cpu_target("reference"));
      actual.run(GetParam());
      for (size_t i = 0; i < actual.arrays.size(); ++i) {
        ASSERT_TRUE(is_close(actual.arrays[i], expected.arrays[i], summation_noise(dtype)))
            << edges.name << ", size " << size << ", function " << static_cast<int>(function)
            << ", array " << i;
      }
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Message, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

TEST_P(Message, MatchesTheReferenceAtEverySize) {
  for (const int64_t size : {1, 2, 8, 21, 67})
    check(random_graph(9, 7, 20), size, Function::tanh, 4);
  for (const EdgeList& edges : corner_graphs()) check(edges, 3, Function::sub, 4);
}

TEST_P(Message, MatchesTheReferenceOnHeavyRowsAndLargeTables) {
  const EdgeList edges = graph_with_degrees(300, {3, 0, 3 * kTaskEdges + 5, 700, 0, 11});
  check(edges, 6, Function::exp, 300);
  check(edges, 3, Function::silu, 5);
}

TEST_P(Message, HasEveryFunction) {
  const EdgeList edges = random_graph(9, 7, 20);
#define ROWFOLD_CHECK(name, arity, formula) check(edges, 5, Function::name, 4);
  ROWFOLD_FUNCTIONS(ROWFOLD_CHECK)
#undef ROWFOLD_CHECK
}

TEST_P(Message, RefusesAnIdOutsideItsTable) {
  const EdgeList edges = random_graph(9, 7, 20);
  const Case c = every_instruction(edges, DType::kFloat32, 2, Function::add, 4);
  c.arrays[5].set(3, 4);
  EXPECT_THROW(c.run(GetParam()), std::out_of_range);
}

}  // namespace
}  // namespace rowfold::test
