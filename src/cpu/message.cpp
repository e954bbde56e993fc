// The tile interpreter: each instruction runs on a few dozen edges before the next begins.
//
// A task owns its targets and its edges. Sums into sources and tables have no such owner, so their
// terms wait in a slab, from which each thread then adds those of its own rows, in the plan's
// order.
#include "cpu/message/instructions.h"
#include "cpu/sweep.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

using message::Instruction;
using message::kMaxTile;
using message::Opcode;
using message::Operand;
using message::Place;

// A table this small is summed with the totals, since few threads could own its rows.
constexpr int64_t kSmallTable = 256;

/// Where the instruction that makes an output writes.
enum class Route : uint8_t { kDirect, kState, kTotals, kSlab };

struct Output {
  Route route;
  int64_t start;  ///< Within a chunk's state, the totals, or an edge's share of the slab.
};

/// The rows that a tile's edges use.
struct Tile {
  int count;
  int64_t position;  ///< Within the task.
  const uint32_t* sources;
  const uint32_t* targets;
  const EdgeId* edges;
  uint32_t looked_up[4][kMaxTile];
};

constexpr uint32_t kZeros[kMaxTile] = {};
constexpr struct Counting {
  uint32_t ids[kMaxTile];
  constexpr Counting() : ids() {
    for (int i = 0; i < kMaxTile; ++i) ids[i] = i;
  }
} kCounting;

bool is_extremum(const Instruction& step) {
  return step.opcode == Opcode::kMax || step.opcode == Opcode::kMin;
}

bool sums_doubles(const Instruction& step) {
  return step.opcode == Opcode::kTotal || step.opcode == Opcode::kSquares;
}

template <class A>
class Interpreter : public Operation<A> {
 public:
  Interpreter(const MessageProblem& p, const Context& context)
      : p_(p), outputs_(context, p.inputs + p.outputs) {
    for (int i = p.inputs + p.outputs; i < p.num_arrays; ++i) {
      sizes_.workspace =
          max(sizes_.workspace, register_start(p.arrays[i].start + width(i)) + kLanes<A>);
    }
    for (const Instruction* step = begin(); step < end(); ++step) {
      const bool is_product = step->opcode == Opcode::kProduct || step->opcode == Opcode::kOuter;
      sizes_.edge_bytes +=
          step->shape[0] * step->shape[1] * step->shape[2] * sizeof(A) / (is_product ? 8 : 1);
    }
    const int threads = sweep_threads(p.plan, sizes_.edge_bytes, context);
    for_each_output([&](const Instruction& step, int array) { route(step, array, threads); });
  }

  SweepSizes sizes() const { return sizes_; }

  void run(const Task& task, const TaskMemory<A>& memory) const {
    uint32_t targets[kTaskEdges];
    for_each_row(p_.plan, task, [&](int64_t row, int64_t first, int64_t last) {
      for (int64_t e = first; e < last; ++e) targets[e - task.edge_begin] = row;
    });
    int64_t cleared = task.row_begin;
    const int64_t edges = task.edge_end - task.edge_begin;
    Tile tile;
    for (tile.position = 0; tile.position < edges; tile.position += p_.tile) {
      const int64_t first = task.edge_begin + tile.position;
      tile.count = static_cast<int>(min<int64_t>(p_.tile, edges - tile.position));
      tile.sources = reinterpret_cast<const uint32_t*>(p_.plan.neighbors) + first;
      tile.targets = targets + tile.position;
      tile.edges = p_.plan.edge_ids + first;
      // Just before their use, so that they are still in the cache.
      clear_targets(cleared, tile.targets[tile.count - 1] + 1, memory.chunk);
      cleared = tile.targets[tile.count - 1] + 1;
      const int64_t next = first + tile.count;
      const int64_t ahead = min<int64_t>(p_.tile, p_.plan.num_edges - next);
      for (int i = 0; i < p_.num_instructions; ++i) {
        prefetch_edges(next + ahead * i / p_.num_instructions,
                       next + ahead * (i + 1) / p_.num_instructions);
        claim(memory.slab + (tile.position + tile.count) * sizes_.slab, i,
              edges - tile.position - tile.count);
        execute(p_.instructions[i], tile, memory);
      }
    }
    clear_targets(cleared, task.row_end, memory.chunk);
  }

  void merge(A* state, const A* later) const {
    for_each_routed(Route::kState, [&](const Instruction& step, int array, int64_t start) {
      if (!is_extremum(step)) return add_row(later + start, state + start, width(array));
      if (array != step.out.array) return;
      const int64_t winners = output(step.args[1].array).start;
      for_each_span<A>(width(array), [&](auto span) {
        tiles::compete(state + start, state + winners, span, load(later + start, span),
                       load_bits<Mask<A>>(later + winners, span), sign_of(step));
      });
    });
  }

  void finish(int64_t row, A* state) const {
    for_each_routed(Route::kState, [&](const Instruction&, int array, int64_t start) {
      copy_row(state + start, matrix(array)[row], width(array));
    });
  }

  void finish_slab(int64_t first, int64_t last, const A* slab, int threads) const {
    parallel_for(threads, threads, [&](int64_t first_owner, int64_t last_owner, int) {
      for_each_routed(Route::kSlab, [&](const Instruction& step, int, int64_t start) {
        add_owned(step.out, first, last, slab + start, first_owner, last_owner, threads);
      });
    });
  }

  void add_totals(A* totals, const A* later, int64_t /*size*/) const {
    for_each_routed(Route::kTotals, [&](const Instruction& step, int array, int64_t start) {
      if (!sums_doubles(step)) return add_row(later + start, totals + start, elements(array));
      for (int64_t k = 0; k < width(array); k += kLanes<double>) {
        tiles::add_doubles(totals + start, k, load_bits<Vec<double>>(later + start, Whole{k}));
      }
    });
  }

  void finish_totals(const A* totals) const {
    for_each_routed(Route::kTotals, [&](const Instruction& step, int array, int64_t start) {
      const int64_t bytes = width(array) * (sums_doubles(step) ? sizeof(double) : sizeof(A));
      for (int64_t row = 0; row < p_.lengths[array] && bytes > 0; ++row) {
        std::memcpy(matrix(array)[row], totals + start + row * width(array), bytes);
      }
    });
  }

 private:
  const Instruction* begin() const { return p_.instructions; }
  const Instruction* end() const { return p_.instructions + p_.num_instructions; }
  int64_t width(int array) const { return p_.arrays[array].width; }
  int64_t elements(int array) const { return p_.lengths[array] * width(array); }
  Matrix<A> matrix(int array) const { return Matrix<A>(p_.rows[array]); }
  Output& output(int array) const { return outputs_.data()[array]; }
  bool is_output(int array) const { return array >= p_.inputs && array < p_.inputs + p_.outputs; }
  static A sign_of(const Instruction& step) { return step.opcode == Opcode::kMax ? 1 : -1; }

  int64_t register_start(int64_t column) const { return column * p_.tile; }

  template <class F>
  void for_each_output(const F& f) const {
    for (const Instruction* step = begin(); step < end(); ++step) {
      if (is_output(step->out.array)) f(*step, step->out.array);
      if (is_extremum(*step)) f(*step, step->args[1].array);
    }
  }

  template <class F>
  void for_each_routed(Route route, const F& f) const {
    for_each_output([&](const Instruction& step, int array) {
      if (output(array).route == route) f(step, array, output(array).start);
    });
  }

  void route(const Instruction& step, int array, int threads) {
    const auto reserve = [&](Route route, int64_t& used, int64_t size) {
      output(array) = {route, used};
      used += size;
    };
    const Place place = p_.arrays[array].place;
    output(array) = {Route::kDirect, 0};
    if (place == Place::kEdge) return;
    if (place == Place::kTarget) return reserve(Route::kState, sizes_.state, width(array));
    if (place == Place::kUniform || (place == Place::kTable && p_.lengths[array] <= kSmallTable)) {
      const int64_t size = round_up(elements(array) + 1, kLineBytes / sizeof(A));
      return reserve(Route::kTotals, sizes_.totals,
                     sums_doubles(step) ? size * sizeof(double) / sizeof(A) : size);
    }
    parallel_for(p_.lengths[array], threads, [&](int64_t first, int64_t last, int) {
      for (int64_t row = first; row < last; ++row) zero_row(matrix(array)[row], width(array));
    });
    if (threads > 1) reserve(Route::kSlab, sizes_.slab, width(array));
  }

  void clear_targets(int64_t first, int64_t last, A* chunk) const {
    for_each_routed(Route::kState, [&](const Instruction& step, int array, int64_t start) {
      const Mask<A> bits = Mask<A>{} - (array == step.out.array ? 0 : 1);
      for (int64_t row = first; row < last; ++row) {
        A* const values = chunk != nullptr ? chunk + start : matrix(array)[row];
        for_each_span<A>(width(array), [&](auto span) { store_bits(values, span, bits); });
      }
    });
  }

  void prefetch_edges(int64_t first, int64_t last) const {
    for (int array = 0; array < p_.inputs; ++array) {
      const Place place = p_.arrays[array].place;
      if (place != Place::kSource && place != Place::kEdge) continue;
      const int64_t size = min<int64_t>(width(array), 512);
      for (int64_t e = first; e < last; ++e) {
        const uint32_t row = place == Place::kEdge ? p_.plan.edge_ids[e] : p_.plan.neighbors[e];
        prefetch_row(matrix(array)[row], size);
      }
    }
  }

  /// Fetches one instruction's share of the next tile's slab, which another core may have read.
  void claim(const A* slab, int instruction, int64_t edges_left) const {
    const int64_t size = min<int64_t>(p_.tile, edges_left) * sizes_.slab;
    const int64_t last = size * (instruction + 1) / p_.num_instructions;
    for (int64_t at = size * instruction / p_.num_instructions; at < last;
         at += kLineBytes / sizeof(A)) {
      prefetch_to_write(slab + at);
    }
  }

  uint32_t look_up(const Operand& x, EdgeId edge) const {
    return *Matrix<const int64_t>(p_.rows[x.ids])[edge];
  }

  tiles::View<A> view(const Operand& x, Tile& tile, int number, const TaskMemory<A>& memory) const {
    if (x.array < 0) return {};
    const auto of = [&](A* data, const uint32_t* ids, int64_t stride) {
      return tiles::View<A>{
          data + x.offset, ids, stride, {x.strides[0], x.strides[1], x.strides[2]}};
    };
    const message::Array& array = p_.arrays[x.array];
    if (array.place == Place::kRegister) {
      return of(memory.workspace + register_start(array.start), kCounting.ids, array.width);
    }
    const auto [route, start] = is_output(x.array) ? output(x.array) : Output{Route::kDirect, 0};
    if (route == Route::kState && memory.chunk) return of(memory.chunk + start, kZeros, 0);
    if (route == Route::kSlab) {
      return of(memory.slab + tile.position * sizes_.slab + start, kCounting.ids, sizes_.slab);
    }
    const Matrix<A> rows =
        route == Route::kTotals ? Matrix<A>(memory.totals + start, array.width) : matrix(x.array);
    switch (array.place) {
      case Place::kSource:
        return of(rows.data, tile.sources, rows.stride);
      case Place::kTarget:
        return of(rows.data, tile.targets, rows.stride);
      case Place::kEdge:
        return of(rows.data, tile.edges, rows.stride);
      case Place::kTable:
        for (int t = 0; t < tile.count; ++t) tile.looked_up[number][t] = look_up(x, tile.edges[t]);
        return of(rows.data, tile.looked_up[number], rows.stride);
      default:
        return of(rows.data, kZeros, 0);
    }
  }

  /// Makes one long row of a map's tile if it can, so that narrow values still fill the vectors.
  static void flatten(tiles::Step<A>& s) {
    if (s.shape[0] * s.shape[1] > 1) return;
    const auto follows = [&](const tiles::View<A>& x) {
      return x.ids == kCounting.ids && x.stride == s.shape[2] && (x.strides[2] || x.stride == 1);
    };
    for (const tiles::View<A>& x : s.args) {
      if (!follows(x) && (x.stride != 0 || (x.strides[2] != 0 && s.shape[2] > 1))) return;
    }
    for (tiles::View<A>& x : s.args) x.strides[2] = follows(x);
    s.shape[2] *= s.count;
    s.count = 1;
  }

  void execute(const Instruction& step, Tile& tile, const TaskMemory<A>& memory) const {
    tiles::Step<A> s{tile.count,
                     {step.shape[0], step.shape[1], step.shape[2]},
                     view(step.out, tile, 3, memory),
                     {view(step.args[0], tile, 0, memory), view(step.args[1], tile, 1, memory),
                      view(step.args[2], tile, 2, memory)},
                     tile.edges};
    switch (step.opcode) {
      case Opcode::kMap:
        flatten(s);
        return tiles::map(step.function, s);
      case Opcode::kCopy:
        return tiles::copy(s);
      case Opcode::kSum:
        return s.shape[2] == 1 ? tiles::dot(s) : tiles::sum_rows(s);
      case Opcode::kLargest:
        return tiles::largest(s);
      case Opcode::kProduct:
        if (step.has_few_terms && tiles::by_nonzeros(s, false)) return;
        return tiles::product(s);
      case Opcode::kRandom:
        return tiles::random(s, *static_cast<const uint64_t*>(p_.rows[step.args[0].array].data));
      case Opcode::kWon:
        return tiles::won(s);
      case Opcode::kAdd:
        return tiles::in_runs(s, output(step.out.array).route == Route::kSlab
                                     ? tiles::put_products<false, A>
                                     : tiles::put_products<true, A>);
      case Opcode::kMax:
      case Opcode::kMin:
        return tiles::extremum(s, sign_of(step));
      case Opcode::kTotal:
        return tiles::total<false>(s);
      case Opcode::kSquares:
        return tiles::total<true>(s);
      case Opcode::kOuter:
        if (step.has_few_terms && tiles::by_nonzeros(s, true)) return;
        return tiles::outer(s);
    }
  }

  /// Rows are dealt to the owners by a hash, sixteen at a time so that they share few lines.
  void add_owned(const Operand& out, int64_t first, int64_t last, const A* terms,
                 uint64_t first_owner, uint64_t last_owner, uint64_t owners) const {
    constexpr int kBatch = 256;
    constexpr int kAhead = 6;
    const Matrix<A> sums = matrix(out.array);
    const int64_t size = width(out.array);
    for (int64_t batch = first; batch < last; batch += kBatch) {
      A* to[kBatch];
      const A* from[kBatch];
      int count = 0;
      for (int64_t e = batch; e < min(batch + kBatch, last); ++e) {
        const uint32_t row = out.ids < 0 ? p_.plan.neighbors[e] : look_up(out, p_.plan.edge_ids[e]);
        const uint32_t hash = (row >> 4) * 0x9e3779b1U;
        const uint64_t owner = hash * owners >> 32;
        to[count] = sums[row];
        from[count] = terms + (e - first) * sizes_.slab;
        count += owner - first_owner < last_owner - first_owner;
      }
      for (int i = -kAhead; i < count; ++i) {
        if (i + kAhead < count) {
          prefetch_row(to[i + kAhead], size);
          prefetch_row(from[i + kAhead], size);
        }
        if (i >= 0) add_row(from[i], to[i], size);
      }
    }
  }

  const MessageProblem& p_;
  Scratch<Output> outputs_;
  SweepSizes sizes_;
};

}  // namespace

void run_message(const MessageProblem& p, const Context& context) {
  if (p.dtype == DType::kFloat64) return sweep(p.plan, Interpreter<double>(p, context), context);
  sweep(p.plan, Interpreter<float>(p, context), context);
}

}  // namespace rowfold::ROWFOLD_TARGET
