# The CUDA module for a machine without a GPU: the same sources, over stand-ins for CUDA and its libraries.
# It serves the specs alone, and is built only when they ask for the target `emulator`.
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  return()
endif()
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(CMAKE_C_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_C_COMPILER_LAUNCHER})
endif()
include_directories(BEFORE include .)
# The sanitizers' own libraries know nothing of fibers.
add_compile_options(-fno-sanitize=all -fno-strict-aliasing -fno-math-errno -Wall -Wno-unknown-pragmas)

file(GLOB STAND_IN_SOURCES CONFIGURE_DEPENDS runtime/*.cpp libraries/*.cpp)
add_library(cuda-stand-ins OBJECT EXCLUDE_FROM_ALL ${STAND_IN_SOURCES})
target_compile_options(cuda-stand-ins PRIVATE -O2 -fcf-protection=none)
target_link_libraries(cuda-stand-ins PUBLIC PkgConfig::LAPACKE)

add_library(ddp-cuda-emulated MODULE EXCLUDE_FROM_ALL ${CUDA_MODULE_SOURCES})
add_dependencies(ddp-cuda-emulated fusion_headers)
set_source_files_properties(${GENERATED}/fusion_headers.c PROPERTIES GENERATED ON)
target_link_libraries(ddp-cuda-emulated PRIVATE cuda-stand-ins PkgConfig::XXHASH Threads::Threads ${CMAKE_DL_LIBS})
# With this name, the module finds the stand-ins in itself when it loads cuSOLVER or NVRTC.
target_link_options(ddp-cuda-emulated PRIVATE -Wl,--no-undefined -Wl,-soname,libcusolver.so.12)

file(GLOB FAULT_SOURCES CONFIGURE_DEPENDS faults/*.cu)
add_executable(emulator-faults EXCLUDE_FROM_ALL ${FAULT_SOURCES})
target_link_libraries(emulator-faults PRIVATE cuda-stand-ins Threads::Threads ${CMAKE_DL_LIBS})

set_target_properties(ddp-cuda-emulated emulator-faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}
                                                                   RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
add_custom_target(emulator DEPENDS ddp-cuda-emulated emulator-faults)

# These options make the compiler call a function before each load and store; runtime/accesses.cpp supplies them.
set(KERNEL_OPTIONS -fsanitize=thread,alignment -fsanitize-recover=alignment -fno-exceptions -fno-threadsafe-statics)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND KERNEL_OPTIONS --param=tsan-instrument-func-entry-exit=0)
endif()
# How the stand-in for NVRTC compiles. Without the standard libraries, no sanitizer's own is linked.
set(command ${CMAKE_CXX_COMPILER} -std=c++17 -O0 -pipe -shared -nostdlib -fPIC -fvisibility=hidden -fno-strict-aliasing
    -ffp-contract=off -w ${KERNEL_OPTIONS} -I${CMAKE_CURRENT_SOURCE_DIR} -I${CMAKE_CURRENT_SOURCE_DIR}/include
    -include runtime/image_prelude.h -Wl,--no-as-needed -lm -lc)
list(JOIN command "\",\"" command)
set_source_files_properties(libraries/nvrtc.cpp PROPERTIES COMPILE_DEFINITIONS "EMULATOR_COMPILER_COMMAND=\"${command}\"")
set(KERNEL_FILES ${CUDA_MODULE_SOURCES} ${FAULT_SOURCES})
list(FILTER KERNEL_FILES INCLUDE REGEX "\\.cu$")
set_source_files_properties(${KERNEL_FILES} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++;${KERNEL_OPTIONS}")

# Most large tensors of the specs pass through it.
set_property(SOURCE ${CMAKE_SOURCE_DIR}/kernels/cuda/fusion/interpreter.cu APPEND PROPERTY COMPILE_OPTIONS -O2)

# Products and sums are fused as nvcc does it, where this processor can.
include(CheckCSourceRuns)
check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"fma\"); }" HOST_HAS_FMA)
if(HOST_HAS_FMA)
  list(REMOVE_ITEM KERNEL_FILES ${UNFUSED_KERNELS})
  set_property(SOURCE ${KERNEL_FILES} APPEND PROPERTY COMPILE_OPTIONS -mfma -ffp-contract=fast)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    set_property(SOURCE ${KERNEL_FILES} APPEND PROPERTY COMPILE_OPTIONS -fexpensive-optimizations)
  endif()
endif()
