// Scaled dot-product attention.
//
// The public operator brings its inputs to the four dimensions of kernels/attention.h, by views where it can, and takes
// the draw for dropout from the stream: the fused operator must give the same result when its reference form is run
// again.
#include "backend/attention.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/random.h"
#include "dispatch/checks.h"
#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/random/random.h"

enum { QUERY, KEY, VALUE, MASK, DROPOUT, IS_CAUSAL, SCALE, ENABLE_GQA, DRAW = ENABLE_GQA, HEAD_NUMBERS };

// Counts from the end, where 1 is the last. A missing dimension has size 1.
static int64_t size_from_end(const Tensor *tensor, int place) {
  return tensor->ndim < place ? 1 : tensor->shape[tensor->ndim - place];
}

static Tensor *with_shape(Tensor *tensor, Ints shape) {
  return ints_equal(shape_of(tensor), shape) ? tensor : OP(reshape, tensor, shape);
}

static RandomDraw draw_of(const Value *args) {
  return (RandomDraw){.key = (uint64_t)args[DRAW].integers[0], .number = (uint64_t)args[DRAW].integers[1]};
}

// ---- The reference form ----

// What the kernels draw (AttentionDropout), by one call for each run of heads that are neighbours in the whole batch.
static Tensor *dropout_factors(const Value *args, const Tensor *weights) {
  Tensor *factors = tensor_empty(shape_of(weights), weights->dtype, weights->device);
  const int64_t *numbers = args[HEAD_NUMBERS].integers;
  int64_t heads = weights->shape[0] * weights->shape[1], each = weights->shape[2] * weights->shape[3];
  double probability = args[DROPOUT].number;
  RandomDraw draw = draw_of(args);
  for (int64_t first = 0, end = 0; first < heads && each > 0; first = end) {
    for (end = first + 1; end < heads && (!numbers || numbers[end] == numbers[end - 1] + 1);) {
      end++;
    }
    Tensor *run = tensor_window(factors, INTS((end - first) * each), INTS(1), first * each);
    draw.part = (DrawPart){numbers ? numbers[first] * each : 0, run->numel, run->numel};
    backend_for(run->device)
        ->random(&run->array, RANDOM_BERNOULLI, 1 - probability, dropout_factor_of_kept(probability), draw);
  }
  return factors;
}

static Tensor *with_repeated_heads(Tensor *shared, int64_t heads) {
  const int64_t *shape = shared->shape;
  if (shape[1] == heads) {
    return shared;
  }
  Tensor *copies = OP(expand, OP(unsqueeze, shared, 2), INTS(shape[0], shape[1], heads / shape[1], shape[2], shape[3]));
  return OP(reshape, copies, INTS(shape[0], heads, shape[2], shape[3]));
}

static Tensor *attention_softmax_composite(Call *call) {
  Tensor *scores = call->args[0].tensor;
  if (!scores->numel) {
    return scores;
  }
  Tensor *sees_nothing = OP(eq, OP(amax, OP(detach, scores), INTS(-1), YES), -INFINITY);
  return OP(where, sees_nothing, 0, OP(softmax, OP(where, sees_nothing, 0, scores), -1));
}

static bool split_scores(Call *call) { return split_rows(call, last_dims(ARG(0), 1)); }

OPERATOR(_attention_softmax, INTERNAL, "Tensor scores",
         "softmax along the last dimension, with zeros where all scores are -infinity.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = attention_softmax_composite, .split = split_scores);

static Tensor *attention_reference(Call *call) {
  const Value *args = call->args;
  Tensor *query = args[QUERY].tensor, *mask = args[MASK].tensor;
  DType wide = dtype_for_arithmetic(query->dtype);
  Tensor *key = with_repeated_heads(OP(to, args[KEY], wide), query->shape[1]);
  Tensor *value = with_repeated_heads(OP(to, args[VALUE], wide), query->shape[1]);
  Tensor *scores = OP(matmul, OP(mul, OP(to, query, wide), args[SCALE]), OP(transpose, key, 2, 3));
  if (mask) {
    scores = mask->dtype == DTYPE_BOOL ? OP(where, mask, scores, -INFINITY) : OP(add, scores, mask);
  }
  if (args[IS_CAUSAL].integer) {
    Tensor *all = tensor_empty(INTS(query->shape[2], key->shape[2]), DTYPE_BOOL, call->device);
    run_fill(all, 1);
    scores = OP(where, OP(tril, all), scores, -INFINITY);
  }
  Tensor *weights = OP(_attention_softmax, scores);
  if (args[DROPOUT].number > 0) {
    weights = OP(mul, weights, dropout_factors(args, weights));
  }
  return OP(to, OP(matmul, weights, value), query->dtype);
}

// ---- The fused form ----

enum { SAVED_OUTPUT, SAVED_STATISTICS };

// The kernels' sums along a sequence are plain float32 ones, which lose digits over millions of terms. Only a sequence
// that meets a short one can be so long, and then the weights are small enough to store.
static bool has_long_sums(int64_t queries, int64_t keys, int64_t width) {
  enum { LONGEST_SUM = 1 << 16 };
  return (keys > LONGEST_SUM && queries <= width) || (queries > LONGEST_SUM && keys <= width);
}

// The gradient of a mask is as large as the weights, so the kernels would save no memory.
static bool attention_is_fused(const Call *call) {
  const AttentionKernels *kernels = backend_for(call->device)->attention;
  const Tensor *query = call->args[QUERY].tensor, *value = call->args[VALUE].tensor;
  int64_t width = query->shape[3] > value->shape[3] ? query->shape[3] : value->shape[3];
  return kernels && query->numel && value->numel && !wants_grad(call, MASK) &&
         !has_long_sums(query->shape[2], value->shape[2], width) &&
         (!kernels->accepts || kernels->accepts(query->dtype));
}

static bool has_adjacent_features(const Tensor *tensor) { return tensor->stride[3] == 1 || tensor->shape[3] == 1; }

static const Array *with_adjacent_features(Tensor *tensor) {
  return &(has_adjacent_features(tensor) ? tensor : as_contiguous(tensor))->array;
}

// Heads that were cut from one row are written into one row, so that joining them again takes no copy.
static Tensor *new_heads_like(const Tensor *model, int64_t width) {
  Ints shape = INTS(model->shape[0], model->shape[1], model->shape[2], width);
  Tensor *heads =
      tensor_repeats_elements(model) ? NULL : tensor_empty_ordered(shape, model->dtype, model->device, model);
  return heads && has_adjacent_features(heads) ? heads : tensor_empty(shape, model->dtype, model->device);
}

static AttentionDropout dropout_of(const Value *args, Device device) {
  AttentionDropout dropout = {.probability = args[DROPOUT].number, .draw = draw_of(args)};
  if (args[HEAD_NUMBERS].count > 0) {
    Tensor *numbers = new_positions(args[HEAD_NUMBERS].count);
    memcpy(numbers->data, args[HEAD_NUMBERS].integers, numbers->numel * sizeof(int64_t));
    dropout.heads = on_device(numbers, device)->data;
  }
  return dropout;
}

// `inputs` holds the tensor arguments.
static Attention attention_of(Tensor *const *inputs, const Value *args, Tensor *output, Tensor *statistics) {
  const int64_t *shape = output->shape;
  Tensor *mask = inputs[MASK];
  if (mask) {
    mask = mask->dtype == DTYPE_BOOL ? mask : as_dtype(mask, statistics->dtype);
    mask = broadcast_window(mask, INTS(shape[0], shape[1], shape[2], inputs[KEY]->shape[2]));
  }
  return (Attention){.query = with_adjacent_features(inputs[QUERY]),
                     .key = with_adjacent_features(inputs[KEY]),
                     .value = with_adjacent_features(inputs[VALUE]),
                     .output = &output->array,
                     .mask = array_or_null(mask),
                     .dropout = dropout_of(args, output->device),
                     .statistics = &statistics->array,
                     .is_causal = args[IS_CAUSAL].integer,
                     .scale = args[SCALE].number};
}

static Tensor *attention_forward(Call *call) {
  Tensor *inputs[MASK + 1];
  for (int arg = QUERY; arg <= MASK; arg++) {
    inputs[arg] = call->args[arg].tensor;
  }
  Tensor *output = new_heads_like(inputs[QUERY], inputs[VALUE]->shape[3]);
  Tensor *statistics = tensor_empty(INTS(output->shape[0], output->shape[1], output->shape[2], 2),
                                    dtype_for_arithmetic(output->dtype), call->device);
  Attention attention = attention_of(inputs, call->args, output, statistics);
  backend_for(call->device)->attention->forward(&attention);
  save(call, SAVED_OUTPUT, output);
  save(call, SAVED_STATISTICS, statistics);
  return output;
}

// Inputs that were cut from one projection get gradients that lie together in the same way, so that joining those takes
// no copy. Returns false for any other inputs.
static bool new_packed_gradients(Tensor **grads, Tensor *const *inputs) {
  const Tensor *query = inputs[QUERY];
  int64_t gap = 0;
  for (int arg = KEY; arg <= VALUE; arg++) {
    const Tensor *input = inputs[arg];
    if (input->storage != query->storage || !ints_equal(shape_of(input), shape_of(query)) ||
        !ints_equal(strides_of(input), strides_of(query))) {
      return false;
    }
    int64_t offset = ((char *)input->data - (char *)query->data) / dtype_size(query->dtype);
    gap = arg == KEY ? offset : gap;
    if (gap <= 0 || offset != arg * gap) {
      return false;
    }
  }
  const int64_t *shape = query->shape, *stride = query->stride;
  Tensor *all = tensor_window(query, INTS(VALUE + 1, shape[0], shape[1], shape[2], shape[3]),
                              INTS(gap, stride[0], stride[1], stride[2], stride[3]), 0);
  if (!has_adjacent_features(query) || !tensor_is_dense(all)) {
    return false;
  }
  Tensor *packed = tensor_empty(INTS(all->numel), query->dtype, query->device);
  for (int arg = QUERY; arg <= VALUE; arg++) {
    grads[arg] = tensor_window(packed, shape_of(query), strides_of(query), arg * gap);
  }
  return true;
}

static void attention_backward(const Backward *back) {
  Tensor *inputs[MASK + 1], *grads[VALUE + 1];
  for (int arg = QUERY; arg <= MASK; arg++) {
    inputs[arg] = saved_arg(back, arg);
  }
  bool are_packed = new_packed_gradients(grads, inputs);
  for (int arg = QUERY; arg <= VALUE; arg++) {
    grads[arg] = are_packed ? grads[arg] : new_heads_like(inputs[arg], inputs[arg]->shape[3]);
    GIVE(back, arg, grads[arg]);
  }
  Attention attention = attention_of(inputs, back->args, saved(back, SAVED_OUTPUT), saved(back, SAVED_STATISTICS));
  AttentionGradients gradients = {with_adjacent_features(back->grad), &grads[QUERY]->array, &grads[KEY]->array,
                                  &grads[VALUE]->array};
  backend_for(back->grad->device)->attention->backward(&gradients, &attention);
}

OPERATOR(_attention, INTERNAL,
         "Tensor query, Tensor key, Tensor value, Tensor? mask, Number dropout_p, Bool is_causal, Number scale, "
         "Ints draw, Ints? head_numbers",
         "Attention over (batch, heads, length, features), with the key and number of a draw.",
         .composite = attention_reference, .forward = attention_forward, .backward = attention_backward,
         .is_fused = attention_is_fused);

// ---- What users call ----

static void check_inputs(const Value *args) {
  static const char *const names[] = {"query", "key", "value"};
  const Tensor *query = args[QUERY].tensor, *key = args[KEY].tensor, *value = args[VALUE].tensor;
  require_real(query, "query");
  for (int arg = QUERY; arg <= VALUE; arg++) {
    const Tensor *input = args[arg].tensor;
    REQUIRE(input->ndim >= 2, "%s must have shape (..., length, features), not %s", names[arg],
            ints_text(shape_of(input)));
    require_dtype(input, query->dtype, names[arg]);
    int64_t heads = size_from_end(input, 3), wanted = size_from_end(query, 3);
    REQUIRE(!args[ENABLE_GQA].integer || heads == wanted || (heads > 0 && wanted % heads == 0),
            "the %" PRId64 " heads of %s must divide the %" PRId64 " of query", heads, names[arg], wanted);
  }
  REQUIRE(size_from_end(query, 1) == size_from_end(key, 1), "query %s and key %s must have the same last size",
          ints_text(shape_of(query)), ints_text(shape_of(key)));
  REQUIRE(size_from_end(key, 2) == size_from_end(value, 2),
          "key %s and value %s must have the same length, which is the size before the last", ints_text(shape_of(key)),
          ints_text(shape_of(value)));
  REQUIRE(args[DROPOUT].number >= 0 && args[DROPOUT].number <= 1, "dropout_p must be between 0 and 1, not %g",
          args[DROPOUT].number);
}

// The shape of the weights: (..., heads, L, S), where all but L and S are broadcast.
static Ints weights_shape(const Value *args, int64_t *room) {
  int ndim = 0;
  for (int arg = QUERY; arg <= VALUE; arg++) {
    ndim = args[arg].tensor->ndim > ndim ? args[arg].tensor->ndim : ndim;
  }
  room[ndim - 1] = size_from_end(args[KEY].tensor, 2);
  room[ndim - 2] = size_from_end(args[QUERY].tensor, 2);
  for (int place = 3; place <= ndim; place++) {
    int64_t size = size_from_end(args[QUERY].tensor, place);
    for (int arg = KEY; arg <= VALUE && !(place == 3 && args[ENABLE_GQA].integer); arg++) {
      int64_t other = size_from_end(args[arg].tensor, place);
      REQUIRE(other == size || other == 1 || size == 1,
              "query %s, key %s and value %s must broadcast in all but their last two dimensions%s",
              ints_text(shape_of(args[QUERY].tensor)), ints_text(shape_of(args[KEY].tensor)),
              ints_text(shape_of(args[VALUE].tensor)),
              place == 3 ? "; for query heads that share keys, give enable_gqa = true" : "");
      size = size == 1 ? other : size;
    }
    room[ndim - place] = size;
  }
  return (Ints){room, ndim};
}

static void check_mask(const Value *args, Ints weights) {
  const Tensor *mask = args[MASK].tensor;
  DType dtype = args[QUERY].tensor->dtype;
  REQUIRE(!args[IS_CAUSAL].integer, "give attn_mask or is_causal, not both; tril makes a bool mask causal");
  REQUIRE(mask->dtype == DTYPE_BOOL || mask->dtype == DTYPE_FLOAT32 || mask->dtype == dtype,
          "attn_mask must be bool, float32 or of the query's dtype, not %s", tensor_text(mask));
  bool fits = mask->ndim <= weights.count;
  for (int place = 1; fits && place <= mask->ndim; place++) {
    fits = size_from_end(mask, place) == 1 || size_from_end(mask, place) == weights.at[weights.count - place];
  }
  REQUIRE(fits, "attn_mask %s must broadcast to the shape of the weights, %s", ints_text(shape_of(mask)),
          ints_text(weights));
}

// Broadcasts to the `batch` dimensions and to `heads`, and merges the former into one.
static Tensor *in_four_dims(Tensor *tensor, Ints batch, int64_t heads) {
  int64_t sizes[MAX_DIMS], rows = size_from_end(tensor, 2), columns = size_from_end(tensor, 1);
  for (int d = 0; d < batch.count; d++) {
    sizes[d] = batch.at[d];
  }
  sizes[batch.count] = heads;
  sizes[batch.count + 1] = rows;
  sizes[batch.count + 2] = columns;
  Ints full = {sizes, batch.count + 3};
  tensor = shape_numel(full) == tensor->numel && tensor->numel ? tensor : OP(expand, tensor, full);
  return with_shape(tensor, INTS(shape_numel(batch), heads, rows, columns));
}

// The number in the whole batch of each head of a share. Nil for the whole.
static Value head_numbers(Ints weights, Split split) {
  Ints heads = {weights.at, weights.count - 2};
  int64_t count = shape_numel(heads);
  if (!split.partition || count == 0) {
    return NIL;
  }
  int64_t inner = reduced_count(heads, ~0U << (split.dim + 1)), share = heads.at[split.dim];
  int64_t *numbers = pool_allocate((size_t)count, sizeof *numbers);
  for (int64_t head = 0; head < count; head++) {
    int64_t position = partition_position(split.partition, head / inner % share);
    numbers[head] = (head / inner / share * split.partition->size + position) * inner + head % inner;
  }
  return value_from_ints((Ints){numbers, (int)count});
}

static Tensor *attention_composite(Call *call) {
  const Value *args = call->args;
  check_inputs(args);
  int64_t room[MAX_DIMS];
  Ints weights = weights_shape(args, room), batch = {room, weights.count > 3 ? weights.count - 3 : 0};
  int64_t heads = weights.count > 2 ? room[batch.count] : 1;
  Tensor *mask = args[MASK].tensor;
  if (mask) {
    check_mask(args, weights);
    mask = batch.count > 1 && mask->ndim > 3 ? in_four_dims(mask, batch, size_from_end(mask, 3)) : mask;
  }
  Tensor *query = in_four_dims(args[QUERY].tensor, batch, heads);
  Tensor *key = in_four_dims(args[KEY].tensor, batch, size_from_end(args[KEY].tensor, 3));
  Tensor *value = in_four_dims(args[VALUE].tensor, batch, size_from_end(args[VALUE].tensor, 3));
  if (key->shape[1] != value->shape[1]) {
    key = with_repeated_heads(key, heads);
    value = with_repeated_heads(value, heads);
  }
  bool drops = args[DROPOUT].number > 0;
  RandomDraw draw = drops ? random_next_draw(call->split.partition) : (RandomDraw){0};
  double scale = is_given(args[SCALE]) ? args[SCALE].number : 1 / sqrt(fmax(1, (double)query->shape[3]));
  Tensor *output = OP(_attention, query, key, value, mask, args[DROPOUT], args[IS_CAUSAL], scale,
                      INTS((int64_t)draw.key, (int64_t)draw.number), drops ? head_numbers(weights, call->split) : NIL);
  output = drops ? marked_if_own(output, call->split) : output;
  int64_t sizes[MAX_DIMS];
  return with_shape(output, resized_shape(weights, weights.count - 1, value->shape[3], sizes));
}

// Batches and heads are independent, but for heads that share their keys.
static bool is_split_within_sample(const Call *call, int arg) {
  return is_split(ARG(arg)) && ARG(arg)->ndim - ARG(arg)->split.dim < (call->args[ENABLE_GQA].integer ? 4 : 3);
}

static bool split_attention(Call *call) {
  bool has_split_input = is_split(ARG(QUERY)) || is_split(ARG(KEY)) || is_split(ARG(VALUE));
  for (int arg = QUERY; arg <= (has_split_input ? VALUE : MASK); arg++) {
    if (is_split_within_sample(call, arg)) {
      return false;
    }
  }
  // A wrapped model splits a mask that happens to have as many rows as the batch.
  if (is_split_within_sample(call, MASK)) {
    align_argument(call, MASK, (Split){NULL, NO_DIM});
  }
  int from_end = is_split(ARG(MASK)) ? ARG(MASK)->ndim - ARG(MASK)->split.dim : 0;
  if (!has_split_input && size_from_end(ARG(QUERY), from_end) != ARG(MASK)->split.partition->size) {
    return false;
  }
  Split split = align_broadcast(call);
  if (!split.partition) {
    return false;
  }
  run_on_shares(call, split);
  return mark_results(call, split);
}

OPERATOR(scaled_dot_product_attention, DDP_AS_FUNCTIONAL,
         "Tensor query, Tensor key, Tensor value, Tensor? attn_mask, Number dropout_p = 0, Bool is_causal = false, "
         "Number? scale, Bool enable_gqa = false",
         "softmax(query * key' * scale + attn_mask) * value. In a bool mask, true lets a query see a key.",
         .flags = OP_AUTOCAST_BFLOAT16, .composite = attention_composite, .split = split_attention);
