# What `cmake --install` copies. Installed files find each other by relative paths, so the prefix can be moved.
include(GNUInstallDirs)

set(DDP_INSTALL_MODULEDIR ${CMAKE_INSTALL_LIBDIR}/lua/5.1 CACHE STRING "The folder for LuaJIT's ddp.so, in the prefix")
option(DDP_RELOCATABLE "Find libraries by relative paths; OFF for an installer that moves single files" ON)
set(DATA_FOLDER ${CMAKE_INSTALL_DATADIR}/ddp-lua)
set(PKG_CONFIG_FOLDER ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Sets `result` to the path that leads from one installed folder to another.
function(path_between result from to)
  get_filename_component(from ${from} ABSOLUTE BASE_DIR ${CMAKE_INSTALL_PREFIX}/)
  get_filename_component(to ${to} ABSOLUTE BASE_DIR ${CMAKE_INSTALL_PREFIX}/)
  file(RELATIVE_PATH path ${from} ${to})
  string(REGEX REPLACE "/$" "" path "${path}")
  if(NOT path)
    set(path .)
  endif()
  set(${result} ${path} PARENT_SCOPE)
endfunction()

if(DDP_RELOCATABLE)
  path_between(libraries_from_program ${CMAKE_INSTALL_BINDIR} ${CMAKE_INSTALL_LIBDIR})
  path_between(libraries_from_module ${DDP_INSTALL_MODULEDIR} ${CMAKE_INSTALL_LIBDIR})
  set(libraries_from_module $ORIGIN/${libraries_from_module})
else()
  set(libraries_from_program ${CMAKE_INSTALL_FULL_LIBDIR})
  set(libraries_from_module ${CMAKE_INSTALL_FULL_LIBDIR})
endif()
set_source_files_properties(engine/backend/loader.c PROPERTIES
                            COMPILE_DEFINITIONS DDP_LIBRARY_FOLDER="${libraries_from_program}")
# In the build folder, the library lies beside the module.
set_target_properties(ddp-module PROPERTIES INSTALL_RPATH "$ORIGIN;${libraries_from_module}")
# An MPI or a oneDNN from outside the system's folders stays where the build found it.
set_target_properties(ddp-lua ddp ddp-module PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
# That leaves out folders among the sources, such as a conda environment.
foreach(library ${MPI_C_LIBRARIES} ${ONEDNN_LIBRARY} ${LUAJIT_LINK_LIBRARIES} ${FILE_LIBRARIES_LINK_LIBRARIES})
  string(FIND ${library} ${CMAKE_SOURCE_DIR}/ position)
  if(position EQUAL 0)
    get_filename_component(folder ${library} DIRECTORY)
    set_property(TARGET ddp-lua ddp APPEND PROPERTY INSTALL_RPATH ${folder})
  endif()
endforeach()
# A path that CMake is to rewrite is padded with empty entries, which make the loader search the current folder.
set_target_properties(ddp-lua ddp ddp-module PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS ddp-lua ddp)
install(TARGETS ddp-module DESTINATION ${DDP_INSTALL_MODULEDIR})
if(TARGET ddp-cuda)
  install(TARGETS ddp-cuda DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(FILES ${HEADER} TYPE INCLUDE)

path_between(LIBRARIES_FROM_PKG_CONFIG ${PKG_CONFIG_FOLDER} ${CMAKE_INSTALL_LIBDIR})
path_between(HEADERS_FROM_PKG_CONFIG ${PKG_CONFIG_FOLDER} ${CMAKE_INSTALL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/ddp.pc.in ${GENERATED}/ddp.pc @ONLY)
install(FILES ${GENERATED}/ddp.pc DESTINATION ${PKG_CONFIG_FOLDER})

configure_file(${CMAKE_CURRENT_LIST_DIR}/ddp-lua.1.in ${GENERATED}/ddp-lua.1 @ONLY)
install(FILES ${GENERATED}/ddp-lua.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

install(FILES scripts/train.lua DESTINATION ${DATA_FOLDER})
install(DIRECTORY scripts/examples DESTINATION ${DATA_FOLDER} FILES_MATCHING PATTERN *.lua PATTERN *.jsonl)
# The program writes the definitions from what it knows of itself. Doing so here spares each build the time.
install(CODE "
  get_filename_component(folder \"${DATA_FOLDER}/definitions\" ABSOLUTE BASE_DIR \"\${CMAKE_INSTALL_PREFIX}/\")
  message(STATUS \"Installing: \$ENV{DESTDIR}\${folder}/ddp.lua\")
  file(MAKE_DIRECTORY \"\$ENV{DESTDIR}\${folder}\")
  execute_process(COMMAND \"$<TARGET_FILE:ddp-lua>\" --device cpu \"${CMAKE_SOURCE_DIR}/scripts/docs/definitions.lua\"
                          \"\$ENV{DESTDIR}\${folder}\" COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${folder}/ddp.lua\")")
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
# The pages link to the examples as they lie in the sources.
path_between(data_from_docs ${CMAKE_INSTALL_DOCDIR} ${DATA_FOLDER})
file(CREATE_LINK ${data_from_docs} ${GENERATED}/scripts SYMBOLIC)
install(FILES ${GENERATED}/scripts TYPE DOC)
