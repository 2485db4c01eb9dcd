# placement_bench measures the quality and the speed of GPU placement.
file(GLOB benchmark_sources CONFIGURE_DEPENDS *.cpp)
add_executable(placement_bench)
add_unity_sources(placement_bench ${CMAKE_CURRENT_SOURCE_DIR} ${benchmark_sources})
target_link_libraries(placement_bench PRIVATE gpualloc_lib)
