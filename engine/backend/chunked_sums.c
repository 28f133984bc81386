#include "backend/chunked_sums.h"

// Chunks start on whole cache lines, which keeps the libraries' aligned kernels in use. A few chunks take a call each,
// since a single matrix has the fastest paths.
enum { CHUNK_ALIGNMENT = 64, FEW_CHUNKS = 4 };

static int64_t lesser(int64_t first, int64_t second) { return first < second ? first : second; }
static int64_t greater(int64_t first, int64_t second) { return first > second ? first : second; }
static int64_t divide_up(int64_t count, int64_t step) { return (count + step - 1) / step; }

// The size of nearly equal parts of `count`, none larger than `most`.
static int64_t even_part(int64_t count, int64_t most) { return divide_up(count, divide_up(count, most)); }

static Array narrowed(Array array, int dim, int64_t first, int64_t count) {
  array.data = (char *)array.data + first * array.stride[dim] * dtype_size(array.dtype);
  array.shape[dim] = count;
  return array;
}

// A NULL input stands for zeros.
static void copy(const ChunkKernels *kernels, Array output, const Array *input) {
  Map map = {.formula = FORMULA_copy,
             .arithmetic = dtype_for_arithmetic(output.dtype),
             .output = &output,
             .input_count = 1,
             .inputs = {{.array = input ? *input : (Array){0}}}};
  kernels->map(&map);
}

// ---- Matrix multiplication ----

static void multiply_once(const ChunkKernels *kernels, Array output, Array left, Array right) {
  size_t mark = kernels->pool_mark();
  kernels->matmul(&output, &left, &right, NULL);
  kernels->pool_drain(mark);
}

// The first `count` chunks of one matrix along `dim`, as a batch.
static Array batch_of_chunks(const Array *matrices, int64_t matrix, int dim, int64_t count, int64_t length) {
  Array chunks = narrowed(narrowed(*matrices, 0, matrix, count), dim, 0, length);
  chunks.stride[0] = length * matrices->stride[dim];
  return chunks;
}

void chunked_matmul(const ChunkKernels *kernels, const Array *output, const Array *left, const Array *right,
                    const Array *addend) {
  int64_t batches = output->shape[0], rows = output->shape[1], columns = output->shape[2], depth = left->shape[2];
  int64_t length = divide_up(even_part(depth, LONGEST_MATMUL_SUM), CHUNK_ALIGNMENT) * CHUNK_ALIGNMENT;
  int64_t chunks = divide_up(depth, length), terms = chunks + (addend != NULL), size = rows * columns;
  bool batches_chunks = chunks > greater(batches, FEW_CHUNKS);
  void *memory = kernels->scratch(terms * batches * size * dtype_size(DTYPE_FLOAT32));
  // Each call writes contiguous matrices, so what it has a batch of comes second in memory.
  int64_t term_stride = batches_chunks ? size : batches * size, batch_stride = batches_chunks ? terms * size : size;
  Array matrices = {memory, DTYPE_FLOAT32, 3, {batches, rows, columns}, {size, columns, 1}};
  if (batches_chunks) {
    int64_t whole = depth / length, done = whole * length;
    for (int64_t b = 0; b < batches; b++) {
      multiply_once(kernels, narrowed(matrices, 0, b * terms, whole), batch_of_chunks(left, b, 2, whole, length),
                    batch_of_chunks(right, b, 1, whole, length));
      if (done < depth) {
        multiply_once(kernels, narrowed(matrices, 0, b * terms + whole, 1),
                      narrowed(narrowed(*left, 0, b, 1), 2, done, depth - done),
                      narrowed(narrowed(*right, 0, b, 1), 1, done, depth - done));
      }
    }
  } else {
    for (int64_t done = 0; done < depth; done += length) {
      int64_t count = lesser(length, depth - done);
      multiply_once(kernels, narrowed(matrices, 0, done / length * batches, batches), narrowed(*left, 2, done, count),
                    narrowed(*right, 1, done, count));
    }
  }
  if (addend) {
    matrices.data = (float *)memory + chunks * term_stride;
    matrices.stride[0] = batch_stride;
    copy(kernels, matrices, addend);
  }
  Array partials = {memory, DTYPE_FLOAT32, 4, {terms, batches, rows, columns}, {term_stride, batch_stride, columns, 1}};
  Array sums = {
      output->data, output->dtype, 4, {1, batches, rows, columns}, {0, output->stride[0], output->stride[1], 1}};
  kernels->reduce(REDUCE_SUM, &sums, &partials, 1);
}

// ---- The gradient of a convolution's weight ----

enum { SAMPLES, CHANNELS, ROWS, COLUMNS };

// The input positions under `count` windows from `first` on. They may reach into the padding.
static Span input_span(const WindowAxis *axis, int64_t first, int64_t count) {
  return (Span){window_tap(axis, first, 0), window_tap(axis, first + count - 1, axis->size - 1) + 1};
}

// A rectangle of one image, with zeros where it lies outside: the image's own memory if that is dense, else a copy.
static Array cropped(const ChunkKernels *kernels, Array image, Span rows, Span columns) {
  int64_t height = rows.end - rows.begin, width = columns.end - columns.begin, channels = image.shape[CHANNELS];
  int64_t top = greater(rows.begin, 0), left = greater(columns.begin, 0);
  int64_t inner_height = lesser(rows.end, image.shape[ROWS]) - top;
  int64_t inner_width = lesser(columns.end, image.shape[COLUMNS]) - left;
  bool overlaps = inner_height > 0 && inner_width > 0;
  Array inner = overlaps ? narrowed(narrowed(image, ROWS, top, inner_height), COLUMNS, left, inner_width) : image;
  Array crop = {inner.data,
                image.dtype,
                4,
                {1, channels, height, width},
                {height * width * channels, 1, width * channels, channels}};
  if (inner_height == height && inner_width == width && (height == 1 || width == image.shape[COLUMNS])) {
    return crop;
  }
  crop.data = kernels->scratch(array_numel(&crop) * dtype_size(crop.dtype));
  copy(kernels, crop, NULL);
  if (overlaps) {
    Array place = narrowed(crop, ROWS, top - rows.begin, inner_height);
    copy(kernels, narrowed(place, COLUMNS, left - columns.begin, inner_width), &inner);
  }
  return crop;
}

// The pixels of the output from `first` on, up to `size` along each dimension.
static void gradient_of_part(const ChunkKernels *kernels, Convolution part, const int64_t *first, const int64_t *size) {
  const int64_t *shape = part.output->shape;
  int64_t samples = lesser(size[SAMPLES], shape[SAMPLES] - first[SAMPLES]);
  Array input = narrowed(*part.input, SAMPLES, first[SAMPLES], samples);
  Array output = narrowed(*part.output, SAMPLES, first[SAMPLES], samples);
  if (size[ROWS] < shape[ROWS] || size[COLUMNS] < shape[COLUMNS]) {
    int64_t height = lesser(size[ROWS], shape[ROWS] - first[ROWS]);
    int64_t width = lesser(size[COLUMNS], shape[COLUMNS] - first[COLUMNS]);
    Span rows = input_span(&part.window.rows, first[ROWS], height), columns = {0, input.shape[COLUMNS]};
    part.window.rows.padding = 0;
    if (width < shape[COLUMNS]) {
      columns = input_span(&part.window.columns, first[COLUMNS], width);
      part.window.columns.padding = 0;
    }
    input = cropped(kernels, input, rows, columns);
    output = cropped(kernels, output, (Span){first[ROWS], first[ROWS] + height},
                     (Span){first[COLUMNS], first[COLUMNS] + width});
  }
  part.input = &input;
  part.output = &output;
  kernels->weight_gradient(&part);
}

// Memory for `count` contiguous arrays shaped as `model`, as a row each. Empty if there is no model.
static Array new_partials(const ChunkKernels *kernels, const Array *model, int64_t count, DType dtype) {
  int64_t size = model ? array_numel(model) : 0;
  return (Array){model ? kernels->scratch(count * size * dtype_size(dtype)) : NULL, dtype, 2, {count, size}, {size, 1}};
}

static Array partial_like(const Array *model, Array partials, int64_t index) {
  Array partial = *model;
  partial.data = narrowed(partials, 0, index, 1).data;
  partial.dtype = partials.dtype;
  return partial;
}

static void add_partials(const ChunkKernels *kernels, const Array *sum, const Array *partials) {
  int64_t size = partials->shape[1];
  kernels->reduce(REDUCE_SUM, &(Array){sum->data, sum->dtype, 2, {1, size}, {size, 1}}, partials, 1);
}

void chunked_weight_gradient(const ChunkKernels *kernels, const Convolution *convolution, int64_t most_pixels,
                             DType partial_dtype) {
  const int64_t *shape = convolution->output->shape;
  if (partial_dtype == DTYPE_FLOAT64 || shape[SAMPLES] * shape[ROWS] * shape[COLUMNS] <= most_pixels) {
    kernels->weight_gradient(convolution);
    return;
  }
  // A part is whole samples, whole rows of one sample, or a piece of one row, so that it is dense.
  int64_t size[4] = {0};
  size[COLUMNS] = even_part(shape[COLUMNS], most_pixels);
  size[ROWS] = even_part(shape[ROWS], greater(most_pixels / shape[COLUMNS], 1));
  size[SAMPLES] = even_part(shape[SAMPLES], greater(most_pixels / (shape[ROWS] * shape[COLUMNS]), 1));
  int64_t down = divide_up(shape[ROWS], size[ROWS]), across = divide_up(shape[COLUMNS], size[COLUMNS]);
  int64_t parts = divide_up(shape[SAMPLES], size[SAMPLES]) * down * across;
  Array weights = new_partials(kernels, convolution->weight, parts, partial_dtype);
  Array biases = new_partials(kernels, convolution->bias, parts, partial_dtype);
  for (int64_t index = 0; index < parts; index++) {
    Array weight = partial_like(convolution->weight, weights, index);
    Array bias = convolution->bias ? partial_like(convolution->bias, biases, index) : (Array){0};
    Convolution part = *convolution;
    part.weight = &weight;
    part.bias = convolution->bias ? &bias : NULL;
    int64_t first[4] = {[SAMPLES] = index / (down * across) * size[SAMPLES],
                        [ROWS] = index / across % down * size[ROWS],
                        [COLUMNS] = index % across * size[COLUMNS]};
    size_t mark = kernels->pool_mark();
    gradient_of_part(kernels, part, first, size);
    kernels->pool_drain(mark);
  }
  add_partials(kernels, convolution->weight, &weights);
  if (convolution->bias) {
    add_partials(kernels, convolution->bias, &biases);
  }
}
