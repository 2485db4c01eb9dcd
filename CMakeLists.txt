# Builds the gpualloc binary, the static library that it shares with the tests, and the man pages.
cmake_minimum_required(VERSION 3.18)
project(gpualloc VERSION 0.1.0 LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
option(BUILD_TESTING "Build the tests, the fake driver and the benchmarks" ON)
option(GPUALLOC_WERROR "Treat warnings as errors" OFF)
option(GPUALLOC_UNITY_BUILD "Compile each source directory as one translation unit" ON)
option(GPUALLOC_SANITIZE "Build with ASan and UBSan, for tests only" OFF)
option(GPUALLOC_FUZZ "Also build the libFuzzer targets; requires clang and GPUALLOC_SANITIZE" OFF)
if(GPUALLOC_FUZZ AND NOT (GPUALLOC_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang"))
    message(FATAL_ERROR "GPUALLOC_FUZZ=ON requires clang and GPUALLOC_SANITIZE=ON; use scripts/fuzz")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2")
include(CheckPIESupported)
check_pie_supported()
include(cmake/unity_build.cmake)

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
# spdlog is used header-only. Its CMake target would link the shared fmt, and loading shared C++ libraries
# doubles the run time of a call.
find_path(SPDLOG_INCLUDE_DIR spdlog/logger.h REQUIRED)

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
    -Wno-missing-field-initializers -fstack-protector-strong $<$<BOOL:${GPUALLOC_WERROR}>:-Werror>)
# In a unity build, g++ treats every source as a header and warns about members of file-local types.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# clang reports deprecated calls inside libstdc++'s own headers.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
if(GPUALLOC_SANITIZE)
    # The vptr check opens a pipe, so it reports false errors in the tests that exhaust file descriptors.
    add_compile_options(-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
    add_link_options(-fsanitize=address,undefined)
else()
    add_compile_options(-ffunction-sections -fdata-sections)
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
list(REMOVE_ITEM library_sources ${PROJECT_SOURCE_DIR}/src/main.cpp)
add_library(gpualloc_lib STATIC)
add_unity_sources(gpualloc_lib ${PROJECT_SOURCE_DIR}/src ${library_sources})
target_include_directories(gpualloc_lib PUBLIC include)
target_include_directories(gpualloc_lib SYSTEM PRIVATE ${SPDLOG_INCLUDE_DIR})
target_compile_definitions(gpualloc_lib PRIVATE SPDLOG_FMT_EXTERNAL GPUALLOC_VERSION="${PROJECT_VERSION}")
target_link_libraries(gpualloc_lib
    PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
if(GPUALLOC_SANITIZE)
    # Optimising instrumented code takes most of the build time, and no test spends long in these groups.
    foreach(group cli11 isolation scheduler setup)
        set_unity_group_options(gpualloc_lib ${group} -O0)
    endforeach()
endif()
if(GPUALLOC_FUZZ)
    # Coverage counters only. Programs that do not link libFuzzer run normally, so one build serves both.
    target_compile_options(gpualloc_lib PRIVATE -fsanitize=fuzzer-no-link)
endif()

# Distributions ship fmt only as a shared library, and header-only mode recompiles it in every translation
# unit. fmt_definitions.cpp compiles it once, but depends on fmt's internals, so it is used only with the
# major versions that it was tested with: Debian 12's and that of packaging/build-release.
if(fmt_VERSION MATCHES "^(9|12)\\.")
    target_sources(gpualloc_lib PRIVATE cmake/fmt_definitions.cpp)
    target_include_directories(gpualloc_lib
        SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
else()
    target_link_libraries(gpualloc_lib PUBLIC fmt::fmt-header-only)
endif()

add_executable(gpualloc src/main.cpp)
target_link_libraries(gpualloc PRIVATE gpualloc_lib)
if(GPUALLOC_SANITIZE)
    target_link_libraries(gpualloc PRIVATE sanitizer_options)
else()
    target_link_options(gpualloc PRIVATE -static-libstdc++ -static-libgcc
        LINKER:--gc-sections,--as-needed,--exclude-libs,ALL,-z,relro,-z,now)
endif()

add_subdirectory(packaging)

if(BUILD_TESTING)
    enable_testing()
    add_subdirectory(tests)
endif()
