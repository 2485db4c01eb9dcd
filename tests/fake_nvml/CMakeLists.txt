# Builds the fake NVML library for three driver versions, each as libnvidia-ml.so.1 in its own directory.
function(add_fake_nvml target output_directory driver_version)
    add_library(${target} MODULE machine.cpp fake_nvml.cpp)
    target_compile_definitions(${target} PRIVATE DRIVER_VERSION=${driver_version})
    # Without exceptions it needs no C++ runtime, whose load time would distort the benchmarks.
    target_compile_options(${target} PRIVATE -fno-exceptions)
    # The real library is C and carries no type signatures. With them, clang's UBSan would reject each call,
    # because gpualloc declares the same ABI with its own C++ types.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
    target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:-soname,libnvidia-ml.so.1)
    target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${output_directory})
endfunction()

add_fake_nvml(fake_nvml . 580)
add_fake_nvml(fake_nvml_535 535 535)
add_fake_nvml(fake_nvml_old old 340)
