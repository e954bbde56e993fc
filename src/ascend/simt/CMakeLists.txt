# The Atlas 350's embedding backward pass. A 910B cannot run it, so it is a project of its own, and
# is built only on request, or for a target that links rowfold_ascend_simt.
set(cann_build "${CMAKE_CURRENT_BINARY_DIR}/cann")
set(launcher "${cann_build}/librowfold_ascend_simt.so")
ExternalProject_Add(rowfold_ascend_simt_kernels
  SOURCE_DIR "${CMAKE_CURRENT_SOURCE_DIR}/cann"
  BINARY_DIR "${cann_build}"
  CMAKE_GENERATOR "Unix Makefiles"
  STEP_TARGETS configure
  CMAKE_ARGS -Wno-dev -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=<BINARY_DIR>
  BUILD_BYPRODUCTS "${launcher}"
  BUILD_ALWAYS ON
  EXCLUDE_FROM_ALL ON
  INSTALL_COMMAND "")

add_library(rowfold_ascend_simt INTERFACE)
target_include_directories(rowfold_ascend_simt INTERFACE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(rowfold_ascend_simt INTERFACE "${launcher}")
add_dependencies(rowfold_ascend_simt rowfold_ascend_simt_kernels)
