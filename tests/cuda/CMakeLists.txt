# The CUDA back end's own sources, compiled as C++ against the emulator.
# Its targets are slow to build, so they are built only when named.
set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL ON LABELS emulated)

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/cuda/*.cu")
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
add_library(rowfold_emulated OBJECT ${cuda_sources})
rowfold_options(rowfold_emulated)
target_link_libraries(rowfold_emulated PUBLIC rowfold_emulator)
target_compile_definitions(rowfold_emulated PRIVATE ROWFOLD_CUDA_ARCHITECTURES="emulator")
# A GPU faults on a misaligned access, so here that has to be an error too.
target_compile_options(rowfold_emulated PRIVATE -Og $<$<BOOL:${ROWFOLD_SANITIZE}>:-fsanitize=alignment>)

# For the Python tests, which load it in place of the real library.
if(NOT ROWFOLD_SANITIZE)
  add_library(rowfold_cuda_emulated MODULE)
  target_link_libraries(rowfold_cuda_emulated PRIVATE rowfold_emulated)
  target_link_options(rowfold_cuda_emulated PRIVATE LINKER:-Bsymbolic)
  set_target_properties(rowfold_cuda_emulated PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
endif()

if(NOT TARGET rowfold_cases)
  return()
endif()
file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(rowfold_cuda_tests ${test_sources})
rowfold_options(rowfold_cuda_tests)
target_link_libraries(rowfold_cuda_tests PRIVATE rowfold_cases rowfold_emulated rowfold)
gtest_discover_tests(rowfold_cuda_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                     TEST_PREFIX Cuda. PROPERTIES TIMEOUT 600)
