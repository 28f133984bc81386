// Writes 8-bit grey or RGB pictures as PNG.
#ifndef DDP_IO_IMAGE_PNG_WRITE_H
#define DDP_IO_IMAGE_PNG_WRITE_H

#include "core/tensor.h"

// From uint8 {1 or 3, height, width} on any device, to uint8 {bytes} on the host.
Tensor *image_encode_png(Tensor *image);

#endif
