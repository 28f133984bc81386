// JPEG, through libjpeg. It only warns of damage and makes up the missing pixels, so most warnings are errors here.
#ifndef DDP_IO_IMAGE_JPEG_H
#define DDP_IO_IMAGE_JPEG_H

#include "io/image/image.h"

bool image_decode_jpeg(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem);

#endif
