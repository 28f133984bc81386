#include "backend/cpu/onednn/bfloat16.h"

#ifdef DDP_HAVE_ONEDNN

#include "backend/cpu/onednn/plans.h"
#include "backend/matmul.h"
#include "kernels/cpu/parallel.h"

// Below a vector of channels or columns, the library's kernels run mostly on padding. And below so many multiply-adds,
// calling a primitive costs more than it saves.
enum { FEWEST_CHANNELS = 16, SMALLEST_MATMUL = 65536 };

static bool has_instructions(dnnl_cpu_isa_t set) { return (dnnl_get_effective_cpu_isa() & set) == set; }

bool onednn_has_bfloat16(void) { return has_instructions(dnnl_cpu_isa_avx512_core_bf16); }
bool onednn_has_amx(void) { return has_instructions(dnnl_cpu_isa_avx512_core_amx); }

bool onednn_convolve_bfloat16(ConvolutionPass pass, const Convolution *convolution) {
  const int64_t *shape = convolution->weight->shape;
  return shape[1] >= FEWEST_CHANNELS && shape[0] / convolution->groups >= FEWEST_CHANNELS &&
         onednn_convolve(pass, convolution);
}

// ---- Matrix multiplication ----

typedef struct Matrices {
  int64_t shape[3], stride[3];
} Matrices;

typedef struct MatmulKey {
  Matrices output, left, right;
  int64_t output_dtype, has_bias, threads;
} MatmulKey;

_Static_assert(sizeof(MatmulKey) <= LONGEST_KEY_BYTES, "the key must fit");

// The library knows its fast layouts by their strides, so a size of 1 gets the stride that it would have in them.
static Matrices matrices_of(const Array *array) {
  int64_t leading = matrix_leading_dimension(array), rows = array->shape[1], columns = array->shape[2];
  Matrices one = matrix_is_row_major(array) ? (Matrices){{1, rows, columns}, {rows * leading, leading, 1}}
                                            : (Matrices){{1, rows, columns}, {columns * leading, 1, leading}};
  if (array->shape[0] > 1 && array->stride[0] != 0) {
    one.shape[0] = array->shape[0];
    one.stride[0] = array->stride[0];
  }
  return one;
}

static bool lie_in_sequence(const Matrices *matrices) {
  const int64_t *shape = matrices->shape, *stride = matrices->stride;
  return stride[0] == (stride[2] == 1 ? shape[1] * stride[1] : shape[2] * stride[2]);
}

static void prepare_matmul(Plan *plan, const void *context) {
  const MatmulKey *key = context;
  // A single matrix has more kernels to choose from than a batch of one.
  int first = key->output.shape[0] == 1, ndim = 3 - first;
  int64_t columns = key->output.shape[2];
  Matrices row = {{1, 1, columns}, {columns, columns, 1}};
  Layout left = layout_strided(ndim, key->left.shape + first, DTYPE_BFLOAT16, key->left.stride + first);
  Layout right = layout_strided(ndim, key->right.shape + first, DTYPE_BFLOAT16, key->right.stride + first);
  Layout bias = key->has_bias ? layout_strided(ndim, row.shape + first, DTYPE_BFLOAT16, row.stride + first) : NULL;
  Layout output = layout_strided(ndim, key->output.shape + first, (DType)key->output_dtype, key->output.stride + first);
  dnnl_primitive_desc_t description = NULL;
  dnnl_status_t status = describe_matmul(&description, onednn_engine(), left, right, bias, output, plan_attributes());
  if (plan_add_primitive(plan, adopt_description(status, description))) {
    plan_add_memory(plan, INPUT, left);
    plan_add_memory(plan, WEIGHT, right);
    plan_add_memory(plan, BIAS, bias);
    plan_add_memory(plan, OUTPUT, output);
  }
}

bool onednn_matmul_bfloat16(const Array *output, const Array *left, const Array *right, const Array *bias) {
  static const int names[] = {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_SCRATCHPAD, DNNL_ARG_BIAS};
  int64_t depth = left->shape[2];
  if (depth < FEWEST_CHANNELS || output->shape[2] < FEWEST_CHANNELS || array_numel(output) < SMALLEST_MATMUL / depth) {
    return false;
  }
  MatmulKey key = {matrices_of(output), matrices_of(left), matrices_of(right),
                   output->dtype,       bias != NULL,      parallel_threads()};
  bool both_repeat = key.left.shape[0] < output->shape[0] && key.right.shape[0] < output->shape[0];
  if (both_repeat || !lie_in_sequence(&key.left) || !lie_in_sequence(&key.right)) {
    return false;
  }
  Plan *plan = plan_for(prepare_matmul, &key, sizeof key);
  if (plan->primitive) {
    void *data[ROLE_COUNT] = {
        [INPUT] = left->data, [OUTPUT] = output->data, [WEIGHT] = right->data, [BIAS] = bias ? bias->data : NULL};
    plan_run(plan, data, names, false);
  }
  return plan->primitive != NULL;
}

#else

bool onednn_has_bfloat16(void) { return false; }
bool onednn_has_amx(void) { return false; }

bool onednn_matmul_bfloat16(const Array *output, const Array *left, const Array *right, const Array *bias) {
  (void)output, (void)left, (void)right, (void)bias;
  return false;
}

bool onednn_convolve_bfloat16(ConvolutionPass pass, const Convolution *convolution) {
  (void)pass, (void)convolution;
  return false;
}

#endif
