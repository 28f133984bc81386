#include "io/image/image.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool image_refuse(ImageProblem *problem, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(problem->text, sizeof problem->text, format, values);
  va_end(values);
  return false;
}

bool image_refuse_errno(ImageProblem *problem) {
  char room[128];
  return image_refuse(problem, "cannot be read: %s", strerror_r(errno, room, sizeof room));
}

bool image_allocate(Pixels *pixels, double least_file_bytes, size_t file_bytes, ImageProblem *problem) {
  int64_t height = pixels->height, width = pixels->width;
  if (height > IMAGE_MAX_SIDE || width > IMAGE_MAX_SIDE || height * width > IMAGE_MAX_PIXELS) {
    return image_refuse(problem,
                        "is too large: it claims {%" PRId64 ", %" PRId64 "} pixels, but the limit is %d in all "
                        "and %d on a side",
                        height, width, IMAGE_MAX_PIXELS, IMAGE_MAX_SIDE);
  }
  if (least_file_bytes > (double)file_bytes) {
    return image_refuse(problem,
                        "is cut short or corrupt: it claims {%" PRId64 ", %" PRId64 "} pixels, which its %zu "
                        "bytes cannot hold",
                        height, width, file_bytes);
  }
  pixels->data = malloc(height * width * pixels->channels * pixels->depth);
  return pixels->data || image_refuse_errno(problem);
}
