#include "rowfold/embedding.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/arrays.h"
#include "bindings/choices.h"
#include "bindings/context.h"

namespace rowfold::bindings {
namespace {

using Counter = nb::ndarray<int64_t, nb::shape<1>, nb::device::cpu>;

void bind_options(nb::module_& module) {
  bind_choices<Pooling>(module, "Pooling");
  bind_choices<Optimizer>(module, "Optimizer");
  bind_choices<StateKind>(module, "StateKind");
  module.def("state_kinds", [](Optimizer optimizer) {
    return std::pair(first_state(optimizer), second_state(optimizer));
  });
  nb::class_<UpdateOptions>(module, "UpdateOptions")
      .def(nb::init<>())
      .def_rw("optimizer", &UpdateOptions::optimizer)
      .def_rw("learning_rate", &UpdateOptions::learning_rate)
      .def_rw("eps", &UpdateOptions::eps)
      .def_rw("beta1", &UpdateOptions::beta1)
      .def_rw("beta2", &UpdateOptions::beta2)
      .def_rw("step", &UpdateOptions::step)
      .def_rw("l2_decay", &UpdateOptions::l2_decay)
      .def_rw("weight_decay", &UpdateOptions::weight_decay)
      .def_rw("max_gradient", &UpdateOptions::max_gradient)
      .def_rw("max_norm", &UpdateOptions::max_norm)
      .def_rw("frozen_row", &UpdateOptions::frozen_row)
      .def_rw("stochastic_rounding", &UpdateOptions::stochastic_rounding)
      .def_rw("rounding_seed", &UpdateOptions::rounding_seed)
      .def_rw("skips_zero_rows", &UpdateOptions::skips_zero_rows)
      .def_rw("ascends", &UpdateOptions::ascends);
}

Batch make_batch(const std::vector<std::pair<int64_t, int64_t>>& tables,
                 const std::vector<int64_t>& feature_tables, Pooling pooling, const Input& ids,
                 const Input& offsets, const std::vector<std::vector<int64_t>>& batch_sizes,
                 bool repairs, const Output& num_repaired, const Context& context) {
  BatchArgs args{{},
                 feature_tables,
                 pooling,
                 view("indices", ids),
                 view("offsets", offsets),
                 batch_sizes,
                 repairs,
                 view("num_repaired", num_repaired)};
  for (const auto& [rows, dim] : tables) args.tables.push_back({rows, dim});
  return Batch(args, context);
}

// The options; a matrix of weights and its two states; ids, their offsets and their pooling; the
// gradient and the sample weights. On the CPU, ids that are not pooled need no offsets.
using TableUpdate =
    std::tuple<UpdateOptions, Output, Output, Output, Input, Input, Pooling, Input, Input>;

ArrayView flat(ArrayView array) {
  if (!array || !array.is_dense()) return array;
  return {array.data, array.dtype, array.device, 1, {array.size()}, {1}};
}

void update_tables(const std::vector<TableUpdate>& tables, const Context& context) {
  std::vector<BatchUpdate> updates;
  for (const auto& [options, weights, first, second, ids, offsets, pooling, grad, scales] :
       tables) {
    const ArrayView matrix = view("weights", weights);
    BatchArgs args{{{matrix.shape[0], matrix.shape[1]}}, {0}, pooling, view("ids", ids)};
    const int64_t whole[] = {0, args.ids.shape[0]};
    args.offsets = offsets.is_valid() ? view("offsets", offsets)
                                      : ArrayView::contiguous(whole, DType::kInt64, {2});
    // The lookup has checked the ids, and a GPU would have to be waited for.
    args.repairs = matrix.device.kind != Device::Kind::kCpu;
    updates.push_back(
        {Batch(args, context),
         options,
         {flat(matrix), flat(view("first_state", first)), flat(view("second_state", second)),
          flat(view("grad_out", grad)), view("per_sample_weights", scales)}});
  }
  update_each(updates, context);
}

}  // namespace

void bind_embedding(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  const auto required = nb::arg().noconvert();
  const auto optional = nb::arg().noconvert().none();
  bind_options(module);
  module.attr("MAX_TABLE_ROWS") = kMaxTableRows;
  module.attr("MAX_TABLE_DIM") = kMaxTableDim;

  nb::class_<Batch>(module, "Batch")
      .def_static("prepare", make_batch, nb::arg(), nb::arg(), required, required, required,
                  nb::arg(), nb::arg(), optional, required, without_gil)
      .def_prop_ro("num_ids", &Batch::num_ids)
      .def_prop_ro("out_size", &Batch::out_size);

  module.def(
      "lookup",
      [](const Batch& batch, const Input& weights, const Input& sample_weights, const Output& out,
         bool precedes_update, const Context& context) {
        lookup(batch,
               {view("weights", weights), view("per_sample_weights", sample_weights),
                view("out", out), precedes_update},
               context);
      },
      required, required, optional, required, required, required, without_gil);

  module.def(
      "sample_weight_gradient",
      [](const Batch& batch, const Input& weights, const Input& grad_out, const Input& wanted,
         const Output& out, const Context& context) {
        sample_weight_gradient(batch,
                               {view("weights", weights), view("grad_out", grad_out),
                                view("feature_requires_grad", wanted), view("out", out)},
                               context);
      },
      required, required, required, optional, required, required, without_gil);

  module.def(
      "update",
      [](const Batch& batch, const UpdateOptions& options, const Output& weights,
         const Output& first, const Output& second, const Input& grad_out,
         const Input& sample_weights, const Output& owners, const Counter& steps,
         const Counter& seed, const Context& context) {
        update(batch, options,
               {view("weights", weights), view("first_state", first), view("second_state", second),
                view("grad_out", grad_out), view("per_sample_weights", sample_weights),
                view("owners", owners)},
               context);
        // Here, so that no signal's handler finds the table a step ahead of its counters.
        if (steps.is_valid()) ++*steps.data();
        if (seed.is_valid()) ++*seed.data();
      },
      required, required, required, optional, optional, required, optional, optional, optional,
      optional, required, without_gil);

  module.def("update_tables", update_tables, optional, required, without_gil);
}

}  // namespace rowfold::bindings
