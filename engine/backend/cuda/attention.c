// Attention on tensor cores: cuBLASLt's batched products on blocks of queries, with one kernel of ours between them.
//
// The heads are first packed into matrices, one for each head of keys, so the products also add up what shared heads
// give to a key. A block holds the float32 scores of some queries with all the keys that they may see: its size is
// bounded, and under a causal mask later keys are never multiplied. Backward makes the weights again.
//
// Where launches would take longer than the arithmetic, or there are no tensor cores, a single kernel runs instead.
#include "backend/attention.h"

#include "backend/cuda/families.h"
#include "backend/cuda/libraries.h"
#include "backend/cuda/matmul.h"
#include "kernels/cuda/nn/attention.h"
#include "kernels/cuda/nn/attention_blocks.h"

// For each multiprocessor: the scores that make a block last several launches, and the multiplications of one product
// that the single kernel does in the time of those launches. Both are estimates from an H100's data sheet.
enum { BLOCK_SCORES = 1 << 17, FEWEST_MULTIPLICATIONS = 1 << 20 };

// With fewer queries or keys, packing costs more than the tensor cores save.
enum { FEWEST_ROWS = 64 };

// A causal sequence is cut into so many blocks, which leaves 9/16 of the products, if each gets enough queries.
enum { CAUSAL_BLOCKS = 8, FEWEST_CAUSAL_QUERIES = 128 };

// In forward, OUTPUT is the output, and in backward its gradient.
enum { QUERY, KEY, VALUE, OUTPUT };

typedef struct Pass {
  const Attention *attention;
  const AttentionGradients *gradients; // NULL in forward.
  DType dtype;                         // Of the products' factors.
  int64_t sharing;
  PackedHeads arrays[OUTPUT + 1], grads[VALUE + 1];
} Pass;

static int64_t smaller(int64_t first, int64_t second) { return first < second ? first : second; }
static int64_t larger(int64_t first, int64_t second) { return first > second ? first : second; }
static int64_t padded(int64_t count) {
  return (count + ATTENTION_ROW_UNIT - 1) / ATTENTION_ROW_UNIT * ATTENTION_ROW_UNIT;
}

// ---- Matrices ----

static Array rows_of(Array matrices, int64_t first_matrix, int64_t count, int64_t first_row, int64_t rows) {
  int64_t offset = first_matrix * matrices.stride[0] + first_row * matrices.stride[1];
  matrices.data = (char *)matrices.data + offset * dtype_size(matrices.dtype);
  matrices.shape[0] = count;
  matrices.shape[1] = rows;
  return matrices;
}

static Array transposed(Array matrices) {
  const int64_t *shape = matrices.shape, *stride = matrices.stride;
  return (Array){matrices.data, matrices.dtype, 3, {shape[0], shape[2], shape[1]}, {stride[0], stride[2], stride[1]}};
}

static void multiply(Array output, Array left, Array right, bool adds) {
  cuda_multiply_into(&output, &left, &right, adds);
}

// The keys that the first `rows` rows of the queries' matrices may see.
static int64_t keys_for(const Pass *pass, int64_t rows) {
  int64_t keys = pass->attention->key->shape[2];
  return padded(pass->attention->is_causal ? smaller(keys, (rows + pass->sharing - 1) / pass->sharing) : keys);
}

static PackedHeads new_packed(const Pass *pass, int role, const Array *heads, DType dtype) {
  const int64_t *shape = pass->attention->query->shape;
  bool is_of_keys = role == KEY || role == VALUE;
  int64_t rows = is_of_keys ? keys_for(pass, shape[2] * pass->sharing) : shape[2] * pass->sharing;
  return (PackedHeads){heads,
                       cuda_new_matrices(dtype, shape[0] * shape[1] / pass->sharing, rows, padded(heads->shape[3])),
                       is_of_keys ? 1 : pass->sharing};
}

// ---- Blocks ----

// Memory for factors that are made from these float32 values.
static Array narrowed_for(const Pass *pass, Array values) {
  const int64_t *shape = values.shape;
  return pass->dtype == DTYPE_FLOAT32 ? values : cuda_new_matrices(pass->dtype, shape[0], shape[1], shape[2]);
}

static void run_block(const Pass *pass, int64_t first_matrix, int64_t count, int64_t first_row, int64_t rows) {
  int64_t keys = keys_for(pass, first_row + rows);
  Array query = rows_of(pass->arrays[QUERY].matrices, first_matrix, count, first_row, rows);
  Array output = rows_of(pass->arrays[OUTPUT].matrices, first_matrix, count, first_row, rows);
  Array key = rows_of(pass->arrays[KEY].matrices, first_matrix, count, 0, keys);
  Array value = rows_of(pass->arrays[VALUE].matrices, first_matrix, count, 0, keys);
  AttentionBlock block = {first_matrix, first_row, .products = cuda_new_matrices(DTYPE_FLOAT32, count, rows, keys)};
  block.weights = narrowed_for(pass, block.products);
  multiply(block.products, query, transposed(key), false);
  if (!pass->gradients) {
    cuda_attention_weights(&block, NULL, pass->attention);
    multiply(output, block.weights, value, false);
    return;
  }
  block.weight_grads = cuda_new_matrices(DTYPE_FLOAT32, count, rows, keys);
  block.product_grads = narrowed_for(pass, block.weight_grads);
  multiply(block.weight_grads, output, transposed(value), false);
  cuda_attention_weights(&block, pass->gradients, pass->attention);
  bool adds = first_row + rows < pass->arrays[QUERY].matrices.shape[1];
  multiply(rows_of(pass->grads[QUERY].matrices, first_matrix, count, first_row, rows), block.product_grads, key, false);
  multiply(rows_of(pass->grads[KEY].matrices, first_matrix, count, 0, keys), transposed(block.product_grads), query,
           adds);
  multiply(rows_of(pass->grads[VALUE].matrices, first_matrix, count, 0, keys), transposed(block.weights), output, adds);
}

// The last queries come first: they see all keys, so the others can add to the gradients that they write.
static void run_blocks(const Pass *pass) {
  int64_t matrices = pass->arrays[QUERY].matrices.shape[0], all_rows = pass->arrays[QUERY].matrices.shape[1];
  int64_t scores = (int64_t)BLOCK_SCORES * cuda_gpu->multiprocessors;
  int64_t most_rows = larger(scores / keys_for(pass, all_rows), 1);
  if (pass->attention->is_causal) {
    most_rows = smaller(most_rows, larger(padded(all_rows / CAUSAL_BLOCKS), FEWEST_CAUSAL_QUERIES * pass->sharing));
  }
  for (int64_t first_row = (all_rows - 1) / most_rows * most_rows; first_row >= 0; first_row -= most_rows) {
    int64_t rows = smaller(most_rows, all_rows - first_row);
    int64_t most_matrices = larger(scores / (rows * keys_for(pass, first_row + rows)), 1);
    for (int64_t first = 0; first < matrices; first += most_matrices) {
      size_t mark = cuda_host->pool_mark();
      run_block(pass, first, smaller(most_matrices, matrices - first), first_row, rows);
      cuda_host->pool_drain(mark);
    }
  }
}

static void run_in_blocks(const AttentionGradients *gradients, const Attention *attention) {
  DType dtype = cuda_has_tensor_cores(attention->query->dtype) ? attention->query->dtype : DTYPE_FLOAT32;
  Pass pass = {attention, gradients, dtype, .sharing = attention->query->shape[1] / attention->key->shape[1]};
  const Array *given[] = {attention->query, attention->key, attention->value,
                          gradients ? gradients->output : attention->output};
  for (int role = QUERY; role <= OUTPUT; role++) {
    pass.arrays[role] = new_packed(&pass, role, given[role], dtype);
  }
  if (gradients) {
    pass.grads[QUERY] = new_packed(&pass, QUERY, gradients->query, dtype);
    pass.grads[KEY] = new_packed(&pass, KEY, gradients->key, DTYPE_FLOAT32);
    pass.grads[VALUE] = new_packed(&pass, VALUE, gradients->value, DTYPE_FLOAT32);
  }
  cuda_pack_heads(pass.arrays, (gradients ? OUTPUT : VALUE) + 1);
  run_blocks(&pass);
  cuda_unpack_heads(gradients ? pass.grads : &pass.arrays[OUTPUT], gradients ? VALUE + 1 : 1);
}

// ---- The entries ----

static bool prefers_blocks(const Attention *attention) {
  const int64_t *query = attention->query->shape, *key = attention->key->shape;
  int64_t width = larger(query[3], attention->value->shape[3]), rows = query[1] / key[1] * query[2];
  double multiplications = (double)(query[0] * query[1] * query[2]) * (double)(key[2] * width);
  return !cuda_attention_fits_tiles(width) ||
         (cuda_has_tensor_cores(attention->query->dtype) && smaller(rows, key[2]) >= FEWEST_ROWS &&
          multiplications >= (double)FEWEST_MULTIPLICATIONS * cuda_gpu->multiprocessors);
}

static void run(const AttentionGradients *gradients, const Attention *attention) {
  (prefers_blocks(attention) ? run_in_blocks : cuda_attention_in_tiles)(gradients, attention);
}

static void forward(const Attention *attention) { run(NULL, attention); }

static bool accepts(DType dtype) { return dtype != DTYPE_FLOAT64; }

const AttentionKernels cuda_attention = {.accepts = accepts, .forward = forward, .backward = run};
