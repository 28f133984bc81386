// The in-place forms that need no declaration.
#ifndef DDP_OPS_POINTWISE_IN_PLACE_H
#define DDP_OPS_POINTWISE_IN_PLACE_H

#include "dispatch/operator.h"

// An operator, and the memory that it points to.
typedef struct InPlaceForm {
  Operator op;
  struct Schema *schema;
  char name[40], help[56], signature[200];
} InPlaceForm;

// Makes NAME_ for a method with OP_HAS_IN_PLACE_FORM, whose result has the shape of its first argument. It cannot fail.
const Operator *in_place_form(InPlaceForm *form, const Operator *ordinary);

// Runs an in-place call as the ordinary operator, and stores the result, with its history, in the first argument.
Tensor *through_ordinary(Call *call, const Operator *ordinary);

#endif
