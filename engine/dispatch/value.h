// The arguments and results of operators, and how C expressions become them.
#ifndef DDP_DISPATCH_VALUE_H
#define DDP_DISPATCH_VALUE_H

#include "core/tensor.h"

typedef ddp_value Value;

#define NIL ((Value){.kind = DDP_NIL})
#define YES value_from_boolean(true)
#define NO value_from_boolean(false)

static inline bool is_given(Value value) { return value.kind != DDP_NIL; }
static inline Ints ints_of(Value value) { return (Ints){value.integers, value.count}; }
static inline Tensors tensors_of(Value value) { return (Tensors){value.tensors, value.count}; }

// The tensors that a value holds: none, one, or a list.
static inline Tensors tensors_in(const Value *value) {
  return value->kind == DDP_TENSORS ? tensors_of(*value) : (Tensors){&value->tensor, value->kind == DDP_TENSOR};
}

static inline Value value_itself(Value value) { return value; }
static inline Value value_from_tensor(Tensor *tensor) {
  return (Value){.kind = tensor ? DDP_TENSOR : DDP_NIL, .tensor = tensor};
}
static inline Value value_from_number(double number) { return (Value){.kind = DDP_NUMBER, .number = number}; }
static inline Value value_from_integer(int64_t integer) { return (Value){.kind = DDP_INTEGER, .integer = integer}; }
static inline Value value_from_boolean(bool flag) { return (Value){.kind = DDP_BOOLEAN, .integer = flag}; }
static inline Value value_from_text(const char *text) { return (Value){.kind = DDP_TEXT, .text = text}; }
static inline Value value_from_ints(Ints list) {
  return (Value){.kind = DDP_INTEGERS, .count = list.count, .integers = list.at};
}
static inline Value value_from_tensors(Tensors list) {
  return (Value){.kind = DDP_TENSORS, .count = list.count, .tensors = list.at};
}

// clang-format off
#define VALUE(x) _Generic((x), \
  Value: value_itself, \
  Tensor *: value_from_tensor, \
  void *: value_from_tensor, \
  double: value_from_number, \
  float: value_from_number, \
  bool: value_from_boolean, \
  char *: value_from_text, \
  const char *: value_from_text, \
  Ints: value_from_ints, \
  Tensors: value_from_tensors, \
  default: value_from_integer)(x)
// clang-format on

// Expands to an array of Values and its length. Put a compound literal with commas in parentheses.
#define VALUES(...) VALUES_COUNTED(COUNT_OF(__VA_ARGS__), __VA_ARGS__)
#define VALUES_COUNTED(count, ...) VALUES_PASTED(count, __VA_ARGS__)
#define VALUES_PASTED(count, ...) (const Value[]){VALUES_##count(__VA_ARGS__)}, count
#define COUNT_OF(...) SEVENTEENTH(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define SEVENTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) count
#define VALUES_1(x) VALUE(x)
#define VALUES_2(x, ...) VALUE(x), VALUES_1(__VA_ARGS__)
#define VALUES_3(x, ...) VALUE(x), VALUES_2(__VA_ARGS__)
#define VALUES_4(x, ...) VALUE(x), VALUES_3(__VA_ARGS__)
#define VALUES_5(x, ...) VALUE(x), VALUES_4(__VA_ARGS__)
#define VALUES_6(x, ...) VALUE(x), VALUES_5(__VA_ARGS__)
#define VALUES_7(x, ...) VALUE(x), VALUES_6(__VA_ARGS__)
#define VALUES_8(x, ...) VALUE(x), VALUES_7(__VA_ARGS__)
#define VALUES_9(x, ...) VALUE(x), VALUES_8(__VA_ARGS__)
#define VALUES_10(x, ...) VALUE(x), VALUES_9(__VA_ARGS__)
#define VALUES_11(x, ...) VALUE(x), VALUES_10(__VA_ARGS__)
#define VALUES_12(x, ...) VALUE(x), VALUES_11(__VA_ARGS__)
#define VALUES_13(x, ...) VALUE(x), VALUES_12(__VA_ARGS__)
#define VALUES_14(x, ...) VALUE(x), VALUES_13(__VA_ARGS__)
#define VALUES_15(x, ...) VALUE(x), VALUES_14(__VA_ARGS__)
#define VALUES_16(x, ...) VALUE(x), VALUES_15(__VA_ARGS__)

#endif
