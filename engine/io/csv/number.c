#include "io/csv/number.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  KEPT_DIGITS = 19,
  DECIDING_DIGITS = 780, // No digit after these can change how a double is rounded, except by not being zero.
  EXACT_POWERS_IN_DOUBLE = 22,
  EXACT_POWERS_IN_64_BITS = 27,
};

static const uint64_t FULL_DIGITS = 1000000000000000000;
static const int64_t HUGE_EXPONENT = 1000000000000;
static const long double POWERS_OF_TEN[] = {1e0L,  1e1L,  1e2L,  1e3L,  1e4L,  1e5L,  1e6L,  1e7L,  1e8L,  1e9L,
                                            1e10L, 1e11L, 1e12L, 1e13L, 1e14L, 1e15L, 1e16L, 1e17L, 1e18L, 1e19L,
                                            1e20L, 1e21L, 1e22L, 1e23L, 1e24L, 1e25L, 1e26L, 1e27L};

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

// The length of the first of `choices`, a list that ends with NULL, that the text starts with; or 0.
static size_t match(const char *at, const char *end, const char *const *choices) {
  for (; *choices; choices++) {
    size_t length = strlen(*choices);
    if ((size_t)(end - at) >= length && memcmp(at, *choices, length) == 0) {
      return length;
    }
  }
  return 0;
}

static inline const char *read_sign(const char *at, const char *end, bool *is_negative) {
  static const char *const MINUS_SIGNS[] = {"\u2212", "\u2013", NULL};
  if (at == end || is_digit(*at)) {
    return at;
  }
  size_t length = *at == '-' ? 1 : match(at, end, MINUS_SIGNS);
  *is_negative = length > 0;
  return at + length + (*at == '+');
}

// Not strncasecmp, which follows the locale.
static bool is_word(const char *at, const char *end, const char *word) {
  while (at < end && *word && (*at | 0x20) == *word) {
    at++;
    word++;
  }
  return at == end && !*word;
}

static bool read_word(const char *at, const char *end, bool has_sign, Number *number) {
  if (is_word(at, end, "nan")) {
    number->kind = NUMBER_NAN;
  } else if (is_word(at, end, "inf") || is_word(at, end, "infinity")) {
    number->kind = NUMBER_INFINITE;
  } else {
    number->digits = is_word(at, end, "true");
    return !has_sign && (number->digits || is_word(at, end, "false"));
  }
  return true;
}

static inline const char *read_digits(const char *at, const char *end, bool is_fraction, Number *number) {
  uint64_t digits = number->digits;
  const char *start = at;
  for (; at < end && is_digit(*at) && digits < FULL_DIGITS; at++) {
    digits = digits * 10 + (*at - '0');
  }
  number->digits = digits;
  number->exponent -= is_fraction ? at - start : 0;
  for (; at < end && is_digit(*at); at++) {
    number->is_inexact |= *at != '0';
    number->exponent += !is_fraction;
  }
  return at;
}

// Reads the groups after the first, as in 1,234,567 or India's 12,34,567. Returns NULL if they are malformed.
static const char *read_groups(const char *at, const char *end, char decimal, Number *number) {
  const char *const marks[] = {decimal == '.' ? "," : ".", " ", "'", "\u00A0", "\u202F", "\u2009", "\u2019", NULL};
  const char *mark = at;
  size_t mark_length = match(at, end, marks);
  if (mark_length == 0 || at - number->first > 3 || *number->first == '0') {
    return NULL;
  }
  number->has_mark = *mark == *marks[0];
  ptrdiff_t first_size = at - number->first, size = 0, previous_size = 0;
  while ((size_t)(end - at) > mark_length && memcmp(at, mark, mark_length) == 0) {
    bool is_indian = size == 2 && *mark == ',' && first_size <= 2;
    if ((size != 0 && size != 3 && !is_indian) || (previous_size != 0 && size != previous_size)) {
      return NULL;
    }
    previous_size = size;
    const char *group = at + mark_length;
    at = read_digits(group, end, false, number);
    size = at - group;
    if (size == 0) {
      return NULL;
    }
  }
  return size == 3 ? at : NULL;
}

static bool read_exponent(const char *at, const char *end, Number *number) {
  bool is_negative = false;
  const char *digits = at = read_sign(at, end, &is_negative);
  int64_t exponent = 0;
  for (; at < end && is_digit(*at); at++) {
    exponent = exponent < HUGE_EXPONENT ? exponent * 10 + (*at - '0') : exponent;
  }
  number->exponent += is_negative ? -exponent : exponent;
  return at > digits && at == end;
}

bool csv_parse_number(Field field, char decimal, Number *number) {
  const char *end = field.start + field.length;
  *number = (Number){0};
  number->first = read_sign(field.start, end, &number->is_negative);
  // Accounting systems write the minus last.
  if (field.length > 1 && end[-1] == '-' && is_digit(end[-2]) && is_digit(*field.start)) {
    number->is_negative = true;
    end--;
  }
  const char *at = read_digits(number->first, end, false, number);
  bool has_digits = at > number->first;
  // A number with an exponent has no groups, which is why "1.234e5" settles the decimal mark.
  if (has_digits && at < end && *at != decimal && (*at | 0x20) != 'e') {
    at = read_groups(at, end, decimal, number);
    if (!at || memchr(at, 'e', end - at) || memchr(at, 'E', end - at)) {
      return false;
    }
  }
  if (at < end && *at == decimal) {
    const char *fraction = at + 1;
    at = read_digits(fraction, end, true, number);
    has_digits |= at > fraction;
    number->has_mark = true;
  }
  number->last = at;
  if (!has_digits) {
    return read_word(number->first, end, number->first > field.start, number);
  }
  return at == end || ((*at | 0x20) == 'e' && read_exponent(at + 1, end, number));
}

bool csv_is_number(Field field) {
  Number number;
  return csv_parse_number(field, '.', &number) || csv_parse_number(field, ',', &number);
}

bool csv_is_missing(Field field) {
  // A word comes before any that starts it.
  static const char *const WORDS[] = {"NA",   "N/A",  "n/a", "#N/A", "<NA>", "NULL",
                                      "null", "None", "\\N", "?",    "-",    NULL};
  return match(field.start, field.start + field.length, WORDS) == field.length;
}

// strtod is given only digits and an exponent, which every locale reads alike.
static double round_slowly(const Number *number) {
  char text[DECIDING_DIGITS + 32];
  int length = 0;
  bool has_more = false;
  for (const char *at = number->first; at < number->last; at++) {
    if (is_digit(*at) && length == DECIDING_DIGITS) {
      has_more |= *at != '0';
    } else if (is_digit(*at) && (length > 0 || *at != '0')) {
      text[length++] = *at;
    }
  }
  if (has_more) {
    text[length++] = '1';
  }
  long long exponent = number->exponent - (length > KEPT_DIGITS ? length - KEPT_DIGITS : 0);
  snprintf(text + length, sizeof text - length, "e%lld", exponent);
  return strtod(text, NULL);
}

// One operation on two exact values rounds correctly.
static double round_size(const Number *number) {
  int64_t places = llabs(number->exponent);
  if (number->digits == 0) {
    return 0;
  }
  if (number->digits < (uint64_t)1 << DBL_MANT_DIG && places <= EXACT_POWERS_IN_DOUBLE) {
    double digits = (double)(int64_t)number->digits, power = (double)POWERS_OF_TEN[places];
    return number->exponent < 0 ? digits / power : digits * power;
  }
  if ((LDBL_MANT_DIG == 64 || LDBL_MANT_DIG == 113) && !number->is_inexact && places <= EXACT_POWERS_IN_64_BITS) {
    long double digits = number->digits, power = POWERS_OF_TEN[places];
    long double wide = number->exponent < 0 ? digits / power : digits * power;
    // Rounding a second time is right unless the first ended exactly between two doubles.
    long double mirrored = wide + (wide - (double)wide);
    if (mirrored == wide || mirrored != (double)mirrored) {
      return (double)wide;
    }
  }
  return round_slowly(number);
}

double csv_number_real(const Number *number) {
  if (number->kind == NUMBER_NAN) {
    return NAN;
  }
  return copysign(number->kind == NUMBER_INFINITE ? INFINITY : round_size(number), 0.5 - number->is_negative);
}

bool csv_number_integer(const Number *number, int64_t *integer) {
  uint64_t size = number->digits;
  bool fits = number->kind == NUMBER_FINITE && !number->is_inexact;
  for (int64_t exponent = number->exponent; fits && size != 0 && exponent != 0; exponent += exponent < 0 ? 1 : -1) {
    if (exponent < 0) {
      fits = size % 10 == 0;
      size /= 10;
    } else {
      fits = !__builtin_mul_overflow(size, 10, &size);
    }
  }
  *integer = (int64_t)(number->is_negative ? 0 - size : size);
  return fits && size <= (uint64_t)INT64_MAX + number->is_negative;
}
