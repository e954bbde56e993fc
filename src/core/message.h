// A compiled message: straight-line code that runs once for each edge. The compiler in
// python/rowfold/_compiler writes it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/formulas/elementwise.h"
#include "rowfold/graph.h"

namespace rowfold::message {

/// Which row of an array an edge uses.
enum class Place : uint8_t {
  kRegister,  ///< One of its own, which lasts while the edge is worked on.
  kUniform,   ///< The only one.
  kSource,
  kTarget,
  kEdge,
  kTable,  ///< The one that an array of ids names.
  kIds,    ///< As kEdge, but of one int64.
  kSeed,   ///< As kUniform, but of one int64.
};

struct Array {
  Place place;
  int64_t width;
  /// A register begins at this column of an edge's workspace. The 16 columns after it are its own
  /// too, since a vector may overrun it.
  int64_t start;
};

/// Element (i, j, k) is at offset + i * strides[0] + j * strides[1] + k * strides[2] of a row.
struct Operand {
  int array = -1;
  int ids = -1;  ///< For a table.
  int64_t offset = 0;
  int64_t strides[3] = {};
};

/// With arguments a, b and c, and for each (i, j, k) within the instruction's shape. Unless one of
/// these says otherwise, strides[2] is 0 or 1, and `out` is a whole register that nothing else
/// uses.
enum class Opcode : uint8_t {
  kMap,      ///< out[i, j, k] = function(a, b, c)
  kCopy,     ///< out[i, j, k] = a. Any strides; `out` may be part of a register, or of an edge.
  kSum,      ///< out[i, k] = the sum over j of a * b. If k has one value, strides[1] is 0 or 1.
  kLargest,  ///< out[i, k] = the largest over j of a. Any strides.
  kProduct,  ///< out[i, k] = c[i, k] + the sum over j of a[i, j] * b[j, k]. b is uniform.
  kRandom,   ///< out[k] is drawn from [0, 1) by the seed a, the edge and k.
  kWon,      ///< out[k] = b[k] where the winner a[k] is this edge, and 0 elsewhere.
  kAdd,      ///< out[i, j, k] += a * b, in a whole row of a source, a target or a table.
  kMax,      ///< The target's out[k] is the largest a[k], and its winner b[k] the first such edge.
  kMin,
  kTotal,    ///< The uniform out[k] += a[k], in double.
  kSquares,  ///< The same of its square.
  kOuter,    ///< The uniform out[j, k] += the sum over i of a[i, j] * b[i, k].
};

struct Instruction {
  Opcode opcode;
  Function function;
  int64_t shape[3];
  Operand out;
  Operand args[3];
  bool has_few_terms;  ///< Most of a product's a may be 0, and its c is absent. Zeros may be
                       ///< skipped.
};

struct Program {
  /// The inputs, then the outputs, then the registers. One instruction writes each output.
  std::vector<Array> arrays;
  int inputs = 0;
  int outputs = 0;
  std::vector<Instruction> instructions;
  int tile = 1;  ///< How many edges the CPU takes through one instruction before the next.
};

inline constexpr int kMaxTile = 96;

/// Runs `program` on `arrays`, its inputs and outputs, which have two dimensions and dense rows.
/// They are all of `dtype`, float32 or float64, but for ids, seeds, totals and winners. A winner is
/// an integer as wide as `dtype`, and -1 for a target with no edges.
void run(const Graph& graph, const Program& program, DType dtype, std::span<const ArrayView> arrays,
         const Context& context = {});

}  // namespace rowfold::message
