// WebP, lossy or lossless, through libwebp. An animation gives its first frame.
#ifndef DDP_IO_IMAGE_WEBP_H
#define DDP_IO_IMAGE_WEBP_H

#include "io/image/image.h"

bool image_decode_webp(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem);

#endif
