# Embeds in the CUDA module what its generated kernels include, and adds that file to CUDA_MODULE_SOURCES.
set(included
    kernels/array.h kernels/primitives.h kernels/program.h kernels/cuda/elements.cuh kernels/cuda/fusion/compiled.cuh
    kernels/cuda/fusion/loops.cuh kernels/cuda/fusion/pass.h kernels/cuda/fusion/values.cuh)
file(GLOB math_headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} kernels/math/*.h)
set(prelude kernels/cuda/fusion/prelude.cuh)
set(replaced math.h stdbool.h stddef.h stdint.h string.h kernels/cuda/launch.cuh)
list(TRANSFORM replaced APPEND =${prelude})
add_custom_command(
  OUTPUT ${GENERATED}/fusion_headers.c
  COMMAND ${LUAJIT_PROGRAM} ${GENERATOR} headers ${GENERATED}/fusion_headers.c ${included} ${math_headers} ${replaced}
  DEPENDS ${GENERATOR} ${included} ${math_headers} ${prelude}
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
  COMMENT "Embedding the headers of fused kernels")
add_custom_target(fusion_headers DEPENDS ${GENERATED}/fusion_headers.c)
list(APPEND CUDA_MODULE_SOURCES ${GENERATED}/fusion_headers.c)
