// Global memory, and the rules on how cores share it.
#include <algorithm>
#include <cstring>
#include <new>
#include <set>

#include "core.h"

namespace npu {
namespace {

constexpr int64_t kWordBytes = 4;
constexpr int kNobody = -1;
constexpr int kSeveral = -2;

std::set<Allocation*> allocations;

int64_t word_of(Address address) {
  return address.offset / kWordBytes * kWordBytes;
}

}  // namespace

struct Allocation {
  // Two accesses race unless a meeting at SyncAll lies between them.
  struct Word {
    int writer = kNobody;
    int write_meeting = 0;
    int32_t store = 0;
    int written_halves = 0;  // Two rows of float16 may meet in one word.
    int reader = kNobody;
    int read_meeting = 0;
  };

  explicit Allocation(int64_t size)
      : size(size), bytes(static_cast<uint8_t*>(operator new(size, std::align_val_t{kLineBytes}))) {
    std::memset(bytes, 0xff, size);
    allocations.insert(this);
  }
  Allocation(const Allocation&) = delete;
  ~Allocation() {
    allocations.erase(this);
    operator delete(bytes, std::align_val_t{kLineBytes});
  }

  int64_t size;
  uint8_t* bytes;
  std::vector<Word> words;
  std::vector<int> line_writers;
  std::vector<int64_t> loaded;
  std::vector<int64_t> stored;
};

Memory::Memory(int64_t bytes) : allocation_(std::make_shared<Allocation>(bytes)) {}

uint8_t* Memory::data() const {
  return allocation_->size == 0 ? nullptr : allocation_->bytes;
}

int64_t Memory::size() const {
  return allocation_->size;
}

std::vector<float> Memory::floats() const {
  const auto* values = reinterpret_cast<const float*>(allocation_->bytes);
  return {values, values + allocation_->size / sizeof(float)};
}

const std::vector<int64_t>& Memory::bytes_loaded() const {
  return allocation_->loaded;
}
const std::vector<int64_t>& Memory::bytes_stored() const {
  return allocation_->stored;
}

void reset_global_memory(int cores) {
  for (Allocation* memory : allocations) {
    memory->words.assign(memory->size / kWordBytes + 1, {});
    memory->line_writers.assign(memory->size / kLineBytes + 1, kNobody);
    memory->loaded.assign(cores, 0);
    memory->stored.assign(cores, 0);
  }
}

Address locate(const void* pointer) {
  for (Allocation* memory : allocations) {
    const auto offset =
        reinterpret_cast<intptr_t>(pointer) - reinterpret_cast<intptr_t>(memory->bytes);
    if (offset >= 0 && offset < memory->size) return {memory, offset};
  }
  return {};
}

static Allocation& checked(Address address, int64_t bytes) {
  require(address.allocation != nullptr && address.offset >= 0 &&
              address.offset + bytes <= address.allocation->size,
          "an access lies outside its global memory");
  return *address.allocation;
}

const uint8_t* read_global(Pipe pipe, Address address, int64_t bytes) {
  Allocation& memory = checked(address, bytes);
  const Core& self = core();
  for (int64_t at = word_of(address); at < address.offset + bytes; at += kWordBytes) {
    Allocation::Word& word = memory.words[at / kWordBytes];
    if (word.writer != kNobody) {
      require(pipe != kScalar, "GetValue reads what this launch wrote, through a stale cache");
      require(word.writer == self.index || word.write_meeting < self.meetings,
              "one core reads what another writes, with no SyncAll between");
      require(word.writer != self.index || self.pipes.follows(pipe, kStore, word.store),
              "a load does not wait for an earlier store");
    }
    const bool is_alone =
        word.reader == kNobody || word.reader == self.index || word.read_meeting < self.meetings;
    word.reader = is_alone ? self.index : kSeveral;
    word.read_meeting = self.meetings;
  }
  if (pipe == kScalar) ++counts().scalar_reads;
  if (pipe == kLoad) memory.loaded[self.index] += bytes;
  return memory.bytes + address.offset;
}

uint8_t* write_global(Address address, int64_t bytes) {
  Allocation& memory = checked(address, bytes);
  const Core& self = core();
  for (int64_t at = word_of(address); at < address.offset + bytes; at += kWordBytes) {
    int& line_writer = memory.line_writers[at / kLineBytes];
    require(line_writer == kNobody || line_writer == self.index, "two cores write one cache line");
    line_writer = self.index;
    Allocation::Word& word = memory.words[at / kWordBytes];
    require(
        word.reader == kNobody || word.reader == self.index || word.read_meeting < self.meetings,
        "one core reads what another writes, with no SyncAll between");
    const int halves = (at >= address.offset ? 1 : 0) | (at + 2 < address.offset + bytes ? 2 : 0);
    require((word.written_halves & halves) == 0 || self.pipes.follows(kStore, kStore, word.store),
            "a store does not wait for an earlier store to the same place");
    word.written_halves |= halves;
    word.writer = self.index;
    word.write_meeting = self.meetings;
    word.store = self.pipes.latest(kStore);
  }
  memory.stored[self.index] += bytes;
  return memory.bytes + address.offset;
}

}  // namespace npu
