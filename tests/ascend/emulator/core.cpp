#include "core.h"

#include <algorithm>

namespace npu {

bool Pipes::follows(Pipe pipe, Pipe other, int32_t number) const {
  // The scalar pipe issues every instruction, so what it has waited for, all have.
  return other == kScalar || (other == pipe && number == issued_[pipe]) ||
         std::max(finished_[pipe][other], finished_[kScalar][other]) >= number;
}

Clock Pipes::signal(Pipe from) const {
  Clock clock = finished_[from];
  clock[from] = issued_[from];
  return clock;
}

void Pipes::wait(Pipe pipe, const Clock& signal) {
  for (int i = 0; i < kPipes; ++i) finished_[pipe][i] = std::max(finished_[pipe][i], signal[i]);
}

int Core::add_buffer(int64_t bytes, int queue) {
  require(buffers_.size() < 64, "a kernel has more than 64 buffers");
  const int64_t blocks = whole_blocks(bytes) / kBlockBytes;
  bytes_used_ += blocks * kBlockBytes;
  require(bytes_used_ <= hardware().ub_bytes, "the buffers exceed the unified buffer");
  buffers_.push_back({std::vector<uint8_t>(blocks * kBlockBytes, 0xff), std::vector<Block>(blocks),
                      queue, queue < 0 ? State::kHeld : State::kFree});
  return static_cast<int>(buffers_.size()) - 1;
}

int Core::add_scratch(int64_t bytes) {
  return add_buffer(bytes, -1);
}

int Core::add_queue(Pipe producer, Pipe consumer, int depth, int buffers, int64_t bytes) {
  require((queue_buffers_[producer] += buffers) <= 8, "a position has more than 8 queue buffers");
  const int number = static_cast<int>(queues_.size());
  queues_.push_back({producer, consumer, static_cast<size_t>(depth)});
  for (int i = 0; i < buffers; ++i) queues_.back().free.push_back(add_buffer(bytes, number));
  return number;
}

Core::Queue& Core::queue_of(int queue) {
  require(queue >= 0, "a queue is used before InitBuffer");
  return queues_[queue];
}

Core::Buffer& Core::held(int queue, Place place) {
  require(place.buffer >= 0 && buffers_[place.buffer].state == State::kHeld,
          "a tensor is used that is not held: it is free, or still in its queue");
  require(queue < 0 || buffers_[place.buffer].queue == queue, "a tensor is in the wrong queue");
  return buffers_[place.buffer];
}

Place Core::allocate(int queue) {
  Queue& q = queue_of(queue);
  require(!q.free.empty(), "AllocTensor finds no free buffer");
  const Place place{q.free.front()};
  q.free.pop_front();
  Buffer& buffer = buffers_[place.buffer];
  buffer.state = State::kHeld;
  std::fill(buffer.bytes.begin(), buffer.bytes.end(), 0xff);
  pipes.wait(q.producer, buffer.signal);
  return place;
}

void Core::enqueue(int queue, Place place) {
  Queue& q = queue_of(queue);
  Buffer& buffer = held(queue, place);
  require(q.waiting.size() < q.depth, "EnQue exceeds the queue's depth");
  q.waiting.push_back(place.buffer);
  buffer.state = State::kQueued;
  buffer.signal = pipes.signal(q.producer);
  counts().deepest_queue = std::max(counts().deepest_queue, std::ssize(q.waiting));
}

Place Core::dequeue(int queue) {
  Queue& q = queue_of(queue);
  require(!q.waiting.empty(), "DeQue finds the queue empty");
  const Place place{q.waiting.front()};
  q.waiting.pop_front();
  buffers_[place.buffer].state = State::kHeld;
  pipes.wait(q.consumer, buffers_[place.buffer].signal);
  return place;
}

void Core::release(int queue, Place place) {
  Queue& q = queue_of(queue);
  Buffer& buffer = held(queue, place);
  q.free.push_back(place.buffer);
  buffer.state = State::kFree;
  buffer.signal = pipes.signal(q.consumer);
}

void Core::set_flag(Pipe from, Pipe to, int id) {
  require(id >= 0 && id <= 7, "an event id is not from 0 to 7");
  require(flags_.emplace(std::array<int, 3>{from, to, id}, pipes.signal(from)).second,
          "SetFlag finds the flag already set");
}

void Core::wait_flag(Pipe from, Pipe to, int id) {
  const auto flag = flags_.extract({from, to, id});
  require(!flag.empty(), "WaitFlag waits for a flag that is not set");
  pipes.wait(to, flag.mapped());
}

bool Core::has_flag(int id) const {
  return flags_.contains({kVector, kScalar, id}) || flags_.contains({kScalar, kVector, id});
}

Core::Buffer& Core::access(Pipe pipe, Place place, int64_t bytes, int64_t alignment, bool writes) {
  Buffer& buffer = held(-1, place);
  require(place.offset % alignment == 0, "an operand in the unified buffer is not aligned");
  require(bytes >= 0 && place.offset + bytes <= std::ssize(buffer.bytes),
          "an operand runs past its buffer");
  for (int64_t i = place.offset / kBlockBytes; i * kBlockBytes < place.offset + bytes; ++i) {
    Block& block = buffer.blocks[i];
    require(pipes.follows(pipe, block.writer, block.written),
            "an instruction does not wait for an earlier write");
    if (!writes) {
      block.read[pipe] = pipes.latest(pipe);
      continue;
    }
    for (const Pipe reader : {kVector, kStore}) {
      require(pipes.follows(pipe, reader, block.read[reader]),
              "a write does not wait for an earlier read");
    }
    block = {pipe, pipes.latest(pipe)};
  }
  return buffer;
}

const uint8_t* Core::read(Pipe pipe, Place place, int64_t bytes, int64_t alignment) {
  return access(pipe, place, bytes, alignment, false).bytes.data() + place.offset;
}

uint8_t* Core::write(Pipe pipe, Place place, int64_t bytes, int64_t alignment) {
  return access(pipe, place, bytes, alignment, true).bytes.data() + place.offset;
}

void Core::check_finished() const {
  require(flags_.empty(), "the kernel ends with a flag set");
  for (const Buffer& buffer : buffers_) {
    require(buffer.queue < 0 || buffer.state == State::kFree,
            "the kernel ends with a tensor that is not freed");
  }
}

}  // namespace npu
