# stress_driver uses neither gpualloc's headers nor its library, so its invariant checker cannot share a bug
# with them.
file(GLOB stress_sources CONFIGURE_DEPENDS *.cpp)
add_executable(stress_driver)
add_unity_sources(stress_driver ${CMAKE_CURRENT_SOURCE_DIR} ${stress_sources})
target_link_options(stress_driver PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed)
