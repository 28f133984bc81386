// Queries go in blocks, whose scores stay in the cache between the products. A causal block stops at its last key.
#include "kernels/cpu/attention.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/products.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/scalar.h"

enum { BLOCK_QUERIES = 48, CACHE_LINE = 64 };

typedef struct Job {
  const Attention *attention;
  const AttentionGradients *gradients;
  char *scratch;
} Job;

// Some queries of one head, and the keys that they may see.
typedef struct Block {
  int64_t batch, head, key_head, first, queries, keys;
} Block;

// A thread's matrices: the transposed keys and values of one head, and two of a block's scores.
typedef struct Workspace {
  Array keys, values, weights, slopes;
} Workspace;

static Array matrix_over(void *data, DType dtype, int64_t rows, int64_t columns, int64_t row_stride) {
  return (Array){data, dtype, 3, {1, rows, columns}, {0, row_stride, 1}};
}

static void *row_of(const Array *array, int64_t batch, int64_t head, int64_t row) {
  return element_at(array->data, array->dtype,
                    batch * array->stride[0] + head * array->stride[1] + row * array->stride[2]);
}

static Array query_rows(const Array *array, const Block *block) {
  return matrix_over(row_of(array, block->batch, block->head, block->first), array->dtype, block->queries,
                     array->shape[3], array->stride[2]);
}

static Array key_rows(const Array *array, const Block *block) {
  return matrix_over(row_of(array, block->batch, block->key_head, 0), array->dtype, block->keys, array->shape[3],
                     array->stride[2]);
}

static Array corner(Array matrix, int64_t rows, int64_t columns) {
  return matrix_over(matrix.data, matrix.dtype, rows, columns, matrix.stride[1]);
}

static Array transposed(Array matrix) {
  return (Array){matrix.data, matrix.dtype, 3, {1, matrix.shape[2], matrix.shape[1]}, {0, 1, matrix.stride[1]}};
}

static void multiply(Array output, Array left, Array right, bool accumulate) {
  multiply_matrices(&output, &left, &right, accumulate);
}

// An odd number of cache lines, so that the rows of a column do not compete for one cache set.
static int64_t row_bytes(const Attention *attention) {
  return (pieces_of(attention->key->shape[2] * dtype_size(attention->key->dtype), CACHE_LINE) | 1) * CACHE_LINE;
}

static int64_t workspace_bytes(const Attention *attention) {
  return (attention->key->shape[3] + attention->value->shape[3] + 2 * BLOCK_QUERIES) * row_bytes(attention);
}

int64_t attention_scratch_bytes(const Attention *attention) { return parallel_threads() * workspace_bytes(attention); }

static Workspace workspace_of(const Job *job) {
  const Array *key = job->attention->key;
  int64_t rows[] = {key->shape[3], job->attention->value->shape[3], BLOCK_QUERIES, BLOCK_QUERIES};
  int64_t bytes = row_bytes(job->attention);
  char *next = job->scratch + parallel_thread_index() * workspace_bytes(job->attention);
  Array parts[4];
  for (int i = 0; i < 4; next += rows[i++] * bytes) {
    parts[i] = matrix_over(next, key->dtype, rows[i], key->shape[2], bytes / dtype_size(key->dtype));
  }
  return (Workspace){parts[0], parts[1], parts[2], parts[3]};
}

static void transpose_head(const Array *to, const Array *from, const Block *block) {
  tile_copy(&(Tile){to->data, to->dtype, 1, to->stride[1]},
            &(Tile){row_of(from, block->batch, block->key_head, 0), from->dtype, from->stride[2], 1}, to->shape[1],
            to->shape[2]);
}

static int64_t blocks_in_head(const Attention *attention) {
  return pieces_of(attention->query->shape[2], BLOCK_QUERIES);
}

static int64_t blocks_in_key_head(const Attention *attention) {
  return blocks_in_head(attention) * (attention->query->shape[1] / attention->key->shape[1]);
}

static Block block_at(const Attention *attention, int64_t index) {
  const int64_t *shape = attention->query->shape, *key_shape = attention->key->shape;
  int64_t blocks = blocks_in_head(attention), first = index % blocks * BLOCK_QUERIES;
  int64_t end = smaller(first + BLOCK_QUERIES, shape[2]), head = index / blocks % shape[1];
  return (Block){.batch = index / blocks / shape[1],
                 .head = head,
                 .key_head = head / (shape[1] / key_shape[1]),
                 .first = first,
                 .queries = end - first,
                 .keys = attention->is_causal ? smaller(end, key_shape[2]) : key_shape[2]};
}

#define LOOPS "kernels/cpu/attention.inc"
#include "kernels/cpu/for_reals.inc"

// Multiplies the block's rows of `array` by transposed keys or values.
static Array block_product(Array room, const Array *array, Array columns, const Block *block) {
  Array product = corner(room, block->queries, block->keys);
  multiply(product, query_rows(array, block), corner(columns, columns.shape[1], block->keys), false);
  return product;
}

static void forward_blocks(void *context, int64_t begin, int64_t end) {
  const Attention *attention = ((const Job *)context)->attention;
  Workspace space = workspace_of(context);
  for (int64_t index = begin; index < end; index++) {
    Block block = block_at(attention, index);
    if (index == begin || index % blocks_in_key_head(attention) == 0) {
      transpose_head(&space.keys, attention->key, &block);
    }
    Array weights = block_product(space.weights, attention->query, space.keys, &block);
    (weights.dtype == DTYPE_FLOAT32 ? weigh_float : weigh_double)(&weights, attention, &block);
    multiply(query_rows(attention->output, &block), weights, key_rows(attention->value, &block), false);
  }
}

static void clear_head(const Array *array, const Block *block) {
  for (int64_t row = 0; row < array->shape[2]; row++) {
    memset(row_of(array, block->batch, block->key_head, row), 0, array->shape[3] * dtype_size(array->dtype));
  }
}

// A thread takes whole heads of keys, since all their queries add to the same gradients.
static void backward_heads(void *context, int64_t begin, int64_t end) {
  const Attention *attention = ((const Job *)context)->attention;
  const AttentionGradients *gradients = ((const Job *)context)->gradients;
  Workspace space = workspace_of(context);
  int64_t blocks = blocks_in_key_head(attention);
  for (int64_t index = begin * blocks; index < end * blocks; index++) {
    Block block = block_at(attention, index);
    if (index % blocks == 0) {
      transpose_head(&space.keys, attention->key, &block);
      transpose_head(&space.values, attention->value, &block);
      clear_head(gradients->key, &block);
      clear_head(gradients->value, &block);
    }
    Array weights = block_product(space.weights, attention->query, space.keys, &block);
    Array slopes = block_product(space.slopes, gradients->output, space.values, &block);
    (weights.dtype == DTYPE_FLOAT32 ? reweigh_float : reweigh_double)(&weights, &slopes, attention, &block);
    multiply(key_rows(gradients->value, &block), transposed(weights), query_rows(gradients->output, &block), true);
    multiply(key_rows(gradients->key, &block), transposed(slopes), query_rows(attention->query, &block), true);
    multiply(query_rows(gradients->query, &block), slopes, key_rows(attention->key, &block), false);
  }
}

static int64_t scores_in_block(const Attention *attention) {
  return smaller(attention->query->shape[2], BLOCK_QUERIES) * attention->key->shape[2];
}

void attention_forward(const Attention *attention, void *scratch) {
  parallel_for(attention->query->shape[0] * attention->query->shape[1] * blocks_in_head(attention),
               parallel_grain(scores_in_block(attention)), forward_blocks, &(Job){attention, NULL, scratch});
}

void attention_backward(const AttentionGradients *gradients, const Attention *attention, void *scratch) {
  parallel_for(attention->key->shape[0] * attention->key->shape[1],
               parallel_grain(scores_in_block(attention) * blocks_in_key_head(attention)), backward_heads,
               &(Job){attention, gradients, scratch});
}
