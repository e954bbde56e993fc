# The CUDA emulator. Link rowfold_emulator, and compile CUDA sources as C++.
cmake_minimum_required(VERSION 3.22)
project(rowfold_emulator LANGUAGES CXX)

if(NOT PROJECT_IS_TOP_LEVEL)
  set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL ON LABELS emulated)
endif()

option(ROWFOLD_EMULATOR_UCONTEXT "Switch fibers with swapcontext even on x86-64" OFF)

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(emulator_warnings -Wall -Wextra -Wno-missing-field-initializers
                      $<$<BOOL:${ROWFOLD_WERROR}>:-Werror>)
find_package(Threads REQUIRED)

file(GLOB emulator_sources CONFIGURE_DEPENDS src/*.cpp)
add_library(rowfold_emulator STATIC ${emulator_sources})
# Its symbols stay visible, for kernels that are compiled at run time.
set_target_properties(rowfold_emulator PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                  CXX_VISIBILITY_PRESET default)
target_compile_features(rowfold_emulator PUBLIC cxx_std_20)
target_include_directories(rowfold_emulator BEFORE PUBLIC include)
target_compile_options(rowfold_emulator PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas
                                        PRIVATE -O2 -fno-semantic-interposition
                                                ${emulator_warnings})
target_compile_definitions(rowfold_emulator PRIVATE
                           $<$<BOOL:${ROWFOLD_EMULATOR_UCONTEXT}>:ROWFOLD_EMULATOR_UCONTEXT=1>)
target_link_libraries(rowfold_emulator PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# These run at every switch and touch none of a kernel's arrays: sanitizers would only slow them.
set_source_files_properties(src/atomics.cpp src/collectives.cpp src/fiber.cpp src/mma.cpp
                            src/scheduler.cpp src/shared_memory.cpp
                            PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

find_package(GTest)
if(GTest_FOUND)
  enable_testing()
  include(GoogleTest)
  file(GLOB self_test_sources CONFIGURE_DEPENDS self_test/*.cpp)
  add_executable(rowfold_emulator_tests ${self_test_sources})
  # Test bodies take far longer to optimise than to run.
  target_compile_options(rowfold_emulator_tests PRIVATE -O0 ${emulator_warnings})
  target_link_libraries(rowfold_emulator_tests PRIVATE rowfold_emulator GTest::gtest_main)
  gtest_discover_tests(rowfold_emulator_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       TEST_PREFIX Emulator. PROPERTIES TIMEOUT 120)
endif()
