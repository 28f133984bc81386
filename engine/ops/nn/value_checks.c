// require_each as an operator, so that a composite may give it a split tensor.
#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"

static Tensor *require_all(Call *call) {
  require_each(ARG(0), call->args[1].text, call->args[2].text);
  return NULL;
}

OPERATOR(_require_all, INTERNAL, "Tensor holds, Text things, Text complaint", "require_each, on a share too.",
         .composite = require_all, .split = split_ignores);
