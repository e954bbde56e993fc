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

/// Numbers each row's repeats, with one atomic for all that a warp has of them.
ROWFOLD_DEVICE uint32_t take_turn(const Problem& p, uint32_t place) {
  const uint32_t me = 1U << Warp::lane();
  uint32_t peers = me;
  for (uint32_t waiting = Warp::ballot(place != kNoKey); waiting != 0;) {
    const uint32_t lanes = next_peers(place, waiting);
    if ((lanes & me) != 0) peers = lanes;
    waiting &= ~lanes;
  }
  const uint32_t ahead = Warp::count(peers & (me - 1));
  const bool asks = place != kNoKey && ahead == 0;
  const uint32_t first = asks ? Warp::add(&p.repeats[place].count, Warp::count(peers)) : 0;
  return Warp::shuffle(first, Warp::first(peers)) + ahead;
}

/// The place of a repeat's row, or kNoKey for any other lookup.
ROWFOLD_DEVICE uint32_t place_of_repeat(const Problem& p, int64_t position) {
  if (position >= p.num_ids || p.keys[position] == kNoKey) return kNoKey;
  const uint32_t owner = asc_ldcg(p.owners + p.keys[position]) - 1;
  return owner == position ? kNoKey : p.places[owner];
}

/// A repeat that joins its owner's list needs no atomic for each column. Lists are short, so that
/// no warp is left to sum a hot row alone.
ROWFOLD_THREADS void list_repeats(Problem p) {
  for (int64_t position = thread_in_grid(); position - Warp::lane() < p.num_ids;
       position += threads_in_grid()) {
    const uint32_t place = place_of_repeat(p, position);
    const uint32_t turn = take_turn(p, place);
    if (place != kNoKey && turn < kMostListed) {
      p.repeats[place].positions[turn] = static_cast<uint32_t>(position);
    } else if (place != kNoKey) {
      p.places[position] = place;
      p.turns[position] = turn;
    }
  }
}

/// Brings each row's spills together, however far apart they are in the batch.
ROWFOLD_THREADS void group_spills(Problem p) {
  for (int64_t position = thread_in_grid(); position < p.num_ids; position += threads_in_grid()) {
    const uint32_t turn = p.turns[position];
    if (turn == 0) continue;
    const uint32_t first = p.repeats[p.places[position]].first_spill;
    p.spills[first + (turn - kMostListed)] = static_cast<uint32_t>(position);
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
