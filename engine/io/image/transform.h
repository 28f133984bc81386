// Turns a decoded image into a sample, as a ddp_image_recipe says, with torchvision's rules for sizes and rounding.
//
// The result is a function of the image, the recipe and the draw alone. Like image.h, it is for any thread.
#ifndef DDP_IO_IMAGE_TRANSFORM_H
#define DDP_IO_IMAGE_TRANSFORM_H

#include "io/image/image.h"
#include "kernels/primitives.h"

typedef struct ImageSample {
  float *planes; // One for each of the recipe's channels. The caller frees them, also after a failure.
  int64_t height, width;
} ImageSample;

bool image_transform(Image *image, const ddp_image_recipe *recipe, RandomDraw draw, ImageSample *sample,
                     ImageProblem *problem);

#endif
