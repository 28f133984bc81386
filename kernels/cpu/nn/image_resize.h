// Antialiased bilinear resizing of a decoded picture, with the filter and pixel centres of PIL and torchvision.
//
// It runs on the calling thread alone, and gives the same bits on every x86-64 processor.
#ifndef DDP_KERNELS_CPU_NN_IMAGE_RESIZE_H
#define DDP_KERNELS_CPU_NN_IMAGE_RESIZE_H

#include <stdbool.h>
#include <stdint.h>

// Rows of pixels whose channels lie together.
typedef struct Pixels {
  void *data;
  int64_t height, width;
  int channels; // 1 or 3
  int depth;    // Bytes in a sample: 1 or 2.
} Pixels;

// Along one axis: a span of the source is stretched to `resized` pixels, and a window on those is the result.
typedef struct ResizeAxis {
  int64_t source_start, source_length;
  int64_t resized;
  int64_t window_start, window_length; // It may reach past either end, where the result is 0.
} ResizeAxis;

// Writes a plane for each channel, from 0 to 1. Returns false if memory runs out.
bool resize_pixels(const Pixels *source, ResizeAxis rows, ResizeAxis columns, bool mirrored, float *planes);

void normalize_plane(float *plane, int64_t count, float mean, float std);

#endif
