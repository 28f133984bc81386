// The bfloat16 copies that autocast makes of parameters that take no gradient.
//
// Such a copy belongs to the parameter's storage. So it is made once, and freed with the parameter or at its next
// change.
#ifndef DDP_DISPATCH_FROZEN_WEIGHTS_H
#define DDP_DISPATCH_FROZEN_WEIGHTS_H

#include "core/tensor.h"

// The same window on the copy, or NULL unless `tensor` is a frozen parameter or a view of one.
Tensor *frozen_weight_as_bfloat16(Tensor *tensor);

#endif
