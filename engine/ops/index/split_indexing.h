// The rules of the indexing operators for split tensors.
//
// Positions always count in the whole tensor. Along the split dimension they are read on the host, to learn which rank
// holds each: the size of a share then depends on values, as that of a mask's result does.
#ifndef DDP_OPS_INDEX_SPLIT_INDEXING_H
#define DDP_OPS_INDEX_SPLIT_INDEXING_H

#include "dispatch/operator.h"

bool split_gather(Call *call);
bool split_scatter(Call *call);
bool split_index_select(Call *call);
bool split_index_write(Call *call);
bool split_masked_select(Call *call);
bool split_masked_scatter(Call *call);
bool split_true_positions(Call *call);

#endif
