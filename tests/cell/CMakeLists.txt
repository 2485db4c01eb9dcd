# sched_probe prints what the library reads from a real cell, for the tests in this directory.
add_executable(sched_probe sched_probe.cpp)
target_link_libraries(sched_probe PRIVATE gpualloc_lib sanitizer_options)
