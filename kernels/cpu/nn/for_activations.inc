// Includes the file that LOOPS names for each type that activations are stored in, S, with its arithmetic type T.
// LOAD and STORE convert between them, and ROUND gives the nearest value that S holds.
#define S T
#define LOAD(stored) (stored)
#define STORE(value) (value)
#define ROUND(value) (value)
#include "kernels/cpu/for_reals.inc"
#undef S
#undef LOAD
#undef STORE
#undef ROUND

#define STORES_BFLOAT16
#define T float
#define S uint16_t
#define TYPED(name) name##_bfloat16
#define LOAD(stored) float_of_bfloat16(stored)
#define STORE(value) bfloat16_of_float(value)
#define ROUND(value) rounded_to_bfloat16(value)
#include LOOPS

// The one of a function's three copies that is for a dtype.
#define FOR_ACTIVATIONS(dtype, name) \
  ((dtype) == DTYPE_FLOAT32 ? name##_float : (dtype) == DTYPE_FLOAT64 ? name##_double : name##_bfloat16)
