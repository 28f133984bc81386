# The .deb that `cpack` makes in the build folder.
set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT ${PROJECT_NAME} CACHE STRING "The maintainer of the .deb")
set(CPACK_PACKAGE_DESCRIPTION "\
LuaJIT and a library with PyTorch's names, over a C engine and MPI. N ranks
compute what one process would on the whole batch, or stop with a message that
names the cause.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                                                WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# libedit, libcurl and LAPACK are loaded on first use, so no tool can see that they are needed.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "openmpi-bin, libedit2, libcurl4 | libcurl4t64, liblapacke")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "dataset-fashion-mnist, ca-certificates, libopenblas0-serial | libopenblas0")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS luajit)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
# CPack would write this file too, but with a warning for each module, as those have no soname.
file(GENERATE OUTPUT ${GENERATED}/shlibs CONTENT "libddp $<TARGET_PROPERTY:ddp,SOVERSION> ${PROJECT_NAME}\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${GENERATED}/shlibs)

# CPack runs the scripts below in a process of its own, which sees only variables with its prefix.
set(CPACK_DDP_MANDIR ${CMAKE_INSTALL_MANDIR})
set(CPACK_DDP_MODULEDIR ${DDP_INSTALL_MODULEDIR})
set(CPACK_DDP_SYSTEM_MODULEDIR lib/${CMAKE_LIBRARY_ARCHITECTURE}/lua/5.1)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian_layout.cmake)
file(CONFIGURE OUTPUT ${GENERATED}/cpack_tools.cmake
     CONTENT "set(SHLIBDEPS_EXECUTABLE \"${CMAKE_CURRENT_LIST_DIR}/shlibdeps\")\n")
set(CPACK_PROJECT_CONFIG_FILE ${GENERATED}/cpack_tools.cmake)

include(CPack)
