# The Ascend back end: a static library for C++ callers, and a package of operators for MindSpore.
# CANN's compiler has never been run on it: see docs/ascend.md.

if(NOT IS_DIRECTORY "$ENV{ASCEND_HOME_PATH}")
  message(FATAL_ERROR "ROWFOLD_ASCEND needs the CANN toolkit, but ASCEND_HOME_PATH names no "
                      "folder. Source the toolkit's set_env.sh first.")
endif()

set(ROWFOLD_ASCEND_CHIP ascend910b CACHE STRING "ascend910b, or ascend950 for the Atlas 350")
if(NOT ROWFOLD_ASCEND_CHIP MATCHES "^ascend(910b|950)$")
  message(FATAL_ERROR "ROWFOLD_ASCEND_CHIP must be ascend910b or ascend950")
endif()

# CANN's rules expect a project of their own, with their own compiler and flags.
include(ExternalProject)
set(cann_build "${CMAKE_CURRENT_BINARY_DIR}/cann")
set(launchers "${cann_build}/librowfold_ascend_launch.so")
ExternalProject_Add(rowfold_ascend_operators
  SOURCE_DIR "${CMAKE_CURRENT_SOURCE_DIR}/operators"
  BINARY_DIR "${cann_build}"
  # Their commands name $(MAKE), which Ninja cannot read.
  CMAKE_GENERATOR "Unix Makefiles"
  STEP_TARGETS configure
  CMAKE_ARGS -Wno-dev -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=<BINARY_DIR>
             "-DASCEND_CANN_PACKAGE_PATH=$ENV{ASCEND_HOME_PATH}"
             -DROWFOLD_ASCEND_CHIP=${ROWFOLD_ASCEND_CHIP}
  BUILD_COMMAND ${CMAKE_COMMAND} --build . --target rowfold_ascend_launch binary package
  BUILD_BYPRODUCTS "${launchers}"
  BUILD_ALWAYS ON
  INSTALL_COMMAND "")

add_library(rowfold_ascend STATIC plan.cpp)
rowfold_options(rowfold_ascend)
target_include_directories(rowfold_ascend INTERFACE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(rowfold_ascend PUBLIC rowfold "${launchers}")
add_dependencies(rowfold_ascend rowfold_ascend_operators)
add_subdirectory(simt)
