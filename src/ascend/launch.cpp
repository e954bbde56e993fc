#include "ascend/launch.h"

#include "ascend/kernels/dots.h"
#include "ascend/kernels/update.h"

// The emulator, whose compiler has no such syntax, brings its own.
#ifndef ROWFOLD_ASCEND_LAUNCH
#define ROWFOLD_ASCEND_LAUNCH(kernel, cores, stream) kernel<<<cores, nullptr, stream>>>
#endif

__global__ __vector__ void rowfold_launched_weight_gradient(GM_ADDR edges, GM_ADDR x,
                                                            GM_ADDR grad_out, GM_ADDR grad_weight,
                                                            rowfold::ascend::DotTiling sizes) {
  rowfold::ascend::weight_gradient({edges, x, grad_out, grad_weight}, sizes);
}

// SyncAll needs the mixed kind of kernel, and all of its cores to start together.

__schedmode__(1) __global__
    __mix__(0, 1) void rowfold_launched_spmm(GM_ADDR stages, GM_ADDR segments, GM_ADDR edges,
                                             GM_ADDR x, GM_ADDR edge_weight, GM_ADDR out,
                                             GM_ADDR pieces, rowfold::ascend::FoldTiling sizes) {
  rowfold::ascend::spmm({stages, segments, edges, x, edge_weight, pieces}, out, sizes);
}

__schedmode__(1) __global__
    __mix__(0, 1) void rowfold_launched_update(GM_ADDR stages, GM_ADDR segments, GM_ADDR edges,
                                               GM_ADDR grad_out, GM_ADDR sample_weights,
                                               GM_ADDR weights, GM_ADDR first_state,
                                               GM_ADDR second_state, GM_ADDR pieces,
                                               rowfold::ascend::UpdateTiling rule) {
  rowfold::ascend::update({stages, segments, edges, grad_out, sample_weights, pieces},
                          {weights, first_state, second_state}, rule);
}

namespace rowfold::ascend {
namespace {

uint8_t* input(const void* array) {
  return static_cast<uint8_t*>(const_cast<void*>(array));
}

uint8_t* output(const std::string& name, void* array, bool is_needed = true) {
  check_array(name, array, is_needed);
  check_aligned(name, array);
  return input(array);
}

void check_plan(const DevicePlan& plan, const Chip& chip) {
  check_cores(plan.cores, chip);
  check_array("plan.stages", plan.stages);
  check_array("plan.segments", plan.segments);
  check_array("plan.edges", plan.edges);
}

}  // namespace

void launch_spmm(const Chip& chip, const SpmmLaunch& args, void* stream) {
  const DevicePlan& plan = args.plan;
  check_plan(plan, chip);
  const FoldTiling tiling =
      spmm_tiling(chip, args.width, args.edge_weight != nullptr, args.is_half);
  uint8_t* const out = output("out", args.out);
  uint8_t* const workspace = output("workspace", args.workspace);
  const auto cores = static_cast<uint32_t>(plan.cores);
  ROWFOLD_ASCEND_LAUNCH(rowfold_launched_spmm, cores, stream)
  (input(plan.stages), input(plan.segments), input(plan.edges), input(args.x),
   input(args.edge_weight), out, workspace, tiling);
}

void launch_weight_gradient(const Chip& chip, const WeightGradientLaunch& args, void* stream) {
  if (args.num_edges == 0) return;
  const DotTiling tiling = dot_tiling(chip, args.num_edges, args.width, args.is_half);
  check_array("edges", args.edges);
  check_array("x", args.x);
  check_array("grad_out", args.grad_out);
  uint8_t* const grad_weight = output("grad_weight", args.grad_weight);
  const auto cores = static_cast<uint32_t>(cores_of(tiling));
  ROWFOLD_ASCEND_LAUNCH(rowfold_launched_weight_gradient, cores, stream)
  (input(args.edges), input(args.x), input(args.grad_out), grad_weight, tiling);
}

void launch_update(const Chip& chip, const StepOptions& options, const UpdateLaunch& args,
                   void* stream) {
  const DevicePlan& plan = args.plan;
  check_plan(plan, chip);
  const UpdateTiling tiling =
      update_tiling(chip, args.dim, args.sample_weights != nullptr, options);
  uint8_t* const weights = output("weights", args.weights);
  uint8_t* const first = output("first_state", args.first_state, tiling.num_states > 0);
  uint8_t* const second = output("second_state", args.second_state, tiling.num_states > 1);
  uint8_t* const workspace = output("workspace", args.workspace);
  const auto cores = static_cast<uint32_t>(plan.cores);
  ROWFOLD_ASCEND_LAUNCH(rowfold_launched_update, cores, stream)
  (input(plan.stages), input(plan.segments), input(plan.edges), input(args.grad_out),
   input(args.sample_weights), weights, first, second, workspace, tiling);
}

}  // namespace rowfold::ascend
