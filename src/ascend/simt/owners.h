// The passes that give each row an owner, tell it of its repeats, and free the row again.
#pragma once

#include "ascend/kernels/tiles.h"
#include "ascend/simt/problem.h"

namespace rowfold::ascend::simt {

constexpr uint32_t kSeenBytes = ownership::kSeenSize * sizeof(uint32_t);

ROWFOLD_THREADS void claim_block(Problem p, int64_t block, __ubuf__ float* seen) {
  ownership::claim_rows<Warp>(p, p.num_ids, block, reinterpret_cast<__ubuf__ uint32_t*>(seen));
}

__aicore__ inline void claim_rows(const Problem& p) {
  AscendC::TPipe pipe;
  Scratch buffer;
  pipe.InitBuffer(buffer, kSeenBytes);
  const Floats seen = buffer.Get<float>();
  for (int64_t block = AscendC::GetBlockIdx(); block * ownership::kBlockLookups < p.num_ids;
       block += p.cores) {
    run_threads<claim_block>(p, block, ROWFOLD_ASCEND_ADDRESS(seen, ownership::kSeenSize));
  }
}

/// A repeat that joins its owner's list costs one atomic, rather than one for each column. Lists
/// are short, so that no warp is left to sum a hot row alone.
ROWFOLD_THREADS void list_repeats(Problem p) {
  for (int64_t position = thread_in_grid(); position < p.num_ids; position += threads_in_grid()) {
    const uint32_t key = p.keys[position];
    if (key == kNoKey) continue;
    const uint32_t owner = asc_ldcg(p.owners + key) - 1;
    if (owner == position) continue;
    const uint32_t place = p.places[owner];
    __gm__ Repeats* list = p.repeats + place;
    uint32_t turn = asc_ldcg(&list->count);
    if (turn < kMostListed) turn = Warp::add(&list->count, 1);
    if (turn < kMostListed) {
      list->positions[turn] = static_cast<uint32_t>(position);
    } else {
      p.places[position] = place;
    }
  }
}

/// Tables with no more rows than the batch has ids are swept whole, which needs no scattered write.
ROWFOLD_THREADS void clear_flags(Problem p) {
  const bool sweeps = p.total_rows <= p.num_ids;
  const int64_t count = sweeps ? p.total_rows : int64_t{*p.num_owners};
  for (int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) {
    asc_stcg(p.owners + (sweeps ? i : int64_t{p.keys[p.owner_positions[i]]}), 0U);
  }
}

}  // namespace rowfold::ascend::simt
