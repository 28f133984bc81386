// Transfers through memory that all ranks of one host share.
//
// Each rank has a segment with a step counter and two buffers. It writes a piece into a buffer and counts a step, and
// reads the others' buffers once they have counted as far. Pieces alternate between the two buffers. A rank starts
// piece k + 2 only after all have written piece k + 1, and so have finished reading piece k.
//
// The cost lies in moving cache lines between cores. So of a large piece a rank writes only the others' shares, and
// each of them writes its result over what it has just read: a line goes there and back, and is then ready to be
// written again.
//
// A transfer with parts takes one step for each slice (slices.h). A gather fills the buffer with its own slice; the
// others divide it among the ranks that they send to. Where a slice has one reader, the whole transfer stays in one
// buffer, and the reader writes its next slice over it.
#ifndef DDP_COMM_TRANSPORT_SHARED_MEMORY_H
#define DDP_COMM_TRANSPORT_SHARED_MEMORY_H

#include "comm/transport/transport.h"

size_t shared_memory_bytes_per_rank(void);

// `memory` has so many zeroed bytes for each rank, and must last as long as the transport.
Transport *transport_over_shared_memory(void *memory, int rank, int ranks);

#endif
