cmake_minimum_required(VERSION 3.22)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(rowfold VERSION ${version} LANGUAGES CXX)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)

option(ROWFOLD_PYTHON "Build the Python module" OFF)
option(ROWFOLD_TESTS "Build the C++ tests" OFF)
option(ROWFOLD_EMULATED "With the tests: also test the CUDA and Ascend back ends, on emulators" OFF)
option(ROWFOLD_AVX512 "On x86-64, build the AVX-512 kernels: some 40% of the build's time" ON)
option(ROWFOLD_OPENMP "Use OpenMP where it is found, rather than std::thread" ON)
option(ROWFOLD_WERROR "Treat warnings as errors" OFF)
option(ROWFOLD_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(ROWFOLD_SANITIZE_THREADS "Build the baseline kernels alone, with ThreadSanitizer" OFF)
set(ROWFOLD_CUDA OFF CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for a local card")
option(ROWFOLD_ASCEND "Build the Ascend C back end, which needs the CANN toolkit" OFF)

if(ROWFOLD_SANITIZE)
  set(CMAKE_BUILD_TYPE Debug)
  add_link_options(-fsanitize=address,undefined)
  # The checks that are left out would make the unrolled kernels five times slower to compile.
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-sanitize=null,alignment,pointer-overflow,object-size,vptr
                      -fno-sanitize-address-use-after-scope)
endif()

if(ROWFOLD_SANITIZE_THREADS)
  set(CMAKE_BUILD_TYPE Debug)
  # The sanitizer sees neither libgomp's barriers nor the masked stores of wider instruction sets.
  set(ROWFOLD_OPENMP OFF)
  add_link_options(-fsanitize=thread)
  add_compile_options(-O1 -g1 -fsanitize=thread -DROWFOLD_SANITIZE_THREADS)
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/compiler.cmake)

set(rowfold_includes "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
function(rowfold_options target)
  target_include_directories(${target} PRIVATE ${rowfold_includes})
  target_compile_options(${target} PRIVATE
    ${rowfold_warnings} -Wno-missing-field-initializers -Wno-psabi
    ${rowfold_gnu_prefix}-ffp-contract=off $<$<BOOL:${ROWFOLD_WERROR}>:-Werror>)
endfunction()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/core/*.cpp src/reference/*.cpp
     src/reorder/*.cpp src/sampling/*.cpp)
add_library(rowfold STATIC ${core_sources})
add_library(rowfold::rowfold ALIAS rowfold)
rowfold_options(rowfold)
target_include_directories(rowfold PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(rowfold INTERFACE cxx_std_20)

find_package(Threads REQUIRED)
target_link_libraries(rowfold PRIVATE $<BUILD_INTERFACE:Threads::Threads>)
if(ROWFOLD_OPENMP AND ROWFOLD_PYTHON)
  # See src/core/runtime/openmp.h. Elsewhere than on Linux, a runtime beside torch's would abort
  # the process.
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    set_source_files_properties(src/core/runtime/openmp.cpp PROPERTIES
                                COMPILE_DEFINITIONS ROWFOLD_FINDS_OPENMP)
    target_link_libraries(rowfold PRIVATE $<BUILD_INTERFACE:${CMAKE_DL_LIBS}>)
  endif()
elseif(ROWFOLD_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(rowfold PRIVATE $<BUILD_INTERFACE:OpenMP::OpenMP_CXX>)
  endif()
endif()

# The CPU kernels are compiled once for each instruction set, each into its own namespace.
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS src/cpu/*.cpp)
function(rowfold_cpu_target name)
  add_library(rowfold_${name} OBJECT ${cpu_sources})
  rowfold_options(rowfold_${name})
  target_compile_definitions(rowfold_${name} PRIVATE ROWFOLD_TARGET=${name}
                                                     ROWFOLD_TARGET_NAME="${name}")
  # The kernels are vectorised and unrolled by hand: -O3 would only lengthen the build.
  target_compile_options(rowfold_${name} PRIVATE
    ${ARGN} ${rowfold_gnu_prefix}-fno-math-errno $<$<CONFIG:Release>:-O2>)
  # GCC 12 finds fault with its own AVX-512 headers.
  target_compile_options(rowfold_${name} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
  target_sources(rowfold PRIVATE $<TARGET_OBJECTS:rowfold_${name}>)
endfunction()

if(ROWFOLD_FOR_AARCH64)
  # Every such processor has NEON, so plainer kernels would never run.
  rowfold_cpu_target(neon)
  target_compile_definitions(rowfold PRIVATE ROWFOLD_HAS_NEON)
else()
  rowfold_cpu_target(baseline)
endif()
if(ROWFOLD_FOR_X86_64 AND NOT ROWFOLD_SANITIZE_THREADS)
  set(avx2_flags -mavx2 -mfma -mf16c)
  rowfold_cpu_target(avx2 ${avx2_flags})
  target_compile_definitions(rowfold PRIVATE ROWFOLD_HAS_AVX2)
  if(ROWFOLD_AVX512)
    rowfold_cpu_target(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    target_compile_definitions(rowfold PRIVATE ROWFOLD_HAS_AVX512)
    set_target_properties(rowfold_avx512 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
  # clang-tidy would go through each kernel once for every command that compiles it.
  set_target_properties(rowfold_baseline PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

add_subdirectory(src/capi)
include(cmake/install.cmake)

if(ROWFOLD_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
               ${SKBUILD_SABI_COMPONENT})
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS src/bindings/*.cpp src/bindings/mindspore/*.cpp
       src/ascend/plan.cpp)
  # The stable ABI is used only where the wheel asks for it, with wheel.py-api.
  nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS ${binding_sources})
  rowfold_options(_core)
  target_link_libraries(_core PRIVATE rowfold)
  install(TARGETS _core LIBRARY DESTINATION rowfold)
  # What a generated CUDA kernel includes.
  install(DIRECTORY src/cuda/device DESTINATION rowfold/_headers/cuda)
  install(FILES src/core/formulas/elementwise.h src/core/formulas/formula.h
                src/core/formulas/random.h DESTINATION rowfold/_headers/core/formulas)
  install(FILES include/rowfold/device.h include/rowfold/plan.h DESTINATION rowfold/_headers/rowfold)
endif()

if(ROWFOLD_CUDA)
  add_subdirectory(src/cuda)
endif()
if(ROWFOLD_ASCEND)
  add_subdirectory(src/ascend)
endif()

if(ROWFOLD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/fuzz)
  if(ROWFOLD_EMULATED)
    add_subdirectory(tests/emulator)
    add_subdirectory(tests/cuda)
    add_subdirectory(tests/ascend)
  endif()
endif()
