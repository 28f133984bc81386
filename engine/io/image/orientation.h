// EXIF's orientation tag, with which a camera notes how it was held instead of turning the pixels.
#ifndef DDP_IO_IMAGE_ORIENTATION_H
#define DDP_IO_IMAGE_ORIENTATION_H

#include "io/image/image.h"

// JPEG starts an EXIF block with a word of its own, and some writers of other formats keep that.
bool exif_has_prefix(const uint8_t *bytes, size_t size);

// From an EXIF block, with or without that prefix; 1 if it has none that makes sense.
int exif_orientation(const uint8_t *bytes, size_t size);

bool image_turn_upright(Image *image, ImageProblem *problem);

#endif
