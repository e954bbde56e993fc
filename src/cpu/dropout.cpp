#include "cpu/kernels.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

template <class T>
void drop_run(const DropoutProblem& p, int64_t run) {
  using A = Acc<T>;
  const int64_t first = run * DropoutProblem::kRun;
  const T* x = static_cast<const T*>(p.x) + first;
  T* out = static_cast<T*>(p.out) + first;
  const DrawStream stream(p.seed, run);
  const auto lanes = __builtin_convertvector(lane_ids<T>(), Vector<uint32_t, kLanes<T>>);
  const auto threshold = static_cast<int32_t>(p.draws.threshold);
  const Vec<T> scale = splat(static_cast<A>(p.draws.scale));
  for_each_span<T>(min(DropoutProblem::kRun, p.size - first), [&](auto span) {
    const auto draws = stream.draw(lanes + static_cast<uint32_t>(span.offset));
    const Vec<T> factor = __builtin_convertvector(draws, Mask<T>) < threshold ? Vec<T>{} : scale;
    store(out, span, load(x, span) * factor);
  });
}

}  // namespace

void dropout(const DropoutProblem& p, const Context& context) {
  visit_float(p.dtype, [&]<class T>(T) {
    // A draw takes about as long as moving 32 bytes.
    const int threads = threads_for(p.size * 32, context.threads);
    parallel_for(ceil_div(p.size, DropoutProblem::kRun), threads,
                 [&](int64_t first, int64_t last, int) {
                   for (int64_t run = first; run < last; ++run) drop_run<T>(p, run);
                 });
  });
}

}  // namespace rowfold::ROWFOLD_TARGET
