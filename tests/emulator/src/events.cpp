#include "stream.h"

using namespace rowfold::emulator::detail;

struct CUevent_st {
  int device;
  bool timed;
  bool recorded = false;
  cudaStream_t stream = nullptr;
  int capture = 0;
  double time = 0;
};

namespace {

cudaError_t null_event() {
  return refuse(cudaErrorInvalidResourceHandle, "the event is null");
}

cudaError_t check_queryable(cudaEvent_t event) {
  if (event == nullptr) return null_event();
  if (event->capture == 0) return cudaSuccess;
  return refuse(cudaErrorCapturedEvent, "the event was last recorded in a capturing stream");
}

}  // namespace

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  const auto held = lock();
  *event = new CUevent_st{current_device(), (flags & cudaEventDisableTiming) == 0};
  ++state().live_objects;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  if (event == nullptr) return null_event();
  const auto held = lock();
  delete event;
  --state().live_objects;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event == nullptr) return null_event();
  if (event->device != current_device()) {
    return refuse(cudaErrorInvalidResourceHandle, "an event of device %d is recorded on device %d",
                  event->device, current_device());
  }
  const auto held = lock();
  *event = {event->device, event->timed, true, stream, capture_of(stream), state().clock};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto held = lock();
  if (const cudaError_t error = check_queryable(event)) return error;
  if (const cudaError_t error = forbid_during_capture("cudaEventSynchronize")) return error;
  ++state().counters.synchronisations;
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  const auto held = lock();
  for (cudaEvent_t event : {start, end}) {
    if (const cudaError_t error = check_queryable(event)) return error;
    if (!event->timed || !event->recorded) {
      return refuse(cudaErrorInvalidResourceHandle, "the event is untimed or was never recorded");
    }
  }
  *ms = static_cast<float>(end->time - start->time);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned /*flags*/) {
  static uintptr_t created = 1 << 20;  // Apart from the numbers that tests choose.
  const auto held = lock();
  *pStream = rowfold::emulator::stream(++created);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  if (event == nullptr) return null_event();
  const auto held = lock();
  ++state().counters.event_waits;
  if (!event->recorded || (flags & cudaEventWaitExternal) != 0) return cudaSuccess;
  return add_dependency(stream, event->stream, event->capture);
}
