// The sparse forms of ordinary operators: what it takes to copy, scale, sum and clear gradients.
#include "dispatch/checks.h"
#include "dispatch/execute.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/signature.h"
#include "dispatch/view_tracking.h"
#include "ops/sparse/sparse.h"

static Tensor *copy_of(const Tensor *sparse) { return sparse_converted(sparse, sparse->dtype, sparse->device); }

static Tensor *ordinary_form(Call *call) { return call->op->composite(call); }
static Tensor *detach_form(Call *call) { return tensor_alias(ARG(0)); }

static Tensor *convert_form(Call *call) {
  DType dtype = (DType)call->args[1].integer;
  REQUIRE(dtype_is_real(dtype), "a sparse tensor cannot become %s; call :to_dense() first", dtype_name(dtype));
  return sparse_converted(ARG(0), dtype, is_given(call->args[2]) ? (Device)call->args[2].integer : ARG(0)->device);
}

static Tensor *zero_form(Call *call) {
  Tensor *input = ARG(0);
  Tensor *rows = OP(clone, OP(narrow, input->sparse->rows, 0, 0, 0));
  Tensor *values = OP(clone, OP(narrow, input->sparse->values, 0, 0, 0));
  tensor_begin_change(input);
  tensor_set_entries(input, rows, values);
  return input;
}

static Tensor *scale(Tensor *sparse, const Operator *in_place, Tensor *factor) {
  REQUIRE(sparse->sparse && !factor->sparse && factor->numel == 1 && factor->ndim <= sparse->ndim,
          "a sparse tensor can only be scaled by a single number, but got %s and %s; call :to_dense() first",
          tensor_text(sparse), tensor_text(factor));
  tensor_begin_change(sparse);
  operator_call(in_place, VALUES(sparse->sparse->values, factor), NULL);
  return sparse;
}

static Tensor *scaled(Tensor *sparse, const Operator *in_place, Tensor *factor) {
  return scale(sparse->sparse ? copy_of(sparse) : sparse, in_place, factor);
}

static Tensor *factor_of(const Call *call) {
  REQUIRE(call->arg_count < 3 || !is_given(call->args[2]),
          "a sparse tensor takes no rounding_mode; call :to_dense() first");
  return ARG(1);
}

static Tensor *scale_form(Call *call) { return scale(ARG(0), call->op, factor_of(call)); }
static Tensor *div_form(Call *call) { return scaled(ARG(0), OP_NAMED(div_), factor_of(call)); }
static Tensor *neg_form(Call *call) { return scaled(ARG(0), OP_NAMED(mul_), tensor_integer(-1)); }

static Tensor *mul_form(Call *call) {
  return ARG(0)->sparse ? scaled(ARG(0), OP_NAMED(mul_), ARG(1)) : scaled(ARG(1), OP_NAMED(mul_), ARG(0));
}

// `other` as add and sub add it to `input`.
static Tensor *addend(const Call *call) {
  Tensor *other = ARG(1);
  REQUIRE(ints_equal(shape_of(ARG(0)), shape_of(other)),
          "sparse tensors are not broadcast, but the shapes are %s and %s; call :to_dense() first",
          ints_text(shape_of(ARG(0))), ints_text(shape_of(other)));
  other = ARG(2) ? OP(mul, other, ARG(2)) : other;
  return call->op == OP_NAMED(sub) || call->op == OP_NAMED(sub_) ? OP(neg, other) : other;
}

static Tensor *add_form(Call *call) {
  Tensor *input = ARG(0), *other = addend(call);
  if (input->sparse && other->sparse) {
    return sparse_sum(TENSORS(input, other));
  }
  Tensor *sum = OP(_convert, input->sparse ? other : input, dtype_promote(input->dtype, other->dtype));
  sparse_add_to(sum, input->sparse ? input : other);
  return sum;
}

static Tensor *add_in_place_form(Call *call) {
  Tensor *input = ARG(0), *other = addend(call);
  require_real(input, "input");
  REQUIRE(other->sparse, "the result is dense, and cannot be stored in a sparse tensor; use add instead");
  view_check_change(input);
  if (input->sparse) {
    const SparseRows *sum = sparse_sum(TENSORS(input, other))->sparse;
    Tensor *values = as_dtype(sum->values, input->dtype);
    tensor_begin_change(input);
    tensor_set_entries(input, sum->rows, values);
  } else {
    tensor_begin_change(input);
    sparse_add_to(input, other);
  }
  return input;
}

static Tensor *norm_form(Call *call) {
  REQUIRE(!is_given(call->args[2]) && !call->args[3].integer && call->args[1].number >= 0,
          "a sparse tensor has only norms of all its elements, with p of at least 0; call :to_dense() first");
  Tensor *values = stored_values(ARG(0));
  return values->numel ? OP(norm, values, call->args[1]) : new_zeros(NO_INTS, values->dtype, values->device);
}

// Only dense tensors take part in the graph.
static Tensor *recorded_densely(const Call *call) {
  REQUIRE(!(call->op->flags & OP_IN_PLACE) || !ARG(0)->sparse,
          "a change to a sparse tensor cannot be recorded for backward; use ddp.no_grad, or :to_dense()");
  Value args[DDP_MAX_ARGUMENTS];
  for (int i = 0; i < call->arg_count; i++) {
    args[i] = call->args[i].kind == DDP_TENSOR ? value_from_tensor(OP(to_dense, ARG(i))) : call->args[i];
  }
  return operator_call(call->op, args, call->arg_count, NULL);
}

static Tensor *run_sparse_form(Call *call, int arg) {
  const struct {
    const Operator *op;
    Tensor *(*run)(Call *call);
  } forms[] = {
      {OP_NAMED(detach), detach_form},  {OP_NAMED(_convert), convert_form},  {OP_NAMED(to), ordinary_form},
      {OP_NAMED(clone), ordinary_form}, {OP_NAMED(float), ordinary_form},    {OP_NAMED(double), ordinary_form},
      {OP_NAMED(half), ordinary_form},  {OP_NAMED(bfloat16), ordinary_form}, {OP_NAMED(cpu), ordinary_form},
      {OP_NAMED(cuda), ordinary_form},  {OP_NAMED(zero_), zero_form},        {OP_NAMED(mul_), scale_form},
      {OP_NAMED(div_), scale_form},     {OP_NAMED(mul), mul_form},           {OP_NAMED(div), div_form},
      {OP_NAMED(neg), neg_form},        {OP_NAMED(add), add_form},           {OP_NAMED(sub), add_form},
      {OP_NAMED(norm), norm_form},      {OP_NAMED(add_), add_in_place_form}, {OP_NAMED(sub_), add_in_place_form},
  };
  for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
    if (forms[i].op == call->op) {
      return call->recording && call->op != OP_NAMED(detach) ? recorded_densely(call) : forms[i].run(call);
    }
  }
  fail("%s is a sparse tensor, which this operator does not take; call :to_dense() on it first, or use its "
       ":indices() and :values()",
       signature_parameter_name(call->op, arg));
}

__attribute__((constructor)) static void install(void) { execute_sparse = run_sparse_form; }
