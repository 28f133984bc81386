// Transfers through memory that all ranks of one host share.
//
// Each rank has a segment with a step counter and two buffers. It writes a piece into a buffer and counts a step, and
// reads the others' buffers once they have counted as far. Pieces alternate between the two buffers. A rank starts
// piece k + 2 only after all have written piece k + 1, and so have finished reading piece k.
//
// The cost lies in moving cache lines between cores. So of a large piece a rank writes only the others' shares, and
// each of them writes its result over what it has just read: a line goes there and back, and is then ready to be
// written again.
#ifndef DDP_COMM_TRANSPORT_SHARED_MEMORY_H
#define DDP_COMM_TRANSPORT_SHARED_MEMORY_H

#include "comm/transport/transport.h"

// All ranks of `communicator` call it. Returns NULL unless they all share one host's memory.
Transport *transport_over_shared_memory(MPI_Comm communicator);

#endif
