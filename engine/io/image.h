// Decodes JPEG and PNG into grey or RGB pixels. Alpha is dropped, and colour profiles and gamma are ignored.
//
// All of this runs on worker threads, so it uses neither the pool nor fail(): a function that cannot do its work
// returns false, with the cause in an ImageProblem. Sizes are checked against the file's before memory is taken.
#ifndef DDP_IO_IMAGE_H
#define DDP_IO_IMAGE_H

#include "core/error.h"
#include "kernels/cpu/nn/image_resize.h"

enum { IMAGE_MAX_PIXELS = 1 << 28, IMAGE_MAX_SIDE = 1000000 };

// The rest of a sentence that starts with the file's name.
typedef struct ImageProblem {
  char text[320];
} ImageProblem;

typedef struct Image {
  Pixels pixels;   // The caller frees their data, also after a failure.
  int orientation; // As in EXIF, from 1 to 8: how the pixels have yet to be turned.
} Image;

// The format is told by content. `image` starts zeroed.
bool image_read(const char *path, Image *image, ImageProblem *problem);
bool image_decode(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem);

bool image_turn_upright(Image *image, ImageProblem *problem);

// Returns false.
bool image_refuse(ImageProblem *problem, const char *format, ...) PRINTF_LIKE(2);

// ---- For the formats ----

bool image_decode_jpeg(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem);
bool image_decode_png(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem);

// Allocates for the sizes in `pixels`, unless they are past the limits or the file is shorter than `least_file_bytes`.
bool image_allocate(Pixels *pixels, double least_file_bytes, size_t file_bytes, ImageProblem *problem);

// From the TIFF structure of an EXIF block; 1 if it has none that makes sense.
int exif_orientation(const uint8_t *bytes, size_t size);

#endif
