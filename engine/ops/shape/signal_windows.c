// The window functions of signal processing. They are short, so the host computes them in float64.
#include <inttypes.h>
#include <math.h>

#include "dispatch/checks.h"
#include "ops/shape/creation.h"

// The value at `x`, from 0 to 1 across the window. `settings` are the arguments after `periodic`.
typedef struct WindowShape {
  double (*at)(double x, const Value *settings);
} WindowShape;

static Tensor *window_forward(Call *call) {
  int64_t length = call->args[0].integer;
  REQUIRE(length >= 0, "window_length is %" PRId64 ", but may not be negative", length);
  Tensor *result = creation_empty(call, INTS(length), DTYPE_FLOAT32);
  require_real(result, "the window");
  Tensor *values = tensor_empty(INTS(length), DTYPE_FLOAT64, DEVICE_CPU);
  double span = (double)(call->args[1].integer ? length : length - 1);
  for (int64_t i = 0; i < length; i++) {
    ((double *)values->data)[i] =
        length == 1 ? 1 : ((const WindowShape *)call->op->data)->at((double)i / span, call->args + 2);
  }
  run_copy(result, values);
  return result;
}

static double hann(double x, const Value *settings) { return (void)settings, 0.5 - 0.5 * cos(2 * M_PI * x); }
static double hamming(double x, const Value *settings) {
  return settings[0].number - settings[1].number * cos(2 * M_PI * x);
}
static double bartlett(double x, const Value *settings) { return (void)settings, 1 - fabs(2 * x - 1); }

static double blackman(double x, const Value *settings) {
  return (void)settings, 0.42 - 0.5 * cos(2 * M_PI * x) + 0.08 * cos(4 * M_PI * x);
}

// The modified Bessel function of order 0, by its series.
static double bessel_i0(double x) {
  double sum = 1, term = 1;
  for (int k = 1; term > sum * 1e-17; k++) {
    term *= x * x / (4.0 * k * k);
    sum += term;
  }
  return sum;
}

static double kaiser(double x, const Value *settings) {
  double beta = settings[0].number;
  REQUIRE(fabs(beta) <= 700, "beta is %g, but its Bessel function overflows beyond 700", beta);
  return bessel_i0(2 * beta * sqrt(x * (1 - x))) / bessel_i0(beta);
}

#define SIGNAL_WINDOW_OPERATOR(id, function, settings, help) \
  OPERATOR(id, DDP_AS_FUNCTION, "Int window_length, Bool periodic = true, " settings CREATION_OPTIONS, help, \
           .forward = window_forward, .data = &(const WindowShape){function})

SIGNAL_WINDOW_OPERATOR(hann_window, hann, "",
                       "A raised cosine. A periodic window is one longer, without its last value.");
SIGNAL_WINDOW_OPERATOR(hamming_window, hamming, "Number alpha = 0.54, Number beta = 0.46, ",
                       "alpha - beta * a cosine.");
SIGNAL_WINDOW_OPERATOR(blackman_window, blackman, "", "Blackman's window of two cosines.");
SIGNAL_WINDOW_OPERATOR(bartlett_window, bartlett, "", "A triangular window.");
SIGNAL_WINDOW_OPERATOR(kaiser_window, kaiser, "Number beta = 12, ", "Kaiser's window, which narrows as beta grows.");
