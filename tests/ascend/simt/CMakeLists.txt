# The Atlas 350's kernels. Their threads run on the CUDA emulator's fibers, whose headers are kept
# from the other tests.
function(simt_objects target)
  add_library(${target} OBJECT ${ARGN})
  rowfold_options(${target})
  target_include_directories(${target} PRIVATE include .. ../emulator ../../cpp)
  target_link_libraries(${target} PRIVATE rowfold_emulator)
endfunction()

simt_objects(rowfold_ascend_simt_emulated ${ascend}/simt/entry_points.cpp ${ascend}/simt/launch.cpp
             threads.cpp)
if(GTest_FOUND)
  simt_objects(rowfold_ascend_simt_cases update_test.cpp)
  target_link_libraries(rowfold_ascend_simt_cases PRIVATE GTest::gtest_main)
  # Test bodies take far longer to optimise than to run.
  set_source_files_properties(update_test.cpp PROPERTIES COMPILE_OPTIONS "-O0;-Wno-sign-compare")
endif()
