# What CANN compiles for the Atlas 350. The folder above builds this as a project of its own.
cmake_minimum_required(VERSION 3.22)
project(rowfold_ascend_simt LANGUAGES CXX)
find_package(ASC REQUIRED HINTS "$ENV{ASCEND_HOME_PATH}/lib64/cmake")
enable_language(ASC)

set(CMAKE_CXX_STANDARD 17)
get_filename_component(simt "${CMAKE_CURRENT_SOURCE_DIR}" DIRECTORY)
include_directories("${simt}/../..")

# The host's compiler takes none of the options of CANN's.
add_library(rowfold_ascend_simt_host OBJECT "${simt}/entry_points.cpp")
set_target_properties(rowfold_ascend_simt_host PROPERTIES POSITION_INDEPENDENT_CODE ON)

set_source_files_properties("${simt}/launch.cpp" PROPERTIES LANGUAGE ASC)
add_library(rowfold_ascend_simt SHARED "${simt}/launch.cpp")
target_link_libraries(rowfold_ascend_simt PRIVATE rowfold_ascend_simt_host)
# With an object of C++, CMake would choose the host's linker, which leaves out CANN's runtime.
set_target_properties(rowfold_ascend_simt PROPERTIES LINKER_LANGUAGE ASC)
target_compile_options(rowfold_ascend_simt PRIVATE --npu-arch=dav-3510)
