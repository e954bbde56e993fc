// The update of one matrix as C functions, which python/rowfold/mindspore/_simt.py calls.
// Each returns null, or else a message that lasts until the thread's next failure.
#include "ascend/simt/launch.h"

namespace rowfold::ascend::simt {

struct Sizes {
  int64_t cores, rows, dim, num_ids, num_bags, pooling;

  Tables tables() const { return Tables({TableShape{rows, dim}}, {0}); }
};

/// As in UpdateLaunch. Ids and offsets are int64.
struct Arrays {
  void *features, *ids, *offsets, *grad_out, *sample_weights;
  void *weights, *first_state, *second_state, *owners, *workspace;
};

namespace {

constexpr int64_t kUbBytes = 248 << 10;

template <class Body>
const char* failure_of(const Body& body) {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace

/// Tells the host what it has to provide on the device.
extern "C" [[gnu::visibility("default")]] const char* rowfold_simt_describe(const Sizes* sizes,
                                                                            Feature* feature,
                                                                            int64_t* bytes) {
  return failure_of([&] {
    const Tables tables = sizes->tables();
    *feature = tables.features[0];
    *bytes = workspace_bytes(tables, sizes->num_ids);
  });
}

extern "C" [[gnu::visibility("default")]] const char* rowfold_simt_update(
    const Sizes* sizes, const StepOptions* options, const Arrays* arrays, void* stream) {
  return failure_of([&] {
    UpdateLaunch args;
    args.num_ids = sizes->num_ids;
    args.batch_size = sizes->num_bags;
    args.pooling = sizes->pooling;
    args.features = arrays->features;
    args.ids = arrays->ids;
    args.offsets = arrays->offsets;
    args.grad_out = arrays->grad_out;
    args.sample_weights = arrays->sample_weights;
    args.weights = arrays->weights;
    args.first_state = arrays->first_state;
    args.second_state = arrays->second_state;
    args.owners = arrays->owners;
    args.workspace = arrays->workspace;
    launch_update({sizes->cores, kUbBytes}, sizes->tables(), *options, args, stream);
  });
}

}  // namespace rowfold::ascend::simt
