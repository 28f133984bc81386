// The kernels of kernels/grid_sample.h. engine/backend/grid_sample.h says what each does.
#ifndef DDP_KERNELS_CPU_NN_GRID_SAMPLE_H
#define DDP_KERNELS_CPU_NN_GRID_SAMPLE_H

#include "kernels/grid_sample.h"

void grid_sample_forward(const GridSample *sample);
void grid_sample_backward(const GridSample *gradients, const GridSample *sample);

#endif
