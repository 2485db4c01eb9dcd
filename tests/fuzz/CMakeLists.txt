# Each NAME.cpp in this directory is one libFuzzer program, fuzz_NAME. scripts/fuzz builds and runs them.
file(GLOB fuzz_sources CONFIGURE_DEPENDS *.cpp)

if(NOT GPUALLOC_FUZZ)
    # Compiles the targets without libFuzzer, on request. It also lists them in the compilation database, which
    # clang-tidy needs.
    add_library(fuzz_entries OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
    target_compile_options(fuzz_entries PRIVATE -O0 -U_FORTIFY_SOURCE)
    target_link_libraries(fuzz_entries PRIVATE gpualloc_lib)
    return()
endif()

add_custom_target(fuzzers)
foreach(source IN LISTS fuzz_sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(fuzz_${name} ${source})
    target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer -Werror)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    target_link_libraries(fuzz_${name} PRIVATE gpualloc_lib)
    add_dependencies(fuzzers fuzz_${name})
endforeach()
