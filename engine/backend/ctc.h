// The recursion of kernels/ctc.h.
#ifndef DDP_BACKEND_CTC_H
#define DDP_BACKEND_CTC_H

#include "kernels/ctc.h"

typedef struct CtcKernels {
  void (*forward)(const Ctc *ctc);

  // Writes the gradient of the emissions.
  void (*backward)(const Array *gradient, const Ctc *ctc);
} CtcKernels;

#endif
