// Reads the numbers in CSV fields, whatever the C locale.
//
// A field is read with a decimal mark, '.' or ','. The other of the two, a space or an apostrophe may group the digits
// before the mark, but only in proper groups: so "1,5" is no number at all where the mark is '.'.
#ifndef DDP_IO_CSV_NUMBER_H
#define DDP_IO_CSV_NUMBER_H

#include "io/csv/rows.h"

typedef enum NumberKind { NUMBER_FINITE, NUMBER_INFINITE, NUMBER_NAN } NumberKind;

// If finite, its size is digits * 10^exponent, or a little more if it is inexact.
typedef struct Number {
  NumberKind kind;
  bool is_negative;
  bool is_inexact; // It has further digits that are not zero.
  bool has_mark;   // It holds a '.' or ',', so the choice of decimal mark matters to it.
  uint64_t digits; // The first 19.
  int64_t exponent;
  const char *first, *last; // Around all its digits in the text.
} Number;

// Also reads nan, inf, true and false.
bool csv_parse_number(Field field, char decimal, Number *number);

// With either decimal mark.
bool csv_is_number(Field field);

// Empty, or a word such as NA.
bool csv_is_missing(Field field);

// Correctly rounded.
double csv_number_real(const Number *number);

// Returns false unless it is a whole number that int64 holds.
bool csv_number_integer(const Number *number, int64_t *integer);

#endif
