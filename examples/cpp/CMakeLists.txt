# See docs/deployment.md for the commands that build and run this.
cmake_minimum_required(VERSION 3.19)
project(run_model CXX)

set(STAGEWISE_KERNELS "" CACHE PATH "The folder that write_cmake_library wrote")
add_subdirectory("${STAGEWISE_KERNELS}" stagewise_kernels)

add_executable(run_model main.cpp)
target_link_libraries(run_model PRIVATE stagewise::kernels)
