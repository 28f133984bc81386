#include "dispatch/signature.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum Type {
  TYPE_TENSOR,
  TYPE_OPERAND,
  TYPE_TENSORS,
  TYPE_INT,
  TYPE_NUMBER,
  TYPE_BOOL,
  TYPE_TEXT,
  TYPE_ANY,
  TYPE_DIM,
  TYPE_INTS,
  TYPE_DIMS,
  TYPE_SHAPE,
  TYPE_DTYPE,
  TYPE_DEVICE,
  TYPE_GENERATOR,
  TYPE_CHOICE,
} Type;

static const struct {
  const char *name, *expected;
} types[TYPE_CHOICE] = {
    {"Tensor", "a tensor"},
    {"Operand", "a tensor or a number"},
    {"Tensors", "a list of tensors"},
    {"Int", "a whole number"},
    {"Number", "a number"},
    {"Bool", "true or false"},
    {"Text", "a string"},
    {"Any", "a number, string, list or tensor"},
    {"Dim", "a whole number"},
    {"Ints", "a whole number or a list of them"},
    {"Dims", "a dimension or a list of them"},
    {"Shape", "a list of sizes"},
    {"DType", "a dtype such as \"float32\""},
    {"Device", "a device such as \"cpu\""},
    {"Generator", "a ddp.Generator"},
};

enum { MAX_CHOICES = 8 };

typedef struct Parameter {
  Type type;
  bool is_optional;
  Value fallback; // As a script would give it.
  const char *name;
  int64_t fallback_list[MAX_DIMS];
  const char *choices[MAX_CHOICES];
  int choice_count;
} Parameter;

typedef struct Schema {
  int count;
  int device_position;
  int64_t calls;
  Parameter parameters[DDP_MAX_ARGUMENTS];
} Schema;

static bool skip(const char **cursor, const char *token) {
  *cursor += strspn(*cursor, " ");
  bool found = strncmp(*cursor, token, strlen(token)) == 0;
  *cursor += found ? strlen(token) : 0;
  return found;
}

static const char *read_word(const char **cursor) {
  *cursor += strspn(*cursor, " \"'");
  int length = 0;
  while (isalnum((unsigned char)(*cursor)[length]) || (*cursor)[length] == '_') {
    length++;
  }
  const char *word = intern(pool_format("%.*s", length, *cursor));
  *cursor += length;
  *cursor += strspn(*cursor, "\"'");
  return word;
}

static void read_type(const char **cursor, Parameter *parameter) {
  parameter->type = TYPE_CHOICE;
  if (skip(cursor, "{")) {
    do {
      parameter->choices[parameter->choice_count++] = read_word(cursor);
    } while (parameter->choice_count < MAX_CHOICES && skip(cursor, "|"));
    skip(cursor, "}");
  } else {
    const char *name = read_word(cursor);
    for (int type = 0; type < TYPE_CHOICE; type++) {
      parameter->type = strcmp(name, types[type].name) == 0 ? (Type)type : parameter->type;
    }
    REQUIRE(parameter->type != TYPE_CHOICE, "its signature has the unknown type \"%s\"", name);
  }
  parameter->is_optional = skip(cursor, "?");
  skip(cursor, "...");
  parameter->is_optional |= skip(cursor, "?");
}

static Value read_fallback(const char **cursor, Parameter *parameter) {
  char *end = NULL;
  if (skip(cursor, "{")) {
    int count = 0;
    for (; !skip(cursor, "}") && count < MAX_DIMS; skip(cursor, ",")) {
      parameter->fallback_list[count++] = strtoll(*cursor, &end, 10);
      *cursor = end;
    }
    return value_from_ints((Ints){parameter->fallback_list, count});
  }
  if (isdigit((unsigned char)**cursor) || **cursor == '-') {
    double number = strtod(*cursor, &end);
    *cursor = end;
    return value_from_number(number);
  }
  const char *word = read_word(cursor);
  if (strcmp(word, "true") == 0 || strcmp(word, "false") == 0) {
    return value_from_boolean(word[0] == 't');
  }
  return strcmp(word, "nil") == 0 ? NIL : value_from_text(word);
}

__attribute__((noinline)) static Schema *parse_schema(const Operator *op) {
  Schema *schema = checked_calloc(1, sizeof *schema);
  schema->device_position = -1;
  const char *cursor = op->signature;
  for (; *cursor && schema->count < DDP_MAX_ARGUMENTS; skip(&cursor, ",")) {
    Parameter *parameter = &schema->parameters[schema->count++];
    read_type(&cursor, parameter);
    parameter->name = read_word(&cursor);
    if (skip(&cursor, "=")) {
      parameter->fallback = read_fallback(&cursor, parameter);
      parameter->is_optional = true;
    }
    schema->device_position = parameter->type == TYPE_DEVICE ? schema->count - 1 : schema->device_position;
  }
  *op->schema = schema;
  return schema;
}

static inline Schema *schema_of(const Operator *op) { return *op->schema ? *op->schema : parse_schema(op); }

static const char *describe(Value value) {
  switch (value.kind) {
  case DDP_TENSOR:
    return pool_format("a tensor (%s)", tensor_text(value.tensor));
  case DDP_NUMBER:
    return pool_format("%.14g", value.number);
  case DDP_INTEGER:
    return pool_format("%" PRId64, value.integer);
  case DDP_BOOLEAN:
    return value.integer ? "true" : "false";
  case DDP_TEXT:
    return pool_format("\"%.60s\"", value.text);
  case DDP_INTEGERS:
    return ints_text(ints_of(value));
  case DDP_TENSORS:
    return "a list of tensors";
  case DDP_GENERATOR:
    return "a generator";
  case DDP_FOREIGN:
    return value.text;
  default:
    return "nil";
  }
}

_Noreturn static void reject(const Parameter *parameter, Value value) {
  const char *expected = parameter->type == TYPE_CHOICE ? "" : types[parameter->type].expected;
  for (int i = 0; i < parameter->choice_count; i++) {
    const char *separator = i == parameter->choice_count - 1 ? " or " : ", ";
    expected = pool_format("%s%s\"%s\"", expected, i ? separator : "", parameter->choices[i]);
  }
  fail("%s must be %s, not %s", parameter->name, expected, describe(value));
}

static bool is_whole(Value value) {
  return value.kind == DDP_INTEGER ||
         (value.kind == DDP_NUMBER && fabs(value.number) < 0x1p63 && (double)(int64_t)value.number == value.number);
}

static int64_t whole(const Parameter *parameter, Value value) {
  if (!is_whole(value)) {
    reject(parameter, value);
  }
  return value.kind == DDP_INTEGER ? value.integer : (int64_t)value.number;
}

static int64_t count_from_zero(const Parameter *parameter, int64_t position) {
  REQUIRE(position != 0, "%s is 0, but dimensions and indices count from 1", parameter->name);
  return position > 0 ? position - 1 : position;
}

static Value fit_list(const Parameter *parameter, Value value, bool from_script, ListRoom *room) {
  bool renumbers = from_script && parameter->type == TYPE_DIMS;
  if (value.kind == DDP_INTEGERS && !renumbers) {
    return value;
  }
  int count = value.kind == DDP_INTEGERS ? value.count : 1;
  int64_t *list = room->integers + room->used;
  if (count <= (int)(sizeof room->integers / sizeof *list) - room->used) {
    room->used += count;
  } else {
    list = pool_allocate((size_t)count, sizeof *list);
  }
  for (int i = 0; i < count; i++) {
    list[i] = value.kind == DDP_INTEGERS ? value.integers[i] : whole(parameter, value);
    list[i] = renumbers ? count_from_zero(parameter, list[i]) : list[i];
  }
  return value_from_ints((Ints){list, count});
}

static Value fit_operand(const Parameter *parameter, Value value, bool from_script) {
  if (value.kind == DDP_BOOLEAN) {
    return value_from_tensor(tensor_boolean(value.integer));
  }
  if (value.kind == DDP_INTEGER || (from_script && is_whole(value) && !(value.number == 0 && signbit(value.number)))) {
    return value_from_tensor(tensor_integer(whole(parameter, value)));
  }
  return value.kind == DDP_NUMBER ? value_from_tensor(tensor_number(value.number)) : value;
}

// Scripts give these as texts; C may pass on the integer that it was given.
static Value fit_name(const Parameter *parameter, Value value, bool from_script) {
  if (value.kind == DDP_INTEGER && !from_script) {
    return value;
  }
  if (value.kind == DDP_TEXT && parameter->type != TYPE_CHOICE) {
    return value_from_integer(parameter->type == TYPE_DTYPE ? (int)dtype_parse(value.text) : device_parse(value.text));
  }
  for (int i = 0; value.kind == DDP_TEXT && i < parameter->choice_count; i++) {
    if (strcmp(value.text, parameter->choices[i]) == 0) {
      return value_from_integer(i);
    }
  }
  reject(parameter, value);
}

static Value of_kind(const Parameter *parameter, Value value, ddp_kind kind) {
  if (value.kind != kind) {
    reject(parameter, value);
  }
  return value;
}

static Value fit(const Parameter *parameter, Value value, bool from_script, ListRoom *room) {
  switch (parameter->type) {
  case TYPE_TENSOR:
    return of_kind(parameter, value, DDP_TENSOR);
  case TYPE_OPERAND:
    return of_kind(parameter, fit_operand(parameter, value, from_script), DDP_TENSOR);
  case TYPE_TENSORS:
    return value.kind == DDP_INTEGERS && !value.count ? (Value){.kind = DDP_TENSORS}
                                                      : of_kind(parameter, value, DDP_TENSORS);
  case TYPE_INT:
    return value_from_integer(whole(parameter, value));
  case TYPE_DIM:
    return value_from_integer(from_script ? count_from_zero(parameter, whole(parameter, value))
                                          : whole(parameter, value));
  case TYPE_NUMBER:
    return value.kind == DDP_INTEGER ? value_from_number((double)value.integer) : of_kind(parameter, value, DDP_NUMBER);
  case TYPE_BOOL:
    return value.kind == DDP_INTEGER && !from_script ? value_from_boolean(value.integer)
                                                     : of_kind(parameter, value, DDP_BOOLEAN);
  case TYPE_TEXT:
    return of_kind(parameter, value, DDP_TEXT);
  case TYPE_GENERATOR:
    return of_kind(parameter, value, DDP_GENERATOR);
  case TYPE_ANY:
    if (value.kind == DDP_FOREIGN || value.kind == DDP_GENERATOR || value.kind == DDP_NIL) {
      reject(parameter, value);
    }
    return value;
  case TYPE_INTS:
  case TYPE_DIMS:
  case TYPE_SHAPE:
    return fit_list(parameter, value, from_script, room);
  default:
    return fit_name(parameter, value, from_script);
  }
}

int signature_bind(const Operator *op, const Value *given, int count, bool from_script, Value *bound, ListRoom *room) {
  Schema *schema = schema_of(op);
  schema->calls++;
  REQUIRE(count <= schema->count, "%s takes at most %d arguments, not %d", op->name, schema->count, count);
  room->used = 0;
  for (int i = 0; i < schema->count; i++) {
    const Parameter *parameter = &schema->parameters[i];
    if (i < count && given[i].kind == DDP_TENSOR && parameter->type <= TYPE_OPERAND) {
      bound[i] = value_from_tensor(given[i].tensor); // A whole Value would wait for the stores of its fields.
    } else if (i < count && is_given(given[i])) {
      bound[i] = fit(parameter, given[i], from_script, room);
    } else if (parameter->is_optional && !is_given(parameter->fallback)) {
      bound[i] = NIL;
    } else {
      bound[i] = fit(parameter, parameter->fallback, true, room);
    }
  }
  return schema->count;
}

int64_t signature_calls(const Operator *op) { return schema_of(op)->calls; }
int signature_device_position(const Operator *op) { return schema_of(op)->device_position; }
int signature_dim_position(const Operator *op) {
  const Schema *schema = schema_of(op);
  for (int i = 0; i < schema->count; i++) {
    if (schema->parameters[i].type == TYPE_DIM || schema->parameters[i].type == TYPE_DIMS) {
      return i;
    }
  }
  return -1;
}

const char *signature_parameter_name(const Operator *op, int position) {
  return schema_of(op)->parameters[position].name;
}
