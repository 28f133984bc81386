// Includes the file that LOOPS names twice: with T as float and as double. TYPED(name) is name_float or name_double.
#define T float
#define TYPED(name) name##_float
#include LOOPS
#undef T
#undef TYPED

#define T double
#define TYPED(name) name##_double
#include LOOPS
#undef T
#undef TYPED
