// The inner loops of the convolution methods, compiled for each width of vector. Runs of channels are whole multiples
// of CHANNEL_STEP, so no loop has a tail.
#ifndef DDP_KERNELS_CPU_NN_CONVOLUTION_LOOPS_H
#define DDP_KERNELS_CPU_NN_CONVOLUTION_LOOPS_H

#include "kernels/array.h"

enum { CHANNEL_STEP = 16, PANEL = 64, MOST_TAPS = 64 };

// Rows of memory that will be needed next. A product fetches them bit by bit, so that the wait hides behind its work.
typedef struct PrefetchRows {
  const float *row;
  int64_t rows, length, stride, fetched;
} PrefetchRows;

// A matrix product whose operands stay where they lie, and are found through lists of offsets:
//
//   output[output_rows[r] + c] = sum over k of left[left_rows[r] + left_columns[k]] * right[right_rows[k] + c]
//
// An element's sum is taken in the order of k, whatever the other rows are.
typedef struct IndexedMatmul {
  float *output;
  const float *left, *right;
  const int64_t *output_rows, *left_rows, *left_columns, *right_rows;
  int64_t rows, depth, columns;
  bool accumulate;
  const float *bias; // Added to every row, unless it is NULL or the product accumulates.
  PrefetchRows upcoming;
} IndexedMatmul;

// Part of a weight, as a matrix for each tap. An element is at weight[row * row_stride + column * column_stride + tap],
// and unpacked at matrices[tap * matrix_stride + row * columns + column]. One of the weight's strides is `taps`.
typedef struct FilterBlock {
  float *weight, *matrices;
  int64_t taps, rows, columns, row_stride, column_stride, matrix_stride;
  bool rounds; // Whether it is rounded to bfloat16 as it is unpacked.
} FilterBlock;

// Winograd's transforms relate a square of pixels or taps to 6 x 6 points, for `count` channels. Those of the square
// start at square[i] + offset, and those of a point at points + i * point_stride.
typedef struct Transform {
  void *const *square; // Of floats, or of bfloat16 if it `is_narrow`.
  float *points;
  int64_t offset, point_stride, count;
  const float *bias; // Added to a square that is written, unless NULL.
  bool is_narrow;
} Transform;

// The transforms from points return whether all points were finite.
typedef struct ConvolutionLoops {
  void (*multiply)(IndexedMatmul *product);
  void (*unpack_filters)(const FilterBlock *block);                // The rows are a multiple of 4.
  void (*pack_filters)(const FilterBlock *block, bool accumulate); // The column stride is `taps`; at most a PANEL wide.
  void (*add_rows)(float *sums, const float *rows, int64_t count, int64_t length, int64_t stride);
  void (*add_narrow_rows)(float *sums, const uint16_t *rows, int64_t count, int64_t length);
  void (*input_to_points)(const Transform *transform);  // 6 x 6
  void (*output_to_points)(const Transform *transform); // 4 x 4
  bool (*points_to_output)(const Transform *transform);
  void (*filter_to_points)(const Transform *transform); // 3 x 3
  bool (*points_to_filter)(const Transform *transform);
} ConvolutionLoops;

extern const ConvolutionLoops convolution_loops_avx512, convolution_loops_avx2;

#endif
