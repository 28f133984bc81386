// What the fused passes share with batch normalisation.
#ifndef DDP_BACKEND_CPU_BATCH_NORM_H
#define DDP_BACKEND_CPU_BATCH_NORM_H

#include "backend/batch_norm.h"

// As FusionKernels.scale_and_offset.
void cpu_batch_norm_scale_and_offset(const Array *scale, const Array *offset, const Normalization *normalization);

#endif
