// One emulated core: its pipes, its unified buffer and its queues.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <string>

#include "npu.h"

namespace npu {

constexpr int64_t kBlockBytes = 32;
constexpr int64_t kLineBytes = 64;

inline int64_t whole_blocks(int64_t bytes) {
  return (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
}

inline void require(bool holds, const char* rule) {
  if (!holds) throw Fault(rule);
}

enum Pipe : uint8_t { kScalar, kLoad, kVector, kStore, kPipes };

/// For each pipe, a number of its instructions.
using Clock = std::array<int32_t, kPipes>;

/// Knows which instructions have certainly finished before a pipe's next one starts.
class Pipes {
 public:
  void issue(Pipe pipe) { ++issued_[pipe]; }
  int32_t latest(Pipe pipe) const { return issued_[pipe]; }
  /// Whether `pipe`'s latest instruction is, or comes after, `other`'s of this `number`.
  bool follows(Pipe pipe, Pipe other, int32_t number) const;

  Clock signal(Pipe from) const;
  void wait(Pipe pipe, const Clock& signal);
  void drain() { wait(kScalar, issued_); }

 private:
  Clock issued_{};
  std::array<Clock, kPipes> finished_{};
};

/// An address in the unified buffer.
struct Place {
  int buffer = -1;
  int64_t offset = 0;
};

class Core {
 public:
  Core(int index, int count) : index(index), count(count) {}

  /// Each returns the new object's number.
  int add_scratch(int64_t bytes);
  int add_queue(Pipe producer, Pipe consumer, int depth, int buffers, int64_t bytes);

  Place allocate(int queue);
  void enqueue(int queue, Place place);
  Place dequeue(int queue);
  void release(int queue, Place place);
  bool is_in_a_queue(Place place) { return held(-1, place).queue >= 0; }

  void set_flag(Pipe from, Pipe to, int id);
  void wait_flag(Pipe from, Pipe to, int id);
  bool has_flag(int id) const;

  /// For the latest instruction of `pipe`.
  const uint8_t* read(Pipe pipe, Place place, int64_t bytes, int64_t alignment = kBlockBytes);
  uint8_t* write(Pipe pipe, Place place, int64_t bytes, int64_t alignment = kBlockBytes);

  void check_finished() const;

  const int index;
  const int count;
  int meetings = 0;  ///< Calls of SyncAll so far.
  Pipes pipes;

 private:
  enum class State : uint8_t { kFree, kHeld, kQueued };
  struct Block {
    Pipe writer = kScalar;
    int32_t written = 0;
    Clock read{};
  };
  struct Buffer {
    std::vector<uint8_t> bytes;
    std::vector<Block> blocks;
    int queue;
    State state;
    Clock signal{};
  };
  struct Queue {
    Pipe producer;
    Pipe consumer;
    size_t depth;
    std::deque<int> free;
    std::deque<int> waiting;
  };

  int add_buffer(int64_t bytes, int queue);
  Queue& queue_of(int queue);
  Buffer& held(int queue, Place place);
  Buffer& access(Pipe pipe, Place place, int64_t bytes, int64_t alignment, bool writes);

  std::vector<Buffer> buffers_;
  std::vector<Queue> queues_;
  std::map<std::array<int, 3>, Clock> flags_;
  std::array<int, kPipes> queue_buffers_{};
  int64_t bytes_used_ = 0;
};

/// The core that the calling thread plays.
Core& core();
void sync_all();

/// An address in global memory.
struct Address {
  Allocation* allocation = nullptr;
  int64_t offset = 0;
};

Address locate(const void* pointer);
const uint8_t* read_global(Pipe pipe, Address address, int64_t bytes);
uint8_t* write_global(Address address, int64_t bytes);
/// Forgets who has touched what.
void reset_global_memory(int cores);

}  // namespace npu
