// Decodes JPEG, PNG and WebP into grey or RGB pixels. Alpha is dropped, and colour profiles and gamma are ignored.
#ifndef DDP_IO_IMAGE_DECODE_H
#define DDP_IO_IMAGE_DECODE_H

#include "io/image/image.h"

// The format is told by content. `image` starts zeroed.
bool image_read(const char *path, Image *image, ImageProblem *problem);
bool image_decode(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem);

#endif
