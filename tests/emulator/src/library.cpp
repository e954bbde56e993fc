#include <dlfcn.h>

#include "state.h"

using namespace rowfold::emulator::detail;

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, decltype(nullptr),
                                decltype(nullptr), unsigned /*numJitOptions*/, decltype(nullptr),
                                decltype(nullptr), unsigned /*numLibraryOptions*/) {
  *library = static_cast<cudaLibrary_t>(dlopen(static_cast<const char*>(code), RTLD_NOW));
  if (*library != nullptr) return cudaSuccess;
  return refuse(cudaErrorNoKernelImageForDevice, "%s", dlerror());  // NOLINT(concurrency-mt-unsafe)
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* pKernel, cudaLibrary_t library, const char* name) {
  *pKernel = static_cast<cudaKernel_t>(dlsym(library, name));
  if (*pKernel != nullptr) return cudaSuccess;
  return refuse(cudaErrorInvalidDeviceFunction, "there is no kernel %s", name);
}
