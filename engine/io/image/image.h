// A decoded image, and what the decoders share.
//
// Decoding runs on worker threads, so it uses neither the pool nor fail(): a function that cannot do its work
// returns false, with the cause in an ImageProblem. Sizes are checked against the file's before memory is taken.
#ifndef DDP_IO_IMAGE_IMAGE_H
#define DDP_IO_IMAGE_IMAGE_H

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

// Both set the cause, the second from errno, and return false.
bool image_refuse(ImageProblem *problem, const char *format, ...) PRINTF_LIKE(2);
bool image_refuse_errno(ImageProblem *problem);

// Allocates for the sizes in `pixels`, unless they are past the limits or the file is shorter than `least_file_bytes`.
bool image_allocate(Pixels *pixels, double least_file_bytes, size_t file_bytes, ImageProblem *problem);

#endif
