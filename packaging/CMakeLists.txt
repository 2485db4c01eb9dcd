# Install rules for the binary, its symbolic links, the shell support files and the man pages.
include(GNUInstallDirs)

install(TARGETS gpualloc)
foreach(name gpufree gpualloc-shepherd)
    file(CREATE_LINK gpualloc ${PROJECT_BINARY_DIR}/${name} SYMBOLIC)
    install(FILES ${PROJECT_BINARY_DIR}/${name} TYPE BIN)
endforeach()

set(share_directory ${PROJECT_SOURCE_DIR}/share)
install(FILES ${share_directory}/gpualloc.sh ${share_directory}/gpualloc.csh ${share_directory}/apptainer.env
    DESTINATION ${CMAKE_INSTALL_DATADIR}/gpualloc)
foreach(name gpualloc gpufree)
    install(FILES ${share_directory}/completion.bash
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ${name})
endforeach()

find_program(SCDOC scdoc)
if(SCDOC)
    file(GLOB page_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/man/*.scd)
    foreach(source ${page_sources})
        get_filename_component(page ${source} NAME_WLE)
        string(REGEX MATCH "[0-9]$" section ${page})
        add_custom_command(OUTPUT ${page} COMMAND ${SCDOC} < ${source} > ${page} DEPENDS ${source})
        install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
        list(APPEND pages ${page})
    endforeach()
    file(GENERATE OUTPUT gpualloc-shepherd.1 CONTENT ".so man1/gpualloc.1\n")
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gpualloc-shepherd.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
    add_custom_target(man ALL DEPENDS ${pages})
else()
    message(STATUS "No scdoc: building without man pages")
endif()
