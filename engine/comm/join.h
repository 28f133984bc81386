// What a rank does when it is out of data and the others are not.
//
// It listens in the group, and in those of its own groups that lie within it (group.h has the protocol). It answers
// each call with values that change nothing: zeros for a sum, an empty part for a gather. It learns all it needs from
// the signature, so it answers a call of any kind, made in any layer, forward or backward.
#ifndef DDP_COMM_JOIN_H
#define DDP_COMM_JOIN_H

#include "comm/group.h"

// Lets the layer above answer calls of its own, such as those that open and close a series. It either makes the call
// that was asked, with neutral values, or returns false.
void join_set_answerer(bool (*answerer)(Group *group, const Signature *asked));

#endif
