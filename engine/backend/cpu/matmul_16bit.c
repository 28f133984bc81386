#include "backend/cpu/matmul_16bit.h"

#include "backend/cpu/upcast.h"
#include "backend/matmul.h"
#include "core/allocator.h"
#include "kernels/cpu/linalg/matmul.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

// Enough rows to pay for a pass over the right matrix, and a multiple of the kernel's tiles and of a cache line.
enum { BAND_ROWS = 96, FEWEST_BANDS_FOR_THREAD = 2 };

typedef struct Bands {
  const Array *output, *left, *bias;
  PackedMatrix right;
  float *scratch; // For each thread, a band of the left matrix and one of the output.
} Bands;

static Array matrix_over(void *data, int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride) {
  return (Array){.data = data,
                 .dtype = DTYPE_FLOAT32,
                 .ndim = 3,
                 .shape = {1, rows, columns},
                 .stride = {0, row_stride, column_stride}};
}

// The copy keeps the order of the elements, so that the conversion runs along memory.
static Array widened_rows(float *memory, const Array *matrix, int64_t first, int64_t rows) {
  int64_t columns = matrix->shape[2];
  bool by_rows = matrix_is_row_major(matrix);
  Tile source = tile_of_run(matrix, first * matrix->stride[1], 1);
  source.row_stride = matrix_leading_dimension(matrix);
  int64_t length = by_rows ? columns : rows;
  tile_copy(&(Tile){memory, DTYPE_FLOAT32, 1, length}, &source, by_rows ? rows : columns, length);
  return matrix_over(memory, rows, columns, by_rows ? columns : 1, by_rows ? 1 : rows);
}

static void multiply_bands(void *context, int64_t begin, int64_t end) {
  const Bands *bands = context;
  const Array *output = bands->output;
  int64_t depth = bands->right.depth, columns = bands->right.columns;
  float *factors = bands->scratch + parallel_thread_index() * BAND_ROWS * (depth + columns);
  PackedMatrix right = bands->right;
  for (int64_t first = begin * BAND_ROWS; first < end * BAND_ROWS; first += BAND_ROWS) {
    int64_t rows = smaller(BAND_ROWS, output->shape[1] - first);
    Tile target = tile_of_run(output, first * columns, 1);
    void *sums = output->dtype == DTYPE_FLOAT32 ? target.data : factors + BAND_ROWS * depth;
    Array left = widened_rows(factors, bands->left, first, rows), result = matrix_over(sums, rows, columns, columns, 1);
    if (bands->bias) {
      repeat_row(sums, rows, bands->bias);
    }
    matmul_packed(&result, &left, &right, bands->bias != NULL);
    right.runs_backwards = !right.runs_backwards;
    if (sums != target.data) {
      tile_copy(&target, &(Tile){sums, DTYPE_FLOAT32, 1, 0}, 1, rows * columns);
    }
  }
}

bool matmul_16bit(const Array *output, const Array *left, const Array *right, const Array *bias) {
  int64_t count = ceil_div(output->shape[1], BAND_ROWS), band_elements = BAND_ROWS * (left->shape[2] + right->shape[2]);
  if (dtype_size(left->dtype) != 2 || output->shape[0] > 1 || count < FEWEST_BANDS_FOR_THREAD * parallel_threads()) {
    return false;
  }
  const Array *wide = upcast_input(right);
  Bands bands = {.output = output,
                 .left = left,
                 .bias = upcast_input(bias),
                 .right = pack_matrix(allocator_scratch(DEVICE_CPU, packed_matrix_bytes(wide)), wide),
                 .scratch = allocator_scratch(DEVICE_CPU, parallel_threads() * band_elements * sizeof(float))};
  parallel_for(count, parallel_grain(band_elements), multiply_bands, &bands);
  return true;
}
