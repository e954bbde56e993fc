// What the samplers share.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "core/check.h"
#include "core/formulas/random.h"
#include "sampling/sampling.h"

namespace rowfold::sampling {

/// A contiguous array of int32 or int64, or none.
class Integers {
 public:
  Integers(std::string_view name, const ArrayView& array, bool is_optional = false)
      : data_(array.data), size_(array ? array.size() : 0), is_wide_(array.dtype == DType::kInt64) {
    if (is_optional && !array) return;
    Check(name, array, Device{}, "the sampler's").integer().ndim(1, 1, "[N]").contiguous();
  }

  int64_t size() const { return size_; }
  bool has(int64_t i) const { return i >= 0 && i < size_; }
  int64_t operator[](int64_t i) const {
    return is_wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }

 private:
  const void* data_;
  int64_t size_;
  bool is_wide_;
};

struct Range {
  int64_t first = 0;
  int64_t last = 0;

  int64_t size() const { return last - first; }
};

/// The first place in `range` at which `holds` is false. It is true up to there, and false after.
template <class F>
int64_t end_of(Range range, const F& holds) {
  while (range.size() > 0) {
    const int64_t middle = range.first + range.size() / 2;
    range = holds(middle) ? Range{middle + 1, range.last} : Range{range.first, middle};
  }
  return range.first;
}

/// What a thread has found wrong, for its caller to throw.
class Complaint {
 public:
  /// With no index, it is about a value.
  void make(const char* text, std::optional<int64_t> index = {}) {
    const char* none = nullptr;
    if (text_.compare_exchange_strong(none, text)) index_ = index;
  }
  void throw_if_made() const {
    if (text_ == nullptr) return;
    if (!index_) throw std::invalid_argument(text_.load());
    throw std::out_of_range(std::string(text_) + ", got " + std::to_string(*index_));
  }

 private:
  std::atomic<const char*> text_ = nullptr;
  std::optional<int64_t> index_;
};

class Neighborhoods {
 public:
  explicit Neighborhoods(const Adjacency& adjacency)
      : offsets("the offsets", adjacency.offsets),
        neighbors("the neighbours", adjacency.neighbors) {}

  /// The places of a node's edges.
  Range of(int64_t node, Complaint& complaint) const {
    if (node < 0 || node >= offsets.size() - 1) {
      complaint.make("a node must be at least 0 and below the number of nodes", node);
      return {};
    }
    const Range range{offsets[node], offsets[node + 1]};
    if (range.first >= 0 && range.size() >= 0 && range.last <= neighbors.size()) return range;
    complaint.make("the offsets must ascend, up to the number of edges", range.last);
    return {};
  }

  Integers offsets;
  Integers neighbors;
};

/// The generator SplitMix64, on one of a seed's streams.
class Draws {
 public:
  Draws(uint64_t seed, uint64_t stream) : state_(mix_bits(seed + mix_bits(stream + 1))) {}

  uint64_t bits() { return mix_bits(state_ += 0x9e3779b97f4a7c15); }
  /// From [0, 1).
  double fraction() { return static_cast<double>(static_cast<int64_t>(bits() >> 11)) * 0x1p-53; }
  int64_t below(int64_t end) { return static_cast<int64_t>(fraction() * static_cast<double>(end)); }

 private:
  uint64_t state_;
};

/// A hash table from keys to numbers that are not negative.
class Numbering {
 public:
  /// Makes room for `more` keys than it has.
  void reserve(int64_t more, Allocator& allocator) {
    if (2 * (size_ + more) <= slots_.size()) return;
    const Buffer<Slot> old = std::move(slots_);
    slots_ = {allocator, static_cast<int64_t>(std::bit_ceil<uint64_t>(3 * (size_ + more)))};
    std::fill_n(slots_.data(), slots_.size(), Slot{0, -1});
    mask_ = slots_.size() - 1;
    size_ = 0;
    for (int64_t i = 0; i < old.size(); ++i) {
      if (old[i].number >= 0) number(old[i].key, old[i].number);
    }
  }

  int64_t size() const { return size_; }
  void prefetch(uint64_t key) const { __builtin_prefetch(&slots_[home(key)]); }

  /// The key's number, which is `fresh` if it had none.
  int64_t number(uint64_t key, int64_t fresh) {
    uint64_t at = home(key);
    // One branch, which is seldom taken, whether the key is new or not.
    while (static_cast<int>(slots_.data()[at].number >= 0) &
           static_cast<int>(slots_.data()[at].key != key)) {
      at = (at + 1) & mask_;
    }
    Slot& slot = slots_.data()[at];
    size_ += static_cast<int64_t>(slot.number < 0);
    slot = {key, slot.number < 0 ? fresh : slot.number};
    return slot.number;
  }

 private:
  struct Slot {
    uint64_t key;
    int64_t number;
  };

  int64_t home(uint64_t key) const {
    return static_cast<int64_t>(((key ^ key >> 29) * 0x9e3779b97f4a7c15 >> 28) & mask_);
  }

  Buffer<Slot> slots_;
  uint64_t mask_ = 0;
  int64_t size_ = 0;
};

}  // namespace rowfold::sampling
