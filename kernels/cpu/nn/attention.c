// Queries go in blocks, whose scores stay in the cache between the products. A causal block stops at its last key.
// The rows of a head often lie far apart, so the products work on compact copies.
#include "kernels/cpu/nn/attention.h"

#include "kernels/cpu/linalg/padded_matmul.h"
#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/math/scalar.h"

// Small blocks skip more of a causal head. Large ones pass less often over keys that are too many for the cache.
enum { SMALL_BLOCK = 32, LARGE_BLOCK = 64, MANY_KEYS = 512 };

typedef struct Job {
  const Attention *attention;
  const AttentionGradients *gradients;
  char *scratch;
} Job;

// Some queries of one head, and the keys that they may see.
typedef struct Block {
  int64_t batch, head, key_head, first, queries, keys;
} Block;

// A thread's padded matrices. They are of the arithmetic type, and the last line of them is for backward alone.
typedef struct Workspace {
  Tile keys, transposed_keys, values, queries, weights, result;
  Tile factors; // Of dropout. Its rows follow each other without padding.
  Tile transposed_values, output_grads, weight_grads, key_grads, value_grads;
  char *memory;
  int64_t bytes;
} Workspace;

static int64_t block_queries(const Attention *attention) {
  return smaller(attention->query->shape[2], attention->key->shape[2] < MANY_KEYS ? SMALL_BLOCK : LARGE_BLOCK);
}

static Tile add_matrix(Workspace *space, DType dtype, int64_t rows, int64_t columns) {
  Tile matrix = padded_matrix(space->memory ? space->memory + space->bytes : NULL, dtype, columns);
  space->bytes += padded_matrix_bytes(dtype, rows, columns);
  return matrix;
}

static Workspace workspace_over(void *memory, const Attention *attention, bool is_backward) {
  DType dtype = attention->statistics->dtype;
  int64_t keys = attention->key->shape[2], features = attention->key->shape[3], width = attention->value->shape[3];
  int64_t queries = block_queries(attention);
  Workspace space = {.memory = memory};
  space.keys = add_matrix(&space, dtype, keys, features);
  space.transposed_keys = add_matrix(&space, dtype, features, keys);
  space.values = add_matrix(&space, dtype, keys, width);
  space.queries = add_matrix(&space, dtype, queries, features);
  space.weights = add_matrix(&space, dtype, queries, keys);
  space.result = add_matrix(&space, dtype, queries, is_backward ? features : width);
  if (attention->dropout.probability > 0) {
    space.factors = add_matrix(&space, dtype, queries, keys);
  }
  if (is_backward) {
    space.transposed_values = add_matrix(&space, dtype, width, keys);
    space.output_grads = add_matrix(&space, dtype, queries, width);
    space.weight_grads = add_matrix(&space, dtype, queries, keys);
    space.key_grads = add_matrix(&space, dtype, keys, features);
    space.value_grads = add_matrix(&space, dtype, keys, width);
  }
  return space;
}

int64_t attention_scratch_bytes(const Attention *attention, bool is_backward) {
  return parallel_threads() * workspace_over(NULL, attention, is_backward).bytes;
}

// Cleared, since stray bits in the padding could be subnormal numbers, which are slow.
static Workspace thread_workspace(const Job *job) {
  int64_t bytes = workspace_over(NULL, job->attention, job->gradients).bytes;
  return workspace_over(memset(job->scratch + parallel_thread_index() * bytes, 0, bytes), job->attention,
                        job->gradients);
}

static void *row_of(const Array *array, int64_t batch, int64_t head, int64_t row) {
  return element_at(array->data, array->dtype,
                    batch * array->stride[0] + head * array->stride[1] + row * array->stride[2]);
}

static Tile query_rows(const Array *array, const Block *block) {
  return (Tile){row_of(array, block->batch, block->head, block->first), array->dtype, 1, array->stride[2]};
}

static Tile key_rows(const Array *array, const Block *block) {
  return (Tile){row_of(array, block->batch, block->key_head, 0), array->dtype, 1, array->stride[2]};
}

static void copy(Tile to, Tile from, int64_t rows, int64_t columns) { tile_copy(&to, &from, rows, columns); }

static int64_t blocks_in_head(const Attention *attention) {
  return ceil_div(attention->query->shape[2], block_queries(attention));
}

static int64_t blocks_in_key_head(const Attention *attention) {
  return blocks_in_head(attention) * (attention->query->shape[1] / attention->key->shape[1]);
}

static Block block_at(const Attention *attention, int64_t index) {
  const int64_t *shape = attention->query->shape, *key_shape = attention->key->shape;
  int64_t blocks = blocks_in_head(attention), first = index % blocks * block_queries(attention);
  int64_t end = smaller(first + block_queries(attention), shape[2]), head = index / blocks % shape[1];
  return (Block){.batch = index / blocks / shape[1],
                 .head = head,
                 .key_head = head / (shape[1] / key_shape[1]),
                 .first = first,
                 .queries = end - first,
                 .keys = attention->is_causal ? smaller(end, key_shape[2]) : key_shape[2]};
}

// What the head after that of a block reads and writes, if it comes before `end`.
static PrefetchQueue head_after(const Job *job, int64_t index, int64_t end) {
  const Attention *attention = job->attention;
  const AttentionGradients *gradients = job->gradients;
  PrefetchQueue upcoming = {.count = 0};
  if (index + blocks_in_head(attention) >= end) {
    return upcoming;
  }
  Block block = block_at(attention, index + blocks_in_head(attention));
  const Array *by_query[] = {gradients ? gradients->query : attention->output, attention->query,
                             gradients ? gradients->output : NULL};
  const Array *by_key[] = {attention->key, attention->value, gradients ? gradients->key : NULL,
                           gradients ? gradients->value : NULL};
  for (int i = 0; i < 3 && by_query[i]; i++) {
    prefetch_queue_add(&upcoming, query_rows(by_query[i], &block), by_query[i]->shape[2], by_query[i]->shape[3]);
  }
  for (int i = 0; i < 4 && by_key[i]; i++) {
    prefetch_queue_add(&upcoming, key_rows(by_key[i], &block), by_key[i]->shape[2], by_key[i]->shape[3]);
  }
  return upcoming;
}

static void draw_factors(const Workspace *space, const Attention *attention, const Block *block) {
  const AttentionDropout *dropout = &attention->dropout;
  if (dropout->probability == 0) {
    return;
  }
  int64_t head = block->batch * attention->query->shape[1] + block->head, all_keys = attention->key->shape[2];
  int64_t row = (dropout->heads ? dropout->heads[head] : head) * attention->query->shape[2] + block->first;
  int64_t count = block->queries * block->keys;
  RandomDraw draw = dropout->draw;
  draw.part = (DrawPart){row * all_keys, block->keys == all_keys ? count : block->keys, all_keys};
  Array factors = {space->factors.data, space->factors.dtype, 1, {count}, {1}};
  cpu_random(&factors, RANDOM_BERNOULLI, 1 - dropout->probability, dropout_factor_of_kept(dropout->probability), draw);
}

#define LOOPS "kernels/cpu/nn/attention.inc"
#include "kernels/cpu/for_reals.inc"

static void load_head(const Workspace *space, const Attention *attention, const Block *block) {
  int64_t length = attention->key->shape[2], features = attention->key->shape[3];
  copy(space->keys, key_rows(attention->key, block), length, features);
  copy(space->transposed_keys, tile_transposed(space->keys), features, length);
  copy(space->values, key_rows(attention->value, block), length, attention->value->shape[3]);
}

static void forward_blocks(void *context, int64_t begin, int64_t end) {
  const Attention *attention = ((const Job *)context)->attention;
  int64_t features = attention->key->shape[3], width = attention->value->shape[3];
  Workspace space = thread_workspace(context);
  PrefetchQueue upcoming = {.count = 0};
  for (int64_t index = begin; index < end; index++) {
    Block block = block_at(attention, index);
    if (block.first == 0) {
      upcoming = head_after(context, index, end);
    }
    if (index == begin || index % blocks_in_key_head(attention) == 0) {
      load_head(&space, attention, &block);
    }
    copy(space.queries, query_rows(attention->query, &block), block.queries, features);
    matmul_padded(space.weights, space.queries, space.transposed_keys, block.queries, block.keys, features, false,
                  &upcoming);
    draw_factors(&space, attention, &block);
    (space.weights.dtype == DTYPE_FLOAT32 ? softmax_rows_float : softmax_rows_double)(&space, attention, &block);
    matmul_padded(space.result, space.weights, space.values, block.queries, width, block.keys, false, &upcoming);
    copy(query_rows(attention->output, &block), space.result, block.queries, width);
  }
}

static void backward_block(const Job *job, const Workspace *space, const Block *block, PrefetchQueue *upcoming) {
  const Attention *attention = job->attention;
  int64_t features = attention->key->shape[3], width = attention->value->shape[3];
  int64_t queries = block->queries, keys = block->keys;
  copy(space->queries, query_rows(attention->query, block), queries, features);
  copy(space->output_grads, query_rows(job->gradients->output, block), queries, width);
  matmul_padded(space->weights, space->queries, space->transposed_keys, queries, keys, features, false, upcoming);
  matmul_padded(space->weight_grads, space->output_grads, space->transposed_values, queries, keys, width, false,
                upcoming);
  draw_factors(space, attention, block);
  (space->weights.dtype == DTYPE_FLOAT32 ? softmax_backward_rows_float : softmax_backward_rows_double)(space, attention,
                                                                                                       block);
  matmul_padded(space->value_grads, tile_transposed(space->weights), space->output_grads, keys, width, queries, true,
                upcoming);
  matmul_padded(space->key_grads, tile_transposed(space->weight_grads), space->queries, keys, features, queries, true,
                upcoming);
  matmul_padded(space->result, space->weight_grads, space->keys, queries, features, keys, false, upcoming);
  copy(query_rows(job->gradients->query, block), space->result, queries, features);
}

// Leaves the sums cleared for the next head.
static void store_gradient(const Array *gradient, Tile sums, const Block *block) {
  copy(key_rows(gradient, block), sums, gradient->shape[2], gradient->shape[3]);
  memset(sums.data, 0, padded_matrix_bytes(sums.dtype, gradient->shape[2], gradient->shape[3]));
}

// A thread takes whole heads of keys, since all their queries add to the same gradients.
static void backward_heads(void *context, int64_t begin, int64_t end) {
  const Job *job = context;
  const Attention *attention = job->attention;
  int64_t blocks = blocks_in_key_head(attention);
  Workspace space = thread_workspace(job);
  PrefetchQueue upcoming = {.count = 0};
  for (int64_t head = begin; head < end; head++) {
    Block block = block_at(attention, head * blocks);
    load_head(&space, attention, &block);
    copy(space.transposed_values, tile_transposed(space.values), attention->value->shape[3],
         attention->value->shape[2]);
    for (int64_t index = head * blocks; index < (head + 1) * blocks; index++) {
      block = block_at(attention, index);
      if (block.first == 0) {
        upcoming = head_after(job, index, end * blocks);
      }
      backward_block(job, &space, &block, &upcoming);
    }
    store_gradient(job->gradients->key, space.key_grads, &block);
    store_gradient(job->gradients->value, space.value_grads, &block);
  }
}

static int64_t scores_in_block(const Attention *attention) {
  return block_queries(attention) * attention->key->shape[2];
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
