#include "backend/cpu/bfloat16_choice.h"

#include <stdlib.h>
#include <string.h>

#include "backend/cpu/onednn/bfloat16.h"
#include "core/error.h"
#include "kernels/cpu/linalg/matmul_tiles.h"

// AMD's cores issue a paired multiply-add as often as a plain one. Intel's do not, and the later ones have AMX.
static bool has_fast_pairs(void) {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && has_paired_instructions();
#else
  return false;
#endif
}

// `1` and `pairs` also work without the instructions, slowly, so that specs can run those paths.
static Bfloat16Choice choose(const char *setting) {
  if (!setting || !*setting) {
    return (Bfloat16Choice){has_fast_pairs(), onednn_has_bfloat16(), onednn_has_amx()};
  }
  bool uses_pairs = strcmp(setting, "pairs") == 0, uses_library = strcmp(setting, "1") == 0;
  REQUIRE(uses_pairs || uses_library || strcmp(setting, "0") == 0,
          "DDP_BFLOAT16_KERNELS must be 0, 1 or pairs, not \"%s\"", setting);
  return (Bfloat16Choice){uses_pairs, uses_library, uses_library};
}

Bfloat16Choice bfloat16_choice(void) {
  static bool is_made;
  static Bfloat16Choice choice;
  if (!is_made) {
    choice = choose(getenv("DDP_BFLOAT16_KERNELS"));
    is_made = true;
  }
  return choice;
}
