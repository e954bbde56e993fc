// Loads and launches the kernels that are generated for messages.
#include "cuda/device/message.cuh"

#include "cuda/backend.cuh"
#include "cuda/sweep.cuh"

namespace rowfold::cuda {

void* load_message([[maybe_unused]] const void* image, const Context& /*context*/) {
#if CUDART_VERSION >= 12080
  // Never unloaded, as a captured CUDA graph may still name it.
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, image, nullptr, nullptr, 0, nullptr, nullptr, 0),
        "loading a compiled message");
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, library, "rowfold_message"), "finding a compiled message");
  // Loading is lazy, and an image that the driver refuses should fail here and not at a launch.
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, static_cast<const void*>(kernel)),
        "loading a compiled message");
  return kernel;
#else
  throw std::runtime_error("compiled messages need a build of rowfold with CUDA 12.8 or later");
#endif
}

void run_message(const CompiledMessage& message, const PlanView& plan,
                 std::span<const ArrayView> arrays, const Context& context) {
  if (arrays.size() > generated::kMostArrays) throw std::invalid_argument("too many arrays");
  generated::Arrays args{plan.edge_ids};
  for (size_t i = 0; i < arrays.size(); ++i) args.rows[i] = {arrays[i].data, arrays[i].strides[0]};
  // The runtime takes a kernel's handle wherever it takes its address.
  auto* const kernel =
      reinterpret_cast<void (*)(sweeping::Launch, generated::Arrays)>(message.kernel);
  run_sweep(plan, Layout(1, message.lanes, 1),
            {message.state_bytes, message.totals_bytes, message.shared_bytes}, {}, context,
            [&](const Grid& grid, const sweeping::Launch& run) {
              launch(kernel, grid, context, run, args);
            });
  paths().count(CudaPath::kCompiled);
}

}  // namespace rowfold::cuda
