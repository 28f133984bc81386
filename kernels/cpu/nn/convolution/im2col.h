// The loops that turn a convolution into matrix products, in float32 or float64.
#ifndef DDP_KERNELS_CPU_NN_CONVOLUTION_IM2COL_H
#define DDP_KERNELS_CPU_NN_CONVOLUTION_IM2COL_H

#include "kernels/window.h"

// What the window covers at each of `count` output pixels, which are numbered through the batch. A patch is ordered
// as a filter is: by channel, row and column.
typedef struct Patches {
  void *data;
  int64_t first, count;
  const Array *image; // (N, C, H, W), dense and channels-last.
  const Window *window;
  int64_t output_height, output_width;
} Patches;

void im2col(const Patches *patches);

// The transpose of im2col.
void col2im(const Patches *patches);

// Adds `count` adjacent rows to a contiguous vector.
void add_rows(const Array *sums, const void *rows, int64_t count);

#endif
