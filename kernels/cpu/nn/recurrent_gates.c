#include "kernels/cpu/nn/recurrent_gates.h"

#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/parallel.h"
#include "kernels/math/scalar.h"

// A unit takes about as long as this many elements of a light loop.
enum { UNIT_COST = 32 };

#define LOOPS "kernels/cpu/nn/recurrent_gates.inc"
#include "kernels/cpu/for_reals.inc"

static void for_rows(const GateStep *step, RangeFunction of_floats, RangeFunction of_doubles) {
  parallel_for(step->rows, parallel_grain(step->size * UNIT_COST),
               step->dtype == DTYPE_FLOAT32 ? of_floats : of_doubles, (void *)step);
}

void lstm_gates(const GateStep *step) { for_rows(step, lstm_rows_float, lstm_rows_double); }
void lstm_gate_gradients(const GateStep *step) { for_rows(step, lstm_gradient_rows_float, lstm_gradient_rows_double); }
void gru_gates(const GateStep *step) { for_rows(step, gru_rows_float, gru_rows_double); }
void gru_gate_gradients(const GateStep *step) { for_rows(step, gru_gradient_rows_float, gru_gradient_rows_double); }
