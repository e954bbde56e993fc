# What CANN compiles for the Atlas 350. The folder above builds this as a project of its own.
cmake_minimum_required(VERSION 3.22)
project(rowfold_ascend_simt LANGUAGES CXX)
find_package(ASC REQUIRED HINTS "$ENV{ASCEND_HOME_PATH}/lib64/cmake")
enable_language(ASC)

set(CMAKE_CXX_STANDARD 17)
get_filename_component(simt "${CMAKE_CURRENT_SOURCE_DIR}" DIRECTORY)

set_source_files_properties("${simt}/launch.cpp" PROPERTIES LANGUAGE ASC)
add_library(rowfold_ascend_simt SHARED "${simt}/launch.cpp" "${simt}/entry_points.cpp")
target_include_directories(rowfold_ascend_simt PRIVATE "${simt}/../..")
target_compile_options(rowfold_ascend_simt PRIVATE --npu-arch=dav-3510)
