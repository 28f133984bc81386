// Reads PNG through libpng. Palettes and narrow samples are expanded, and 16-bit samples keep their precision.
#ifndef DDP_IO_IMAGE_PNG_READ_H
#define DDP_IO_IMAGE_PNG_READ_H

#include "io/image/image.h"

bool image_decode_png(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem);

#endif
