#include <cuda_runtime.h>
#include <emulator/control.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "core.h"
#include "simt_threads.h"

namespace npu {
namespace {

constexpr size_t kWordBytes = 4;

std::vector<Watch*> watches;
/// What the next block, or the running one, may use of the unified buffer.
std::vector<std::pair<const void*, size_t>> lent;

/// Very large for an address before `begin`.
size_t words_past(const void* begin, const void* address) {
  return (reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin)) / kWordBytes;
}

void* forbidden_words(int64_t count) {
  if (count == 0) return nullptr;
  void* region = mmap(nullptr, count * kWordBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(region != MAP_FAILED, "there are no addresses left to watch");
  return region;
}

void count_atomic(const void* address, int64_t& if_global) {
  const bool is_lent = std::ranges::any_of(
      lent, [&](const auto& range) { return words_past(range.first, address) < range.second; });
  ++(is_lent ? thread_counts().ub_atomics : if_global);
}

void play(const std::function<void()>* thread, unsigned block, unsigned blocks) {
  blockIdx.x = block;
  gridDim.x = blocks;
  (*thread)();
}

}  // namespace

void launch(const rowfold::ascend::simt::Grid& grid, const std::function<void()>& kernel) {
  require(grid.ub_bytes <= std::min<int64_t>(hardware().ub_bytes, 216 << 10),
          "a launch leaves the threads' data cache less than 32 KiB");
  const struct Restore {
    int64_t whole;
    ~Restore() { hardware().ub_bytes = whole; }
  } restore{std::exchange(hardware().ub_bytes, grid.ub_bytes)};
  launch(grid.cores, kernel);
}

void run_threads(unsigned threads, const std::function<void()>& thread) {
  ++thread_counts().calls;
  const cudaLaunchConfig_t config{1, threads};
  const cudaError_t error = cudaLaunchKernelEx(&config, play, &thread, core().index, core().count);
  lent.clear();
  if (error != cudaSuccess) throw Fault(rowfold::emulator::last_message());
}

float* lend(const Place& place, int64_t count) {
  core().pipes.issue(kVector);
  uint8_t* const bytes = core().write(kVector, place, count * int64_t{kWordBytes});
  lent.emplace_back(bytes, count);
  return reinterpret_cast<float*>(bytes);
}

ThreadCounts& thread_counts() {
  static ThreadCounts instance;
  return instance;
}

void* reach_word(void* address, Access access) {
  if (access == Access::kSwap) count_atomic(address, thread_counts().swaps);
  if (access == Access::kAdd) count_atomic(address, thread_counts().adds);
  if (access == Access::kFloatAdd) count_atomic(address, thread_counts().float_adds);
  for (Watch* watch : watches) {
    const size_t word = words_past(watch->address, address);
    if (word >= watch->loads.size()) continue;
    if (access == Access::kLoad) ++watch->loads[word];
    if (access == Access::kStore) ++watch->stores[word];
    return static_cast<uint32_t*>(watch->words) + word;
  }
  return address;
}

Watch::Watch(void* words, int64_t count)
    : words(words), address(forbidden_words(count)), loads(count), stores(count) {
  watches.push_back(this);
}

Watch::~Watch() {
  std::erase(watches, this);
  if (address != nullptr) munmap(address, loads.size() * kWordBytes);
}

}  // namespace npu
