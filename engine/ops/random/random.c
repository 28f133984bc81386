// Operators that draw from the random streams (core/random.h), or from a generator.
#include "ops/random/random.h"

#include <inttypes.h>
#include <math.h>

#include "comm/job.h"
#include "core/random.h"
#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "dispatch/view_tracking.h"
#include "ops/shape/creation.h"

#define DRAW_OPTIONS CREATION_OPTIONS ", " GENERATOR_OPTION

Tensor *marked_if_own(Tensor *result, Split split) {
  if (!split.partition && random_draws_own(false) && job_world()->size > 1) {
    result->sources |= FROM_OWN_ROWS;
  }
  return result;
}

Tensor *marked_as_drawn(const Call *call, Tensor *result, Split split) {
  return is_given(generator_of(call)) ? result : marked_if_own(result, split);
}

static RandomDraw next_draw(const Call *call, bool for_split, bool is_shared) {
  Tensor *generator = generator_of(call).tensor;
  if (!generator) {
    return random_next_draw(for_split || is_shared);
  }
  REQUIRE(generator->dtype == DTYPE_INT64 && generator->device == DEVICE_CPU && generator->numel == 3 &&
              tensor_is_contiguous(generator) && !generator->sparse,
          "the generator's state was replaced; use set_state");
  tensor_begin_change(generator);
  GeneratorState *state = generator->data;
  REQUIRE(!for_split || !state->solo_draws,
          "the generator has drawn inside dist.solo, so the ranks no longer share its state; seed it again, or give "
          "solo work a generator of its own");
  return random_generator_draw(state, job_is_solo() && job_launched_size() > 1);
}

// Values go by row-major position in the whole tensor, whatever the layout or the split, so that they are the same on
// every device and any number of ranks.
static void fill_with_draw(const Call *call, Tensor *tensor, Split split, bool is_shared, Distribution distribution,
                           double a, double b) {
  const Partition *partition = split.partition;
  const PartitionRun *run = partition ? partition_only_run(partition) : NULL;
  bool draws_whole = partition && !run && tensor->numel;
  int64_t sizes[MAX_DIMS];
  Ints shape = draws_whole ? resized_shape(shape_of(tensor), split.dim, partition->size, sizes) : shape_of(tensor);
  Tensor *values =
      tensor_is_contiguous(tensor) && !draws_whole ? tensor : tensor_empty(shape, tensor->dtype, tensor->device);
  RandomDraw draw = next_draw(call, partition, is_shared);
  if (run) {
    int64_t inner = reduced_count(shape, ~0U << (split.dim + 1));
    draw.part = (DrawPart){run->start * inner, run->length * inner, partition->period * inner};
  }
  if (values->numel) {
    backend_for(values->device)->random(&values->array, distribution, a, b, draw);
  }
  if (values != tensor) {
    run_copy(tensor, draws_whole ? cut_share(values, split) : values);
  }
}

Tensor *fill_drawn(const Call *call, Tensor *tensor, Split split, Distribution distribution, double a, double b) {
  fill_with_draw(call, tensor, split, false, distribution, a, b);
  return marked_as_drawn(call, tensor, split);
}

static Tensor *drawn_real(const Call *call, Tensor *tensor, Split split, Distribution distribution) {
  REQUIRE(dtype_is_real(tensor->dtype), "the dtype must be floating-point, not %s", dtype_name(tensor->dtype));
  return fill_drawn(call, tensor, split, distribution, 0, 1);
}

static Tensor *sized(const Call *call) { return creation_empty(call, ints_of(call->args[0]), DTYPE_FLOAT32); }
static Tensor *rand_forward(Call *call) { return drawn_real(call, sized(call), (Split){0}, RANDOM_UNIFORM); }
static Tensor *randn_forward(Call *call) { return drawn_real(call, sized(call), (Split){0}, RANDOM_NORMAL); }
static Tensor *rand_like_forward(Call *call) {
  return drawn_real(call, creation_empty_like(call), ARG(0)->split, RANDOM_UNIFORM);
}
static Tensor *randn_like_forward(Call *call) {
  return drawn_real(call, creation_empty_like(call), ARG(0)->split, RANDOM_NORMAL);
}

OPERATOR(rand, DDP_AS_FUNCTION, "Shape... size, " DRAW_OPTIONS, "Uniform values in [0, 1).", .forward = rand_forward);
OPERATOR(randn, DDP_AS_FUNCTION, "Shape... size, " DRAW_OPTIONS, "Standard normal values.", .forward = randn_forward);
OPERATOR(rand_like, DDP_AS_FUNCTION, "Tensor input, " DRAW_OPTIONS, "Uniform values in [0, 1), like input.",
         .forward = rand_like_forward, .split = split_like_input);
OPERATOR(randn_like, DDP_AS_FUNCTION, "Tensor input, " DRAW_OPTIONS, "Standard normal values, like input.",
         .forward = randn_like_forward, .split = split_like_input);

static Tensor *drawn_integers(const Call *call, Tensor *result, Split split, int64_t low, int64_t high) {
  const int64_t exact = (int64_t)1 << 53;
  REQUIRE(low <= high, "low is %" PRId64 ", which is more than high, %" PRId64, low, high);
  REQUIRE(low >= -exact && high <= exact, "low and high must lie within 2^53 of zero");
  int64_t most = result->dtype == DTYPE_BOOL ? 1 : result->dtype == DTYPE_UINT8 ? UINT8_MAX : INT32_MAX;
  int64_t least = result->dtype == DTYPE_INT32 ? INT32_MIN : 0;
  REQUIRE(result->dtype >= DTYPE_INT64 || (low >= least && high <= most), "%s cannot hold %" PRId64 " to %" PRId64,
          dtype_name(result->dtype), low, high);
  return fill_drawn(call, result, split, RANDOM_INTEGER, (double)low, (double)high);
}

static Tensor *randint_forward(Call *call) {
  Tensor *result = creation_empty(call, ints_of(call->args[2]), DTYPE_INT64);
  return drawn_integers(call, result, (Split){0}, call->args[0].integer, call->args[1].integer);
}

static Tensor *randint_like_forward(Call *call) {
  return drawn_integers(call, creation_empty_like(call), ARG(0)->split, call->args[1].integer, call->args[2].integer);
}

OPERATOR(randint, DDP_AS_FUNCTION, "Int low, Int high, Shape size, " DRAW_OPTIONS,
         "Whole numbers from low to high, both included.", .forward = randint_forward);
OPERATOR(randint_like, DDP_AS_FUNCTION, "Tensor input, Int low, Int high, " DRAW_OPTIONS,
         "Whole numbers from low to high, both included, like input.", .forward = randint_like_forward,
         .split = split_like_input);

// The order that sorts random keys is a uniform permutation.
static Tensor *permutation(const Call *call, Tensor *result, const RandomDraw *fixed) {
  Tensor *keys = tensor_empty(shape_of(result), DTYPE_FLOAT64, result->device);
  Tensor *order = result->dtype == DTYPE_INT64 ? result : tensor_empty_like(keys, DTYPE_INT64);
  RandomDraw draw = fixed ? *fixed : next_draw(call, false, false);
  if (result->numel) {
    const Backend *backend = backend_for(result->device);
    backend->random(&keys->array, RANDOM_UNIFORM, 0, 1, draw);
    backend->sort(&(Sort){.positions = &order->array, .input = &keys->array});
    run_copy(result, order);
  }
  return result;
}

static Tensor *randperm_forward(Call *call) {
  return marked_as_drawn(call, permutation(call, creation_empty(call, INTS(call->args[0].integer), DTYPE_INT64), NULL),
                         (Split){0});
}

OPERATOR(randperm, DDP_AS_FUNCTION, "Int n, " DRAW_OPTIONS, "1..n in a random order.", .forward = randperm_forward);

static Tensor *seeded_permutation_forward(Call *call) {
  RandomDraw draw = random_fixed_draw((uint64_t)call->args[1].integer, (uint64_t)call->args[2].integer);
  return permutation(call, tensor_empty(INTS(call->args[0].integer), DTYPE_INT64, DEVICE_CPU), &draw);
}

OPERATOR(_seeded_permutation, INTERNAL, "Int n, Int seed, Int epoch",
         "1..n in an order that is the same on every rank.", .forward = seeded_permutation_forward);

Tensor *draw_for_input(const Call *call, DType dtype, Distribution distribution, double a, double b) {
  Tensor *input = ARG(0);
  view_check_change(input);
  Tensor *values = tensor_empty(shape_of(input), dtype, input->device);
  // A parameter is the same on all ranks, so a model made after a batch of the rank's own is still one process's.
  fill_with_draw(call, values, input->split, input->is_parameter, distribution, a, b);
  return values;
}

Tensor *replace_input(const Call *call, Tensor *values) {
  Tensor *input = ARG(0), *result = OP(copy_, input, values);
  return input->is_parameter ? result : marked_as_drawn(call, result, input->split);
}

static Tensor *redraw(Call *call, Distribution distribution) {
  require_real(ARG(0), "input");
  return replace_input(call,
                       draw_for_input(call, ARG(0)->dtype, distribution, call->args[1].number, call->args[2].number));
}

static Tensor *uniform_composite(Call *call) {
  double from = call->args[1].number, to = call->args[2].number;
  REQUIRE(from <= to && isfinite(to - from), "cannot draw from the range %g to %g", from, to);
  return redraw(call, RANDOM_UNIFORM);
}

static Tensor *normal_composite(Call *call) {
  REQUIRE(call->args[2].number >= 0, "std must be at least 0, not %g", call->args[2].number);
  return redraw(call, RANDOM_NORMAL);
}

OPERATOR(uniform_, DDP_AS_METHOD, "Tensor input, Number from = 0, Number to = 1, " GENERATOR_OPTION,
         "Fills with uniform values.", .flags = OP_IN_PLACE, .composite = uniform_composite, .split = split_like_input);
OPERATOR(normal_, DDP_AS_METHOD, "Tensor input, Number mean = 0, Number std = 1, " GENERATOR_OPTION,
         "Fills with normal values.", .flags = OP_IN_PLACE, .composite = normal_composite, .split = split_like_input);

static Tensor *dropout_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  double p = call->args[1].number;
  REQUIRE(p >= 0 && p <= 1, "p must be between 0 and 1, not %g", p);
  if (!call->args[2].integer || p == 0) {
    return input;
  }
  require_real(input, "input");
  Tensor *mask = tensor_empty(shape_of(input), input->dtype, input->device);
  fill_drawn(call, mask, input->split, RANDOM_BERNOULLI, 1 - p, p < 1 ? 1 / (1 - p) : 0);
  return marked_if_own(call->args[3].integer ? OP(mul_, input, mask) : OP(mul, input, mask), input->split);
}

OPERATOR(dropout, DDP_AS_FUNCTIONAL, "Tensor input, Number p = 0.5, Bool training = true, Bool inplace = false",
         "Zeroes each element with probability p, and scales the rest by 1 / (1 - p).", .composite = dropout_composite,
         .split = split_like_input);

static Tensor *manual_seed_forward(Call *call) {
  Value shared = call->args[1];
  random_seed((uint64_t)call->args[0].integer,
              is_given(shared) ? (shared.integer ? DDP_RANDOM_SHARED : DDP_RANDOM_OWN) : DDP_RANDOM_BY_BATCH);
  return NULL;
}

OPERATOR(manual_seed, INTERNAL, "Int seed, Bool? shared", "Seeds the streams of tensors.",
         .forward = manual_seed_forward);

static Tensor *kept_draws_command(Call *call) {
  add_result(call, value_from_integer((int64_t)random_kept_generator_draws()));
  return NULL;
}

COMMAND(kept_generator_draws, "", "A count that grows when a sample goes on with a generator from an earlier one.",
        kept_draws_command);
