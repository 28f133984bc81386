// The constants of SELU (Klambauer et al., 2017), which alpha dropout shares.
#ifndef DDP_OPS_NN_SELU_H
#define DDP_OPS_NN_SELU_H

#define SELU_ALPHA 1.6732632423543772
#define SELU_SCALE 1.0507009873554805

#endif
