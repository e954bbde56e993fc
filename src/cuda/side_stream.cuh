#pragma once

#include <map>

#include "cuda/runtime.cuh"

namespace rowfold::cuda {

/// A stream that starts where the context's has got to, and that the context's waits for when this
/// ends. So to the caller, and to a capture, all the work is on one stream.
class SideStream {
 public:
  explicit SideStream(const Context& outer) : context(outer), main_(stream_of(outer)) {
    thread_local std::map<int, cudaStream_t> streams;  // By device. They are never destroyed.
    cudaStream_t& side = streams[outer.allocator->device().index];
    if (side == nullptr) {
      check(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking), "creating a stream");
    }
    context.stream = side;
    check(follow(main_, side), "forking a stream");
  }
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;
  ~SideStream() {
    // Its memory is about to be reused, so a failure to wait on the device means waiting here.
    if (follow(stream_of(context), main_) != cudaSuccess) cudaStreamSynchronize(stream_of(context));
  }

  Context context;

 private:
  static cudaError_t follow(cudaStream_t leader, cudaStream_t follower) {
    cudaEvent_t event = nullptr;
    cudaError_t status = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (status != cudaSuccess) return status;
    status = cudaEventRecord(event, leader);
    if (status == cudaSuccess) status = cudaStreamWaitEvent(follower, event, 0);
    cudaEventDestroy(event);
    return status;
  }

  cudaStream_t main_;
};

}  // namespace rowfold::cuda
