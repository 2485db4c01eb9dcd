# Groups sources into unity translation units, so that library headers are parsed and their templates
# instantiated once per group. -DGPUALLOC_UNITY_BUILD=OFF compiles each file separately, which suits clangd
# and repeated edits to one file.

# add_unity_sources(TARGET ROOT_DIRECTORY SOURCE...)
# Adds each SOURCE, an absolute path, to TARGET. There is one group for each subdirectory of ROOT_DIRECTORY,
# and one for the files directly in it. Names with internal linkage must be unique within a group.
function(add_unity_sources target root_directory)
    target_sources(${target} PRIVATE ${ARGN})
    set_target_properties(${target} PROPERTIES UNITY_BUILD ${GPUALLOC_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
    foreach(source IN LISTS ARGN)
        file(RELATIVE_PATH relative_path ${root_directory} ${source})
        file(STRINGS ${source} cli11_includes REGEX "^#include <CLI/")
        if(cli11_includes)
            # CLI11 takes as long to compile as a whole directory, so other edits must not recompile it.
            set(group cli11)
        elseif(relative_path MATCHES "^([^/]+)/")
            set(group ${CMAKE_MATCH_1})
        else()
            set(group ${target})
        endif()
        set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endforeach()
endfunction()

# set_unity_group_options(TARGET GROUP OPTION...)
# Sets compiler options on the generated source of GROUP. CMake would exclude a source from its group if the
# options were set on the source itself. Has no effect without a unity build.
function(set_unity_group_options target group)
    set(unity_source ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/unity_${group}_cxx.cxx)
    set_source_files_properties(${unity_source} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()
