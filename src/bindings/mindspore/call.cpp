#include "bindings/mindspore/call.h"

#include <cstdio>
#include <cstring>
#include <mutex>

#include "bindings/keys.h"
#include "core/check.h"

namespace rowfold::mindspore {
namespace {

struct UnknownGraph : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::mutex message_mutex;
// Not a string, so that reporting a lack of memory needs none.
char message[1024];

int fail(Status status, const std::exception& error) {
  const std::lock_guard lock(message_mutex);
  std::snprintf(message, sizeof message, "%s", error.what());
  std::fprintf(stderr, "rowfold: %s\n", message);
  return status;
}

DType dtype_of(const char* name, std::string_view text) {
  using enum DType;
  for (const DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64, kInt32, kInt64}) {
    if (name_of(dtype) == text) return dtype;
  }
  throw TypeError(std::string(name) + " has a dtype that rowfold lacks: " + std::string(text));
}

}  // namespace

Arguments::Arguments(const Tensors& tensors, int expected) : tensors_(tensors) {
  if (tensors.count != expected) {
    throw std::invalid_argument("this operator has " + std::to_string(expected) +
                                " inputs and outputs, got " + std::to_string(tensors.count));
  }
}

ArrayView Arguments::next_shaped(const char* name) {
  const int i = next_++;
  ArrayView view{.data = tensors_.data[i], .ndim = tensors_.ndims[i]};
  if (view.ndim > ArrayView::kMaxDims) {
    throw std::invalid_argument(std::string(name) + " must have at most 8 dimensions, got " +
                                std::to_string(view.ndim));
  }
  int64_t size = 1;
  for (int axis = view.ndim - 1; axis >= 0; --axis) {
    view.strides[axis] = size;
    size *= view.shape[axis] = tensors_.shapes[i][axis];
  }
  if (size > 0 && view.data == nullptr) {
    throw std::invalid_argument(std::string(name) + " has no data");
  }
  return view;
}

Graph Arguments::graph() {
  const std::string_view dtype = tensors_.dtypes[next_];
  const ArrayView bytes = next_shaped("graph");
  int64_t key = 0;
  if (dtype != "uint8" || bytes.size() < int64_t{sizeof key}) {
    throw TypeError("graph must come from rowfold.mindspore.graph_tensor, got a tensor of " +
                    std::string(dtype) + " and " + shape_text(bytes));
  }
  std::memcpy(&key, bytes.data, sizeof key);
  if (const std::optional<Graph> graph = bindings::find_graph(key)) return *graph;
  throw UnknownGraph(
      "graph names no plan. It must come from rowfold.mindspore.graph_tensor in this process, and "
      "a copy of it works only while the original lives");
}

ArrayView Arguments::array(const char* name) {
  const std::string_view dtype = tensors_.dtypes[next_];
  ArrayView view = next_shaped(name);
  if (dtype == "bool" && view.size() == 0) return {};
  view.dtype = dtype_of(name, dtype);
  return view;
}

std::vector<double> Arguments::options(int64_t count) {
  const ArrayView view = array("options");
  Check("options", view, Device{}).dtype(DType::kFloat64).shape({count});
  const auto* values = static_cast<const double*>(view.data);
  return {values, values + count};
}

int run(const Tensors& tensors, int expected, void (*body)(Arguments&)) noexcept {
  try {
    Arguments arguments(tensors, expected);
    body(arguments);
    return kOk;
  } catch (const TypeError& error) {
    return fail(kBadType, error);
  } catch (const std::logic_error& error) {
    return fail(kBadValue, error);
  } catch (const UnknownGraph& error) {
    return fail(kUnknownGraph, error);
  } catch (const std::bad_alloc& error) {
    return fail(kOutOfMemory, error);
  } catch (const std::exception& error) {
    return fail(kOtherError, error);
  }
}

std::string last_error() {
  const std::lock_guard lock(message_mutex);
  return message;
}

}  // namespace rowfold::mindspore
