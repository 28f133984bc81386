// Whether the script's latest batch was a global one or the rank's own.
//
// It decides what a value on which all ranks agree stands for, and which random stream is drawn from. It stays
// NO_BATCH in a job of one rank, and solo work leaves it alone.
#ifndef DDP_CORE_LATEST_BATCH_H
#define DDP_CORE_LATEST_BATCH_H

#include <stdint.h>

typedef enum BatchKind { NO_BATCH, GLOBAL_BATCH, OWN_BATCH } BatchKind;

typedef struct LatestBatch {
  BatchKind kind;
  int64_t size; // Of a global batch.
} LatestBatch;

extern LatestBatch latest_batch;

#endif
