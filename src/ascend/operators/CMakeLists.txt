# All that CANN compiles. The folder above builds this as a project of its own.
cmake_minimum_required(VERSION 3.22)
project(rowfold_ascend_operators LANGUAGES CXX)
set(ASCEND_COMPUTE_UNIT ${ROWFOLD_ASCEND_CHIP})
set(arch_of_ascend910b dav-2201)
set(arch_of_ascend950 dav-3510)
# It notes the C++ compiler as it loads, so it has to come after project().
find_package(ASC REQUIRED HINTS "$ENV{ASCEND_HOME_PATH}/lib64/cmake")
enable_language(ASC)

set(CMAKE_CXX_STANDARD 17)
get_filename_component(ascend "${CMAKE_CURRENT_SOURCE_DIR}" DIRECTORY)

set_source_files_properties("${ascend}/launch.cpp" PROPERTIES LANGUAGE ASC)
add_library(rowfold_ascend_launch SHARED "${ascend}/launch.cpp")
target_include_directories(rowfold_ascend_launch PRIVATE "${ascend}/..")
target_compile_options(rowfold_ascend_launch PRIVATE --npu-arch=${arch_of_${ROWFOLD_ASCEND_CHIP}})

set(definitions "${CMAKE_CURRENT_SOURCE_DIR}/definitions.cpp")
npu_op_package(rowfold TYPE RUN CONFIG INSTALL_PATH "${CMAKE_BINARY_DIR}")
# It compiles the definitions by itself, as C++11 unless it is told otherwise.
npu_op_code_gen(SRC "${definitions}" PACKAGE rowfold OUT_DIR "${ASCEND_AUTOGEN_PATH}"
                COMPILE_OPTIONS -std=c++17)
file(GLOB generated_calls "${ASCEND_AUTOGEN_PATH}/aclnn_*.cpp")
npu_op_library(cust_opapi ACLNN ${generated_calls})
npu_op_library(cust_optiling TILING "${definitions}")

npu_op_kernel_sources(rowfold_kernels OP_TYPE RowfoldSpmm KERNEL_FILE rowfold_spmm.cpp)
npu_op_kernel_sources(rowfold_kernels OP_TYPE RowfoldEmbeddingUpdate
                      KERNEL_FILE rowfold_embedding_update.cpp)
npu_op_kernel_sources(rowfold_kernels OP_TYPE RowfoldWeightGradient
                      KERNEL_FILE rowfold_weight_gradient.cpp)
npu_op_kernel_library(rowfold_kernels SRC_BASE "${ascend}/kernels" TILING_LIBRARY cust_optiling)
npu_op_package_add(rowfold LIBRARY cust_opapi cust_optiling rowfold_kernels)
