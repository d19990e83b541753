# A program of another project, with each kind of the library.
cmake_minimum_required(VERSION 3.16)
project(dependent C)
find_package(graphrun 0.1 REQUIRED)

add_executable(with_shared "${graphrun_ROOT_DIR}/examples/run.c")
target_link_libraries(with_shared graphrun::graphrun)
add_executable(with_static "${graphrun_ROOT_DIR}/examples/run.c")
target_link_libraries(with_static graphrun::static)
