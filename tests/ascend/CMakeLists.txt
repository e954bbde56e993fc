# The Ascend back end's own sources, compiled as C++ against an emulator.
set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL ON LABELS emulated)

# What CANN would compile, in the C++17 that it would use.
set(ascend "${PROJECT_SOURCE_DIR}/src/ascend")
file(GLOB cann_sources CONFIGURE_DEPENDS ${ascend}/launch.cpp ${ascend}/kernels/*.cpp
                                         ${ascend}/operators/*.cpp)
add_library(rowfold_ascend_emulated OBJECT ${cann_sources})
rowfold_options(rowfold_ascend_emulated)
set_target_properties(rowfold_ascend_emulated PROPERTIES CXX_STANDARD 17)
target_include_directories(rowfold_ascend_emulated PUBLIC emulator)
target_compile_options(rowfold_ascend_emulated PUBLIC -O0)

file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.cpp operator.cpp)
# These run for every block and word that a kernel touches.
set_source_files_properties(emulator/copies.cpp emulator/core.cpp emulator/instructions.cpp
                            emulator/memory.cpp PROPERTIES COMPILE_OPTIONS -O1)

find_package(GTest)
add_subdirectory(simt)

# For the MindSpore tests, which run the operators through it.
if(NOT ROWFOLD_SANITIZE)
  add_library(rowfold_ascend_bridge MODULE python/bridge.cpp ${emulator_sources})
  rowfold_options(rowfold_ascend_bridge)
  target_link_libraries(rowfold_ascend_bridge PRIVATE rowfold_ascend_emulated
                                                      rowfold_ascend_simt_emulated Threads::Threads)
  set_target_properties(rowfold_ascend_bridge PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
endif()

if(NOT GTest_FOUND)
  return()
endif()
file(GLOB test_sources CONFIGURE_DEPENDS *.cpp emulator/*.cpp)
add_executable(rowfold_ascend_tests ${test_sources} ${ascend}/plan.cpp
  "$<FILTER:$<TARGET_OBJECTS:rowfold_cases>,INCLUDE,/support/(array|embedding|graphs|target)\\.>")
rowfold_options(rowfold_ascend_tests)
target_include_directories(rowfold_ascend_tests PRIVATE ../cpp)
target_compile_options(rowfold_ascend_tests PRIVATE -Wno-sign-compare)
target_link_libraries(rowfold_ascend_tests PRIVATE rowfold_ascend_emulated rowfold Threads::Threads
                      rowfold_ascend_simt_emulated rowfold_ascend_simt_cases GTest::gtest_main)
gtest_discover_tests(rowfold_ascend_tests DISCOVERY_MODE PRE_TEST TEST_PREFIX Ascend.
                     PROPERTIES TIMEOUT 300)
