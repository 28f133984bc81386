#include "io/tensors/npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/kernel_calls.h"
#include "io/tensors/npy_strings.h"
#include "io/tensors/stored_array.h"

static const char MAGIC[] = "\x93NUMPY";

enum { MAGIC_BYTES = sizeof MAGIC - 1, MOST_HEADER_BYTES = 1 << 20 };

typedef struct Parser {
  const char *name;
  const char *start, *end; // A zero byte follows the end.
  char *next;
  const char *unsupported; // Why no tensor can hold the array, or NULL.
  StringArray strings;     // Its kind is 0 for any other array.
} Parser;

_Noreturn static void fail_expecting(const Parser *parser, const char *expected) {
  fail("%s is corrupt: its npy header should have %s at byte %td", parser->name, expected,
       parser->next - parser->start + 1);
}

static void skip_space(Parser *parser) { parser->next += strspn(parser->next, " \t\r\n"); }

static bool accept(Parser *parser, const char *word) {
  skip_space(parser);
  bool is_there = strncmp(parser->next, word, strlen(word)) == 0;
  parser->next += is_there ? strlen(word) : 0;
  return is_there;
}

static void expect(Parser *parser, const char *word) {
  if (!accept(parser, word)) {
    fail_expecting(parser, pool_format("\"%s\"", word));
  }
}

// Ends the string in place.
static const char *parse_string(Parser *parser) {
  // Python 2 may have marked it as Unicode.
  accept(parser, "u");
  char quote = *parser->next;
  char *closing = quote == '\'' || quote == '"' ? strchr(parser->next + 1, quote) : NULL;
  if (!closing) {
    fail_expecting(parser, "a quoted word");
  }
  const char *text = parser->next + 1;
  *closing = '\0';
  parser->next = closing + 1;
  return text;
}

static int64_t parse_size(Parser *parser) {
  size_t digits = strspn(parser->next, "0123456789");
  if (digits == 0 || digits > 18) {
    fail_expecting(parser, "a size from 0 to 10^18");
  }
  int64_t size = 0;
  for (size_t i = 0; i < digits; i++) {
    size = size * 10 + (*parser->next++ - '0');
  }
  // Python 2 marked long integers.
  accept(parser, "L");
  return size;
}

static void parse_shape(Parser *parser, StoredArray *stored) {
  expect(parser, "(");
  int ndim = 0;
  while (!accept(parser, ")")) {
    stored->shape[ndim++ % MAX_DIMS] = parse_size(parser);
    if (!accept(parser, ",")) {
      expect(parser, ")");
      break;
    }
  }
  stored_require_ndim(ndim, parser->name);
  stored->ndim = ndim;
}

static const char *advice_for(char kind) {
  switch (kind) {
  case 'O':
    return "Python objects, which are pickled and could run code; save each as an array of numbers, with numpy.savez";
  case 'c':
    return "complex numbers; save numpy.stack([a.real, a.imag], -1)";
  case 'S':
  case 'U':
    return "strings; save their numbers, from numpy.unique(a, return_inverse=True)";
  case 'M':
  case 'm':
    return "dates or times; save a.astype(\"int64\")";
  default:
    return "a type that tensors lack; save a.astype(\"float64\")";
  }
}

static void parse_type(Parser *parser, StoredArray *stored) {
  if (accept(parser, "[")) {
    parser->unsupported = pool_format(
        "%s holds a structured array; save each field as an array of its own, with numpy.savez", parser->name);
    return;
  }
  const char *description = parse_string(parser);
  const char *code = description + (*description && strchr("<>|=", *description));
  stored->is_big_endian = *description == '>';
  stored->type = element_type_find(FORMAT_NPY, strcmp(code, "?") == 0 ? "b1" : code);
  if (stored->type) {
    return;
  }
  parser->unsupported =
      pool_format("%s has the dtype '%.20s': it holds %s", parser->name, description, advice_for(*code));
  long length = *code == 'U' || *code == 'S' ? strtol(code + 1, NULL, 10) : 0;
  if (length > 0 && length <= INT32_MAX) {
    parser->strings = (StringArray){.kind = *code, .length = length};
  }
}

// Returns whether the values are in Fortran order. It stops at a type that is neither numbers nor strings.
static bool parse_header(Parser *parser, StoredArray *stored) {
  bool has_type = false, has_shape = false, has_order = false, is_fortran = false;
  expect(parser, "{");
  while (!accept(parser, "}")) {
    const char *key = parse_string(parser);
    expect(parser, ":");
    if (strcmp(key, "descr") == 0 && !has_type) {
      parse_type(parser, stored);
      if (parser->unsupported && !parser->strings.kind) {
        return false;
      }
      has_type = true;
    } else if (strcmp(key, "shape") == 0 && !has_shape) {
      parse_shape(parser, stored);
      has_shape = true;
    } else if (strcmp(key, "fortran_order") == 0 && !has_order) {
      is_fortran = accept(parser, "True");
      if (!is_fortran && !accept(parser, "False")) {
        fail_expecting(parser, "True or False");
      }
      has_order = true;
    } else {
      fail("%s is corrupt: its npy header has the unknown or repeated key '%.40s'", parser->name, key);
    }
    if (!accept(parser, ",")) {
      expect(parser, "}");
      break;
    }
  }
  skip_space(parser);
  if (parser->next != parser->end) {
    fail_expecting(parser, "its end");
  }
  REQUIRE(has_type, "%s is corrupt: its npy header lacks 'descr'", parser->name);
  REQUIRE(has_shape && has_order, "%s is corrupt: its npy header lacks '%s'", parser->name,
          has_shape ? "fortran_order" : "shape");
  return is_fortran;
}

static Parser read_header(Input *input) {
  const char *name = input_name(input);
  uint8_t start[MAGIC_BYTES + 2];
  input_read(input, start, sizeof start, "header");
  REQUIRE(memcmp(start, MAGIC, MAGIC_BYTES) == 0, "%s is corrupt: it does not start as an npy file does", name);
  int major = start[MAGIC_BYTES], minor = start[MAGIC_BYTES + 1];
  REQUIRE(major >= 1 && major <= 3 && minor == 0, "%s has npy version %d.%d, but only 1.0, 2.0 and 3.0 are known", name,
          major, minor);
  uint32_t bytes = 0;
  input_read(input, &bytes, major == 1 ? sizeof(uint16_t) : sizeof(uint32_t), "header");
  REQUIRE(bytes <= MOST_HEADER_BYTES, "%s claims an npy header of %" PRIu32 " bytes, but the limit is %d", name, bytes,
          MOST_HEADER_BYTES);
  input_require_at_least(input, bytes, "a description of the array");
  char *text = pool_allocate(bytes + 1, 1);
  input_read(input, text, bytes, "header");
  return (Parser){name, text, text + bytes, .next = text};
}

bool starts_as_npy(Input *input) {
  size_t count = 0;
  const uint8_t *start = input_peek(input, &count);
  return count > 0 && memcmp(start, MAGIC, count < MAGIC_BYTES ? count : MAGIC_BYTES) == 0;
}

static Tensor *read_numbers(Input *input, const StoredArray *stored, bool is_fortran) {
  Tensor *tensor = stored_read_rest(stored, input);
  if (!is_fortran) {
    return tensor;
  }
  int64_t strides[MAX_DIMS], stride = 1;
  for (int dim = 0; dim < stored->ndim; dim++) {
    strides[dim] = stride;
    stride *= stored->shape[dim];
  }
  return as_contiguous(tensor_window(tensor, shape_of(tensor), (Ints){strides, stored->ndim}, 0));
}

NpyArray read_npy_array(Input *input) {
  Parser parser = read_header(input);
  StoredArray stored = {0};
  bool is_fortran = parse_header(&parser, &stored);
  if (!parser.unsupported) {
    return (NpyArray){.tensor = read_numbers(input, &stored, is_fortran)};
  }
  parser.strings.is_fortran = is_fortran;
  return (NpyArray){NULL, parser.strings.kind ? npy_read_strings(input, parser.strings, &stored) : NULL,
                    parser.unsupported};
}

Tensor *read_npy(Input *input) {
  NpyArray array = read_npy_array(input);
  REQUIRE(array.tensor, "%s", array.unsupported);
  return array.tensor;
}
