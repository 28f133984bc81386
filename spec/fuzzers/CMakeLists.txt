# Each C file in this folder is one libFuzzer target.
file(GLOB TARGET_SOURCES CONFIGURE_DEPENDS *.c)
file(GLOB SUPPORT_SOURCES CONFIGURE_DEPENDS support/*.c)

if(NOT DDP_FUZZ)
  # Never built: it gives clang-tidy the flags for these files.
  add_library(fuzzer_sources OBJECT EXCLUDE_FROM_ALL ${TARGET_SOURCES} ${SUPPORT_SOURCES})
  target_link_libraries(fuzzer_sources PRIVATE PkgConfig::FILE_LIBRARIES)
  return()
endif()

add_compile_options(-O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
                    -Wno-unknown-pragmas)
# A reader may share its file with a writer that needs the rest of the engine. A target that reaches that code crashes.
add_link_options(-fsanitize=fuzzer,address,undefined -no-pie LINKER:--unresolved-symbols=ignore-in-object-files)

file(GLOB_RECURSE READER_SOURCES CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/engine/core/*.c ${CMAKE_SOURCE_DIR}/engine/io/*.c)
list(FILTER READER_SOURCES EXCLUDE REGEX "/core/(allocator|host_memory)\\.c$")
# These write split tensors, and need MPI.
list(FILTER READER_SOURCES EXCLUDE REGEX "/io/tensors/(checkpoint_commands|lockstep|pieces|split_save)\\.c$")
add_library(readers STATIC ${READER_SOURCES} ${CMAKE_SOURCE_DIR}/kernels/cpu/nn/image_resize.c
            ${CMAKE_SOURCE_DIR}/engine/ops/linalg/einsum_equation.c ${SUPPORT_SOURCES})
add_dependencies(readers generated_sources)
target_link_libraries(readers PUBLIC PkgConfig::FILE_LIBRARIES Threads::Threads m)

foreach(source ${TARGET_SOURCES})
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz-${name} ${source})
  target_link_libraries(fuzz-${name} PRIVATE readers)
  set_target_properties(fuzz-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
endforeach()
