// How one lookup of each row becomes its *owner*, without a sort, after the design of
// fbgemm-ascend. CUDA and Ascend share it, so it is C++17.
//
// A back end defines ROWFOLD_DEVICE before it includes this, and supplies the Warp:
//   thread(), sync_block()      a thread's index in its block, and the block's barrier
//   ballot(b), shuffle(v, lane), count(lanes), over all 32 lanes
//   match(v) if kHasMatch, and otherwise shuffle_xor(v, mask)
//   compare_and_swap(at, expected, v) and add(at, v), which are atomic and return the old value
#pragma once

#include <cstdint>

namespace rowfold::ownership {

constexpr int kLanes = 32;
constexpr int kSeenBits = 11;
constexpr int kSeenSize = 1 << kSeenBits;
constexpr int kBlockLookups = 4096;
/// A million lookups make only 256 such blocks, which have to be large to fill a device.
constexpr int kClaimThreads = 512;
constexpr uint32_t kNoKey = UINT32_MAX;

/// Holds for the lowest lane that has each key. Without a match instruction, a lane sees only five
/// others, so it may hold for more of them. The table of seen keys then leaves one.
template <class Warp>
ROWFOLD_DEVICE bool leads(uint32_t key, int lane) {
  if constexpr (Warp::kHasMatch) {
    return (Warp::match(key) & ((1U << lane) - 1)) == 0;
  } else {
    bool is_first = true;
    for (int bit = 1; bit < kLanes; bit *= 2) {
      if (Warp::shuffle_xor(key, bit) == key && (lane & bit) != 0) is_first = false;
    }
    return is_first;
  }
}

/// Whether the block has not met `key` before, as far as it can remember.
template <class Warp, class Seen>
ROWFOLD_DEVICE bool is_new_to_block(Seen seen, uint32_t key) {
  constexpr int kProbes = 8;
  const uint32_t start = key * 0x9e3779b1U >> (32 - kSeenBits);
  for (int probe = 0; probe < kProbes; ++probe) {
    const uint32_t held = Warp::compare_and_swap(seen + (start + probe) % kSeenSize, kNoKey, key);
    if (held == key) return false;
    if (held == kNoKey) break;
  }
  return true;
}

/// A block of kClaimThreads claims the rows of its kBlockLookups. Only a warp's leader of a key
/// asks the block, and only the block's first asks the row. `seen` is kSeenSize words on the chip.
///
/// `p` has each lookup's row in `keys`, and a flag for each row in `owners`, which goes from 0 to
/// one more than its owner's position. Owners are counted in `num_owners`, and each is given its
/// place in that count by `p.enrol(place, position)`.
template <class Warp, class Problem, class Seen>
ROWFOLD_DEVICE void claim_rows(const Problem& p, int64_t num_ids, int64_t block, Seen seen) {
  const int lane = Warp::thread() % kLanes;
  for (int i = Warp::thread(); i < kSeenSize; i += kClaimThreads) seen[i] = kNoKey;
  Warp::sync_block();
  const int64_t first = block * kBlockLookups;
  for (int64_t step = first; step < first + kBlockLookups && step < num_ids;
       step += kClaimThreads) {
    const auto position = static_cast<uint32_t>(step + Warp::thread());
    const uint32_t key = position < num_ids ? p.keys[position] : kNoKey;
    const bool owns = leads<Warp>(key, lane) && key != kNoKey && is_new_to_block<Warp>(seen, key) &&
                      Warp::compare_and_swap(p.owners + key, 0U, position + 1) == 0;

    const uint32_t owning = Warp::ballot(owns);
    if (owning == 0) continue;
    uint32_t place = lane == 0 ? Warp::add(p.num_owners, Warp::count(owning)) : 0;
    place = Warp::shuffle(place, 0) + Warp::count(owning & ((1U << lane) - 1));
    if (owns) p.enrol(place, position);
  }
}

}  // namespace rowfold::ownership
