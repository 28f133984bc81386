# Adapts the installed files to Debian, just before CPack packs them.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()
set(prefix ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})

execute_process(COMMAND gzip -9 --no-name ${prefix}/${CPACK_DDP_MANDIR}/man1/ddp-lua.1 COMMAND_ERROR_IS_FATAL ANY)

# In /usr, Debian's luajit looks only in the folder of the architecture.
if(NOT EXISTS ${prefix}/${CPACK_DDP_SYSTEM_MODULEDIR}/ddp.so)
  file(RELATIVE_PATH module ${prefix}/${CPACK_DDP_SYSTEM_MODULEDIR} ${prefix}/${CPACK_DDP_MODULEDIR}/ddp.so)
  file(MAKE_DIRECTORY ${prefix}/${CPACK_DDP_SYSTEM_MODULEDIR})
  file(CREATE_LINK ${module} ${prefix}/${CPACK_DDP_SYSTEM_MODULEDIR}/ddp.so SYMBOLIC)
endif()
