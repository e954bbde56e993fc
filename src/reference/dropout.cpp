#include "reference/kernels.h"
#include "reference/values.h"

namespace rowfold::reference {

void dropout(const DropoutProblem& p, const Context& /*context*/) {
  const Values x({p.x, 1}, p.dtype);
  const Values out({p.out, 1}, p.dtype);
  for (int64_t i = 0; i < p.size; ++i) {
    const DrawStream stream(p.seed, i / DropoutProblem::kRun);
    const uint32_t draw = stream.draw(static_cast<uint32_t>(i % DropoutProblem::kRun));
    out.set(i, 0, x.get(i) * (draw < p.draws.threshold ? 0 : p.draws.scale));
  }
}

}  // namespace rowfold::reference
