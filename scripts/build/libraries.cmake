# The shared libraries: libddp for C programs, and over it ddp.so, which `require("ddp")` loads into any LuaJIT.

add_library(ddp SHARED)
target_link_libraries(ddp PRIVATE engine)
# Before 1.0, a minor version may change the interface.
set_target_properties(ddp PROPERTIES VERSION ${PROJECT_VERSION}
                                     SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# Neither may be unloaded: their threads and their handlers of signals and of exit outlive a Lua state.
target_link_options(ddp PRIVATE LINKER:-z,nodelete LINKER:--no-undefined LINKER:-Bsymbolic-functions)

# For `require("ddp.nn")`, LuaJIT looks for luaopen_ddp_nn in ddp.so. So a script may ask for any module first.
set(entries "")
foreach(source ${LUA_SOURCES})
  file(RELATIVE_PATH name ${CMAKE_SOURCE_DIR}/lua ${source})
  string(REGEX REPLACE "(/init)?\\.lua$" "" name ${name})
  string(MAKE_C_IDENTIFIER ${name} name)
  list(APPEND entries "X(${name})")
endforeach()
list(REMOVE_DUPLICATES entries)
list(JOIN entries " " entries)
file(CONFIGURE OUTPUT ${GENERATED}/module_list.h CONTENT "#define MODULE_LIST(X) ${entries}\n")

# Lua's own functions come from the program that loads it.
add_library(ddp-module MODULE engine/cli/module/open.c)
target_link_libraries(ddp-module PRIVATE rank ddp ${CMAKE_DL_LIBS})
target_link_options(ddp-module PRIVATE LINKER:-z,nodelete)
set_target_properties(ddp-module PROPERTIES OUTPUT_NAME ddp PREFIX "")
