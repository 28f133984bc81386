// How an operator is declared, and called from C.
//
// An operator is declared once, at the start of a line in any file of the engine:
//
//   OPERATOR(cumsum, DDP_AS_METHOD, "Tensor input, Dim dim", "Running sums along a dimension.",
//            .forward = cumsum_forward, .backward = cumsum_backward);
//
// The build collects these into the table from which Lua makes its functions. The dispatcher checks arguments
// against the signature, fills in defaults, checks devices and records the graph. An operator has one of three forms:
//
//   composite  .composite calls other operators, and gets its gradient from them.
//   primitive  .forward runs a kernel, unrecorded. .backward, if there is a gradient, is written with operators, and
//              so can be differentiated again.
//   fused      .forward and .backward both run kernels, and .composite is their reference form. It runs instead
//              where .is_fused says no, and is differentiated instead of .backward under create_graph.
//
// `.split` names its rule for split tensors (dispatch/placement/rules.h).
//
// One that scripts do not see is INTERNAL, and its name starts with an underscore.
//
// A signature lists `Type name`, `Type? name` (may be nil) or `Type name = default`. What the operator then sees:
//
//   Tensor    .tensor              Int     .integer            Ints    ints_of(), from a list or one integer
//   Operand   .tensor, also made   Number  .number             Dims    the same, each as Dim
//             from a number        Bool    .integer            Shape   the same; see below
//   Tensors   tensors_of()         Text    .text               DType   .integer
//   {a|b|c}   .integer: 0, 1, 2    Any     as it was given     Device  .integer
//   Dim       .integer: from 0, or negative from the end. Lua gives it from 1. Also for positions.
//   Generator .tensor, its state, which is no tensor argument: see ops/random/random.h
//
// A nil argument has kind DDP_NIL and is otherwise zero. Lua may spell out a list that is marked `Shape...`,
// `Dims...` or `Tensors...`; arguments after it are given by keyword.
#ifndef DDP_DISPATCH_OPERATOR_H
#define DDP_DISPATCH_OPERATOR_H

#include "autograd/graph.h"
#include "backend/devices.h"
#include "dispatch/value.h"

enum { MAX_SAVED = 12 };

typedef struct Operator Operator;

// One call of an operator.
typedef struct Call {
  const Operator *op;
  Value args[DDP_MAX_ARGUMENTS];
  int arg_count;
  Device device; // Of the tensor arguments, or else of the Device argument.
  bool recording;
  int sparse_arg; // The first argument that is sparse, or -1.
  Split split;    // While it runs on shares: how its leading argument is split. Otherwise without a partition.
  int result_count;
  Value results[DDP_MAX_RESULTS];
  int saved_count;
  Tensor *saved[MAX_SAVED];
} Call;

// The same call, in backward. Tensor arguments keep only their kind and count: see saved() and input_shape().
typedef struct Backward {
  const Value *args;
  Tensor *grad;         // Of the first result.
  Tensor *const *grads; // Of each tensor result. With several results, any may be NULL.
  const Step *step;
  const int *first_edge;
} Backward;

enum {
  OP_VIEW = 1,         // The result is a window on the first argument.
  OP_IN_PLACE = 2,     // It changes its first argument and returns it.
  OP_HOST_SCALARS = 4, // A scalar on the CPU may be mixed with tensors of another device.
  OP_ANY_DEVICES = 8,  // Its tensors may be on different devices.
  OP_COLLECTIVE = 16,  // See Node.is_collective.
  OP_SPARSE = 32,      // It looks after sparse arguments itself. For other operators, see ops/sparse/sparse_forms.c.
  OP_COMMAND = 64,
  OP_RESHAPES = 128, // It copies its first argument only if the strides allow no view (dispatch/linked_copies.h).

  // Its functions never touch a tensor's memory but through operators, run_map and run_copy. So its arguments, its
  // gradients and the results of the operators that it calls may be deferred (dispatch/fusion.h).
  OP_TAKES_DEFERRED = 1 << 8,
  OP_TAKES_DEFERRED_GRAD = 1 << 9, // Only the gradient that its backward is given may be.

  // Scripts also get the method NAME_, which stores the result in the first argument (ops/pointwise/in_place.h).
  OP_HAS_IN_PLACE_FORM = 1 << 10,

  // What its real arguments become when a script calls it under autocast (dispatch/autocast.h).
  OP_AUTOCAST_BFLOAT16 = 1 << 16,
  OP_AUTOCAST_FLOAT32 = 1 << 17,
  OP_AUTOCAST_WIDEST = 1 << 18,  // The widest of their dtypes.
  OP_AUTOCAST_FILTERS = 1 << 19, // With the first: a float32 second argument stays so where the kernels round it.
};

struct Operator {
  const char *name;
  int exposure; // DDP_AS_METHOD and so on, or INTERNAL.
  const char *signature;
  const char *help;
  int flags;
  // Both return the first result, or NULL if they gave all their results to add_result.
  Tensor *(*composite)(Call *call);
  Tensor *(*forward)(Call *call);
  void (*backward)(const Backward *back);
  bool (*is_fused)(const Call *call);
  bool (*split)(Call *call); // How split tensors pass through it; without a rule, it gathers them.
  const void *data;          // For functions that serve several operators.
  struct Schema **schema;    // The signature, parsed on first use.
};

enum { INTERNAL = 0 };

#define OPERATOR(id, exposed, parameters, help_line, ...) \
  const Operator op_##id = {.name = #id, \
                            .exposure = (exposed), \
                            .signature = (parameters), \
                            .help = (help_line), \
                            .schema = &(struct Schema *){NULL}, \
                            __VA_ARGS__}

// A method that is one expression of `call` and of its tensor arguments ARG(0), ARG(1) and so on.
#define SHORTHAND_OPERATOR(id, parameters, help_line, expression, ...) \
  static Tensor *id##_shorthand(Call *call) { return expression; } \
  OPERATOR(id, DDP_AS_METHOD, parameters, help_line, .composite = id##_shorthand, __VA_ARGS__)
#define ARG(position) (call->args[position].tensor)

// An engine command, such as switching autocast on. Lua calls it as it does an operator, but it is handed its
// arguments as they are: none is converted, moved or recorded.
#define COMMAND(id, parameters, help_line, function) \
  OPERATOR(id, INTERNAL, parameters, help_line, .flags = OP_COMMAND | OP_ANY_DEVICES | OP_SPARSE, \
           .composite = (function))

// The address of an operator. It is declared where it is used, so a new one recompiles only its file and the table.
#define OP_NAMED(id) \
  __extension__({ \
    extern const Operator op_##id; /* NOLINT(readability-redundant-declaration) */ \
    &op_##id; \
  })

// Calls an operator and returns its first result: OP(mul, grad, OP(cos, x)), OP(sum, x, INTS(0, 2), YES).
// Arguments are tensors (NULL is nil), numbers, texts, Ints, Tensors or Values. Trailing ones may be left out.
#define OP(id, ...) (operator_call(OP_NAMED(id), VALUES(__VA_ARGS__), NULL))

// The same, and writes all results into an array of DDP_MAX_RESULTS Values.
#define OP_RESULTS(results, id, ...) (operator_call(OP_NAMED(id), VALUES(__VA_ARGS__), results))

Tensor *operator_call(const Operator *op, const Value *args, int count, Value *results);

// As OP, but the result may be deferred even without OP_TAKES_DEFERRED: the caller only hands it on.
#define OP_DEFERRING(id, ...) (operator_call_deferring(OP_NAMED(id), VALUES(__VA_ARGS__)))

Tensor *operator_call_deferring(const Operator *op, const Value *args, int count);

// Runs the composite or forward function of a call whose arguments are fitted, and lists its results.
void call_run(Call *call, Tensor *(*function)(Call *call));

// ---- In forward ----

// Adds a result after the returned one. Only real tensors carry gradients.
void add_result(Call *call, Value value);

// Keeps an argument, a result or any other tensor (or NULL) for backward. A fused operator's tensor arguments are
// kept already: see saved_arg.
void save(Call *call, int slot, Tensor *tensor);

// Whether backward may be asked for this argument's gradient.
bool wants_grad(const Call *call, int arg);

// ---- In backward ----

Tensor *saved(const Backward *back, int slot);
Tensor *saved_arg(const Backward *back, int arg);
Tensor *saved_item(const Backward *back, int arg, int item);

bool needs_item(const Backward *back, int arg, int item);
const Form *item_form(const Backward *back, int arg, int item);

// The gradient may be NULL for zero, have a shape that the argument was broadcast to, and have another dtype.
void give_item(const Backward *back, int arg, int item, Tensor *grad);

static inline bool needs(const Backward *back, int arg) { return needs_item(back, arg, 0); }
static inline Ints input_shape(const Backward *back, int arg) { return form_shape(item_form(back, arg, 0)); }

// Computes the gradient only if it is needed.
#define GIVE(back, arg, grad) (needs(back, arg) ? give_item(back, arg, 0, grad) : (void)0)

#endif
