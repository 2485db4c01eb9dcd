# Builds the unit tests, the benchmarks and the programs that the Python tests run.
find_package(Catch2 REQUIRED)

file(GLOB_RECURSE unit_test_sources CONFIGURE_DEPENDS unit/*.cpp)
list(REMOVE_ITEM unit_test_sources ${CMAKE_CURRENT_SOURCE_DIR}/unit/main.cpp)
# main.cpp holds Catch2's implementation. It is outside the unity groups so that editing a test does not
# recompile it, and is not instrumented because that would only add compile time.
add_executable(unit_tests unit/main.cpp)
set_source_files_properties(unit/main.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
add_unity_sources(unit_tests ${CMAKE_CURRENT_SOURCE_DIR}/unit ${unit_test_sources})
target_include_directories(unit_tests PRIVATE unit)
target_compile_definitions(unit_tests PRIVATE GPUALLOC_TEST_DATA_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}/data")
# Catch2's macros are slow to optimise. The code under test is in the library, which is optimised.
target_compile_options(unit_tests PRIVATE -O0 -U_FORTIFY_SOURCE)
target_link_libraries(unit_tests PRIVATE gpualloc_lib Catch2::Catch2 nlohmann_json::nlohmann_json)
add_test(NAME unit COMMAND unit_tests)

add_executable(interrupt support/interrupt.cpp)
add_library(slow_flush MODULE support/slow_flush.cpp)
target_compile_options(slow_flush PRIVATE -fno-sanitize=all)
# gpualloc links this only in a sanitizer build.
add_library(sanitizer_options OBJECT support/sanitizer_options.cpp)

add_subdirectory(fake_nvml)
add_subdirectory(cell)
add_subdirectory(fuzz)
add_subdirectory(stress)
add_subdirectory(../bench/placement placement_bench)

add_executable(timer ../bench/timer.cpp)
# A child's ru_maxrss is at least its parent's at the time of the spawn, so the timer must stay small.
target_link_options(timer PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections,--as-needed)
