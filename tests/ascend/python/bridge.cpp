// Lets tests/interop/test_mindspore_ascend.py run the operators on the emulator.
#include <cstdio>
#include <cstring>

#include "../operator.h"

struct HostTensor {
  const char* name;
  const char* dtype;
  void* data;
  int64_t bytes;
  int64_t ndim;
  const int64_t* shape;
};

/// Copies every tensor to the emulator and back. `attributes` are in the definition's order.
extern "C" [[gnu::visibility("default")]] bool rowfold_run_operator(const char* name,
                                                                    const HostTensor* tensors,
                                                                    int64_t num_tensors,
                                                                    const double* attributes) try {
  const std::map<std::string, ge::DataType> dtypes{
      {"float32", ge::DT_FLOAT}, {"float16", ge::DT_FLOAT16}, {"int32", ge::DT_INT32}};
  std::vector<npu::Memory> copies;
  std::map<std::string, rowfold::test::Operand> operands;
  for (int64_t i = 0; i < num_tensors; ++i) {
    const HostTensor& tensor = tensors[i];
    uint8_t* const copy = copies.emplace_back(tensor.bytes).data();
    if (copy != nullptr) std::memcpy(copy, tensor.data, tensor.bytes);
    operands[tensor.name] = {
        copy, {tensor.shape, tensor.shape + tensor.ndim}, dtypes.at(tensor.dtype)};
  }
  std::map<std::string, double> named;
  for (const ops::OpAttrDef& attribute : ops::registry().at(name).attrs) {
    named[attribute.name] = *attributes++;
  }
  if (!rowfold::test::run_operator(name, operands, named)) return false;
  for (int64_t i = 0; i < num_tensors; ++i) {
    if (tensors[i].bytes > 0) std::memcpy(tensors[i].data, copies[i].data(), tensors[i].bytes);
  }
  return true;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return false;
}
