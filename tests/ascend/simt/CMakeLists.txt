# The Atlas 350's kernels. Their threads run on the CUDA emulator's fibers, whose headers are kept
# from the other tests.
add_library(rowfold_ascend_simt_emulated OBJECT "${PROJECT_SOURCE_DIR}/src/ascend/simt/launch.cpp"
                                                threads.cpp update_test.cpp)
rowfold_options(rowfold_ascend_simt_emulated)
target_include_directories(rowfold_ascend_simt_emulated PRIVATE include .. ../emulator ../../cpp)
target_link_libraries(rowfold_ascend_simt_emulated PRIVATE rowfold_emulator GTest::gtest_main)
# Test bodies take far longer to optimise than to run.
set_source_files_properties(update_test.cpp PROPERTIES COMPILE_OPTIONS "-O0;-Wno-sign-compare")
target_link_libraries(rowfold_ascend_tests PRIVATE rowfold_ascend_simt_emulated)
