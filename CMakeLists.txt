cmake_minimum_required(VERSION 3.19)
project(ddp-lua VERSION 0.1.0 DESCRIPTION "Lua engine for data-parallel training of neural networks" LANGUAGES C)

set(DDP_ONEDNN ON CACHE STRING "Use oneDNN for matrix products and convolution: ON (if it is found), REQUIRED or OFF")
set(DDP_CUDA ON CACHE STRING "Build the CUDA module: ON (if the toolkit is found), REQUIRED or OFF")
option(DDP_WARNINGS_AS_ERRORS "Stop at a compiler warning" OFF)
set(DDP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
option(DDP_FUZZ "Build only the libFuzzer targets, as scripts/fuzz does; needs clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
# One set of objects serves the executable and the shared libraries. In the executable, the linker turns their
# thread-local and indirect accesses back into direct ones.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(PkgConfig REQUIRED)
pkg_check_modules(LUAJIT REQUIRED IMPORTED_TARGET luajit)
find_program(LUAJIT_PROGRAM luajit REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(FILE_LIBRARIES REQUIRED IMPORTED_TARGET zlib jansson libzip libxxhash libjpeg libpng
                  libwebpdemux libwebp libpcre2-8 libutf8proc)
# Only their headers are used here: the engine loads these libraries when it first needs them.
pkg_check_modules(CURL REQUIRED libcurl)
pkg_check_modules(LAPACKE REQUIRED IMPORTED_TARGET lapacke)
include_directories(SYSTEM ${CURL_INCLUDE_DIRS} ${LAPACKE_INCLUDE_DIRS})

add_compile_options($<$<COMPILE_LANGUAGE:C>:-Wall> $<$<COMPILE_LANGUAGE:C>:-Wextra> $<$<COMPILE_LANGUAGE:C>:-Wshadow>)
if(DDP_WARNINGS_AS_ERRORS)
  add_compile_options($<$<COMPILE_LANGUAGE:C>:-Werror>)
endif()
add_compile_options($<$<COMPILE_LANGUAGE:C>:-fno-semantic-interposition>)
add_compile_definitions(_GNU_SOURCE)
include_directories(. engine engine/include ${CMAKE_BINARY_DIR})
if(DDP_SANITIZE)
  add_compile_options(-fsanitize=${DDP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1)
  add_link_options(-fsanitize=${DDP_SANITIZE})
endif()

file(GLOB_RECURSE KERNEL_SOURCES CONFIGURE_DEPENDS kernels/cpu/*.c)
file(GLOB_RECURSE ENGINE_SOURCES CONFIGURE_DEPENDS engine/*.c)
list(FILTER ENGINE_SOURCES EXCLUDE REGEX "/engine/(cli|backend/cuda)/")
file(GLOB_RECURSE CLI_SOURCES CONFIGURE_DEPENDS engine/cli/*.c)
list(FILTER CLI_SOURCES EXCLUDE REGEX "/engine/cli/module/")
file(GLOB_RECURSE LUA_SOURCES CONFIGURE_DEPENDS lua/ddp/*.lua)

set(GENERATOR ${CMAKE_SOURCE_DIR}/scripts/build/generate.lua)
set(GENERATED ${CMAKE_BINARY_DIR}/generated)
set(HEADER ${CMAKE_SOURCE_DIR}/engine/include/ddp.h)
file(MAKE_DIRECTORY ${GENERATED})
add_custom_command(
  OUTPUT ${GENERATED}/operator_list.h
  COMMAND ${LUAJIT_PROGRAM} ${GENERATOR} operators ${GENERATED}/operator_list.h ${ENGINE_SOURCES}
  DEPENDS ${GENERATOR} ${ENGINE_SOURCES}
  COMMENT "Collecting the operator table")
add_custom_command(
  OUTPUT ${GENERATED}/library.c
  COMMAND ${LUAJIT_PROGRAM} ${GENERATOR} library ${GENERATED}/library.c ${HEADER} ${CMAKE_SOURCE_DIR}/lua ${LUA_SOURCES}
  DEPENDS ${GENERATOR} ${HEADER} ${LUA_SOURCES}
  COMMENT "Embedding the Lua library")

add_custom_target(generated_sources DEPENDS ${GENERATED}/operator_list.h)

add_subdirectory(spec/fuzzers)
if(DDP_FUZZ)
  return()
endif()

find_package(MPI REQUIRED COMPONENTS C)
find_package(OpenMP REQUIRED COMPONENTS C)
add_library(engine OBJECT ${ENGINE_SOURCES} ${KERNEL_SOURCES} ${GENERATED}/operator_list.h)
add_dependencies(engine generated_sources)
target_link_libraries(engine PUBLIC MPI::MPI_C OpenMP::OpenMP_C Threads::Threads PkgConfig::FILE_LIBRARIES
                      ${CMAKE_DL_LIBS} m)
# On Skylake and its heirs, a loop whose jump happens to touch a 32-byte boundary can run a third slower.
include(CheckCCompilerFlag)
check_c_compiler_flag(-Wa,-mbranches-within-32B-boundaries ASSEMBLER_PLACES_JUMPS)
if(ASSEMBLER_PLACES_JUMPS)
  target_compile_options(engine PRIVATE -Wa,-mbranches-within-32B-boundaries)
endif()
# For AVX2, GCC copies arrays in halves of a vector, and a load of a whole one then waits for both to reach the cache.
check_c_compiler_flag("-mmove-max=512 -mstore-max=512" COPIES_WHOLE_VECTORS)
if(COPIES_WHOLE_VECTORS)
  target_compile_options(engine PRIVATE -mmove-max=512 -mstore-max=512)
endif()
set_source_files_properties(engine/api/process.c PROPERTIES COMPILE_DEFINITIONS DDP_VERSION="${PROJECT_VERSION}")
# Without errno and traps the compiler can vectorise square roots and conditionals. NaN and infinity stay exact.
if(NOT DDP_SANITIZE)
  set_source_files_properties(${KERNEL_SOURCES} PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")
endif()

if(DDP_ONEDNN)
  find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.h)
  find_library(ONEDNN_LIBRARY dnnl)
endif()
if(DDP_ONEDNN AND ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY)
  file(GLOB ONEDNN_SOURCES engine/backend/cpu/onednn/*.c)
  set_source_files_properties(${ONEDNN_SOURCES} PROPERTIES COMPILE_DEFINITIONS DDP_HAVE_ONEDNN)
  target_include_directories(engine SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
  target_link_libraries(engine PUBLIC ${ONEDNN_LIBRARY})
elseif(DDP_ONEDNN STREQUAL "REQUIRED")
  message(FATAL_ERROR "oneDNN was not found: install it (Debian's package is libdnnl-dev), or set CMAKE_PREFIX_PATH")
else()
  message(STATUS "Building without oneDNN: some convolutions and matrix products will be slower")
endif()

# What any LuaJIT needs to be a rank: the Lua library, and the way into a job and out of it.
set(RANK_SOURCES ${CLI_SOURCES})
set(RANK_FILES "/(core_binding|embedded|launcher_environment|minor_gc|script_line|rank)\\.c$")
list(FILTER RANK_SOURCES INCLUDE REGEX ${RANK_FILES})
list(FILTER CLI_SOURCES EXCLUDE REGEX ${RANK_FILES})
add_library(rank OBJECT ${RANK_SOURCES} ${GENERATED}/library.c)
target_include_directories(rank SYSTEM PUBLIC ${LUAJIT_INCLUDE_DIRS})
target_link_libraries(rank PUBLIC OpenMP::OpenMP_C)

add_executable(ddp-lua ${CLI_SOURCES})
target_link_libraries(ddp-lua PRIVATE engine rank PkgConfig::LUAJIT)
# The FFI finds the engine among the executable's own symbols.
set_target_properties(ddp-lua PROPERTIES ENABLE_EXPORTS ON)

# The CUDA module. Its host code is C, which compiles much faster; only files with kernels need nvcc.
file(GLOB_RECURSE CUDA_MODULE_SOURCES CONFIGURE_DEPENDS kernels/cuda/*.c kernels/cuda/*.cu engine/backend/cuda/*.c)
list(APPEND CUDA_MODULE_SOURCES ${CMAKE_SOURCE_DIR}/engine/backend/chunked_sums.c)
include(scripts/build/fusion_headers.cmake)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
# nvcc fuses a product and a sum into one rounding. But random numbers must have the CPU's bits, and a formula the same
# ones alone and in a fused program.
file(GLOB UNFUSED_KERNELS CONFIGURE_DEPENDS kernels/cuda/random/fill.cu kernels/cuda/pointwise/map*.cu
     kernels/cuda/fusion/*.cu)
if(DDP_CUDA)
  include(scripts/build/cuda.cmake)
endif()
if(EXISTS ${CMAKE_SOURCE_DIR}/spec/emulator/CMakeLists.txt)
  add_subdirectory(spec/emulator)
endif()

# scripts/bench builds and runs it.
add_executable(multiply-add-peak EXCLUDE_FROM_ALL scripts/benchmarks/peak.c)
target_compile_options(multiply-add-peak PRIVATE -march=native -ffp-contract=fast)

# A program that was not built with a sanitizer could not load these.
if(NOT DDP_SANITIZE)
  include(scripts/build/libraries.cmake)
  include(scripts/packaging/install.cmake)
  include(scripts/packaging/debian.cmake)
endif()
