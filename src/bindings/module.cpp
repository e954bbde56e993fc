#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <new>
#include <typeinfo>

#include "bindings/arrays.h"
#include "bindings/context.h"
#include "bindings/signals.h"
#include "core/runtime/openmp.h"
#include "core/runtime/processor.h"
#include "rowfold/runtime.h"

NB_MODULE(_core, module) {  // NOLINT
  using namespace rowfold;
  nanobind::register_exception_translator([](const std::exception_ptr& thrown, void* /*unused*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const TypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    } catch (const std::bad_alloc& error) {
      // The standard library's own says no more than its name.
      const bool is_bare = typeid(error) == typeid(std::bad_alloc);
      PyErr_SetString(PyExc_MemoryError, is_bare ? "rowfold ran out of memory" : error.what());
    }
  });
  // Graphs that are still alive when the interpreter exits are no fault of the user's.
  nanobind::set_leak_warnings(false);
  bindings::HeedingSignals::find_main_thread();

  module.def("num_threads", num_threads);
  module.def("set_num_threads", set_num_threads);
  module.def("has_openmp", openmp::is_available);
  module.def("is_amd", processor::is_amd);
  module.def("backends", backends);
  module.def("backend", backend);
  module.def("set_backend", set_backend);
  bindings::bind_arrays(module);
  bindings::bind_attention(module);
  bindings::bind_cuda(module);
  bindings::bind_device_points(module);
  bindings::bind_embedding(module);
  bindings::bind_graph(module);
  bindings::bind_keys(module);
  bindings::bind_message(module);
  bindings::bind_operations(module);
  bindings::bind_reorder(module);
  bindings::bind_sampling(module);
  bindings::bind_spgemm(module);
}
