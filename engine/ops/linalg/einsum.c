// einsum, as a series of batched matrix products. It contracts two operands at a time, the cheapest pair first.
#include <inttypes.h>
#include <math.h>

#include "dispatch/execute.h"
#include "dispatch/placement/rules.h"
#include "ops/linalg/einsum_equation.h"

enum { EQUATION, OPERANDS };
enum { MOST_OPERANDS = 64 };

// A tensor with a label for each dimension, and none twice.
typedef struct Term {
  Tensor *tensor;
  Subscripts subscripts;
} Term;

static int dim_of(const Subscripts *subscripts, int label) {
  for (int d = 0; d < subscripts->count; d++) {
    if (subscripts->labels[d] == label) {
      return d;
    }
  }
  return NO_DIM;
}

// Appends the labels of `source` that are in `wanted`, in their order.
static void append_labels(Subscripts *list, const Subscripts *source, LabelSet wanted) {
  for (int d = 0; d < source->count; d++) {
    if (wanted & label_bit(source->labels[d])) {
      REQUIRE(list->count < MAX_DIMS, "a product of two operands would have more than %d dimensions", MAX_DIMS);
      list->labels[list->count++] = source->labels[d];
    }
  }
}

static Equation equation_of(const Call *call) {
  Tensors operands = tensors_of(call->args[OPERANDS]);
  REQUIRE(operands.count <= MOST_OPERANDS, "it takes at most %d tensors, not %d", MOST_OPERANDS, operands.count);
  int ndims[MOST_OPERANDS] = {0};
  for (int i = 0; i < operands.count; i++) {
    ndims[i] = operands.at[i]->ndim;
  }
  return equation_parse(call->args[EQUATION].text, ndims, operands.count);
}

// Operands broadcast against each other, but a label that one of them repeats takes a diagonal.
static void find_sizes(const Equation *equation, Tensors operands, int64_t *sizes) {
  for (int label = 0; label < LABEL_COUNT; label++) {
    sizes[label] = 1;
  }
  for (int i = 0; i < operands.count; i++) {
    Ints shape = seen_shape(operands.at[i]);
    for (int d = 0; d < shape.count; d++) {
      int label = equation->operands[i].labels[d];
      REQUIRE(shape.at[d] == shape.at[dim_of(&equation->operands[i], label)],
              "operand %d repeats %s for dimensions of different sizes: its shape is %s", i + 1, label_text(label),
              ints_text(shape));
      REQUIRE(shape.at[d] == sizes[label] || shape.at[d] == 1 || sizes[label] == 1,
              "%s has size %" PRId64 " in operand %d, of shape %s, but size %" PRId64 " in an earlier one",
              label_text(label), shape.at[d], i + 1, ints_text(shape), sizes[label]);
      sizes[label] = shape.at[d] == 1 ? sizes[label] : shape.at[d];
    }
  }
}

static void remove_dim(Subscripts *subscripts, int dim) {
  subscripts->count--;
  for (int d = dim; d < subscripts->count; d++) {
    subscripts->labels[d] = subscripts->labels[d + 1];
  }
}

// Takes the diagonals of repeated labels, and drops the dimensions that are only broadcast.
static Term term_of(Tensor *tensor, Subscripts subscripts, const int64_t *sizes) {
  for (int d = subscripts.count - 1; d >= 0; d--) {
    int label = subscripts.labels[d], first = dim_of(&subscripts, label);
    if (seen_shape(tensor).at[d] != sizes[label]) {
      tensor = OP(squeeze, tensor, d);
      remove_dim(&subscripts, d);
    } else if (first < d) {
      tensor = OP(movedim, OP(diagonal, tensor, 0, first, d), -1, first);
      remove_dim(&subscripts, d);
    }
  }
  return (Term){tensor, subscripts};
}

static Term summed_to(Term term, LabelSet kept) {
  int64_t dims[MAX_DIMS];
  Ints summed = {dims, 0};
  for (int d = term.subscripts.count - 1; d >= 0; d--) {
    if (!(kept & label_bit(term.subscripts.labels[d]))) {
      dims[summed.count++] = d;
      remove_dim(&term.subscripts, d);
    }
  }
  term.tensor = summed.count ? OP(sum, term.tensor, summed) : term.tensor;
  return term;
}

// A view whose dimensions have these labels, with size 1 for those that the term lacks.
static Tensor *arranged(Term term, const Subscripts *wanted) {
  int64_t dims[MAX_DIMS];
  Ints order = {dims, 0};
  bool is_in_order = true;
  for (int d = 0; d < wanted->count; d++) {
    int source = dim_of(&term.subscripts, wanted->labels[d]);
    if (source != NO_DIM) {
      is_in_order &= source == order.count;
      dims[order.count++] = source;
    }
  }
  Tensor *tensor = is_in_order ? term.tensor : OP(permute, term.tensor, order);
  for (int d = 0; d < wanted->count; d++) {
    tensor = dim_of(&term.subscripts, wanted->labels[d]) == NO_DIM ? OP(unsqueeze, tensor, d) : tensor;
  }
  return tensor;
}

static Ints shape_for(const Subscripts *subscripts, const int64_t *sizes, int64_t *room) {
  for (int d = 0; d < subscripts->count; d++) {
    room[d] = sizes[subscripts->labels[d]];
  }
  return (Ints){room, subscripts->count};
}

// Joins the dimensions of a term into three: the batch, the rows and the columns.
static Tensor *as_matrices(Term term, const Subscripts *const groups[3], const int64_t *sizes) {
  Subscripts order = {0};
  int64_t joined[3], room[MAX_DIMS];
  for (int g = 0; g < 3; g++) {
    append_labels(&order, groups[g], ~(LabelSet)0);
    joined[g] = shape_numel(shape_for(groups[g], sizes, room));
  }
  bool has_batch = groups[0]->count > 0;
  return OP(reshape, arranged(term, &order), ((Ints){joined + !has_batch, 2 + has_batch}));
}

static Term summed_in_dtype(Term term, LabelSet kept) {
  DType dtype = term.tensor->dtype;
  term = summed_to(term, kept);
  term.tensor = term.tensor->dtype == dtype ? term.tensor : OP(to, term.tensor, dtype);
  return term;
}

// The product of two terms, summed over all labels but the `needed` ones.
static Term contract(Term left, Term right, LabelSet needed, const int64_t *sizes) {
  LabelSet shared = labels_in(&left.subscripts) & labels_in(&right.subscripts);
  left = summed_in_dtype(left, needed | shared);
  right = summed_in_dtype(right, needed | shared);
  Subscripts batch = {0}, rows = {0}, inner = {0}, columns = {0};
  append_labels(&batch, &left.subscripts, shared & needed);
  append_labels(&rows, &left.subscripts, ~shared);
  append_labels(&inner, &left.subscripts, shared & ~needed);
  append_labels(&columns, &right.subscripts, ~shared);
  DType dtype = left.tensor->dtype;
  REQUIRE(!inner.count || dtype == right.tensor->dtype, "cannot contract %s with %s; convert them to one dtype with to",
          dtype_name(dtype), dtype_name(right.tensor->dtype));
  // A batch of inner products gives a matrix product nothing to reuse. 16-bit products would be rounded, though.
  bool is_pointwise = !inner.count || (batch.count && !rows.count && !columns.count && dtype_is_real(dtype) &&
                                       dtype == dtype_for_arithmetic(dtype));
  Term result = {.subscripts = is_pointwise ? left.subscripts : batch};
  append_labels(&result.subscripts, &rows, is_pointwise ? 0 : ~shared);
  append_labels(&result.subscripts, &columns, ~shared);
  if (is_pointwise) {
    result.tensor = OP(mul, arranged(left, &result.subscripts), arranged(right, &result.subscripts));
    return summed_to(result, needed);
  }
  Tensor *first = as_matrices(left, (const Subscripts *[]){&batch, &rows, &inner}, sizes);
  Tensor *second = as_matrices(right, (const Subscripts *[]){&batch, &inner, &columns}, sizes);
  int64_t room[MAX_DIMS];
  result.tensor = OP(reshape, OP(matmul, first, second), shape_for(&result.subscripts, sizes, room));
  return result;
}

static double element_count(LabelSet set, const int64_t *sizes) {
  double count = 1;
  for (; set; set &= set - 1) {
    count *= (double)sizes[__builtin_ctzll(set)];
  }
  return count;
}

typedef struct Pair {
  int left, right;
  LabelSet needed; // By the output, or by the other terms.
} Pair;

// The cost of a pair is its multiplications plus the size of its result.
static Pair cheapest_pair(const Term *terms, int count, LabelSet output, const int64_t *sizes) {
  LabelSet sets[MOST_OPERANDS];
  for (int i = 0; i < count; i++) {
    sets[i] = labels_in(&terms[i].subscripts);
  }
  Pair best = {0};
  double least = INFINITY;
  for (int left = 0; left < count; left++) {
    for (int right = left + 1; right < count; right++) {
      LabelSet needed = output, both = sets[left] | sets[right];
      for (int other = 0; other < count; other++) {
        needed |= other == left || other == right ? 0 : sets[other];
      }
      bool fits = __builtin_popcountll(both & needed) <= MAX_DIMS;
      double cost = fits ? element_count(both, sizes) + element_count(both & needed, sizes) : INFINITY;
      if (cost < least || right == 1) {
        least = cost;
        best = (Pair){left, right, needed};
      }
    }
  }
  return best;
}

static Tensor *einsum_composite(Call *call) {
  Tensors operands = tensors_of(call->args[OPERANDS]);
  Tensor *result = operands.count > 2 ? as_one_node_if_sharded(call) : NULL; // The sizes decide the order.
  if (result) {
    return result;
  }
  Equation equation = equation_of(call);
  int64_t sizes[LABEL_COUNT];
  find_sizes(&equation, operands, sizes);
  Term *terms = pool_allocate((size_t)operands.count, sizeof *terms);
  for (int i = 0; i < operands.count; i++) {
    terms[i] = term_of(operands.at[i], equation.operands[i], sizes);
  }
  LabelSet output = labels_in(&equation.output);
  for (int count = operands.count; count > 1; count--) {
    Pair pair = cheapest_pair(terms, count, output, sizes);
    terms[pair.left] = contract(terms[pair.left], terms[pair.right], pair.needed, sizes);
    terms[pair.right] = terms[count - 1];
  }
  return arranged(summed_to(terms[0], output), &equation.output);
}

static bool repeats_label(const Subscripts *subscripts) {
  return __builtin_popcountll(labels_in(subscripts)) < subscripts->count;
}

// Each rank computes its own positions of one label. If the output lacks that label, the ranks' results are added.
static bool split_einsum(Call *call) {
  Tensors operands = tensors_of(call->args[OPERANDS]);
  Equation equation = equation_of(call);
  Partition *partition = NULL;
  int label = 0;
  for (int i = operands.count - 1; i >= 0; i--) {
    const Tensor *operand = operands.at[i];
    if (repeats_label(&equation.operands[i]) || (is_split(operand) && operand->split.partition->size == 1)) {
      return split_decomposes(call);
    }
    if (is_split(operand)) {
      partition = operand->split.partition;
      label = equation.operands[i].labels[operand->split.dim];
    }
  }
  int output_dim = dim_of(&equation.output, label);
  if (output_dim == NO_DIM) {
    before_split_collective();
  }
  Tensor **aligned = pool_allocate((size_t)operands.count, sizeof(Tensor *));
  for (int i = 0; i < operands.count; i++) {
    aligned[i] = aligned_operand(operands.at[i], (Split){partition, dim_of(&equation.operands[i], label)});
  }
  call->args[OPERANDS].tensors = aligned;
  run_on_shares(call, (Split){partition, output_dim});
  if (output_dim != NO_DIM) {
    return mark_results(call, call->split);
  }
  Tensor *partial = call->results[0].tensor;
  Tensor *total = all_reduce_shares(OP(to, partial, dtype_for_arithmetic(partial->dtype)), REDUCE_OP_SUM, partition);
  return give_result(call, OP(to, total, partial->dtype));
}

OPERATOR(einsum, DDP_AS_FUNCTION, "Text equation, Tensors... operands",
         "Multiplies tensors, and sums over the subscripts that the output lacks, as in \"bij,bjk->bik\".",
         .flags = OP_AUTOCAST_BFLOAT16, .composite = einsum_composite, .split = split_einsum);
