// Which rank holds each position of a dimension.
//
// A partition is a list of runs of positions, each on one rank, that repeats a number of times. A batch is one run for
// each rank; flattening (T, B) repeats those T times; joining two batches, or selecting by a mask, gives longer lists.
// A rank keeps its positions in their order, with no gaps. Every rank knows all runs, and they never change.
#ifndef DDP_CORE_PARTITION_H
#define DDP_CORE_PARTITION_H

#include "core/object.h"

typedef struct PartitionRun {
  int rank;
  int64_t start, length;
  int64_t own_before; // How many of this rank's positions come before it in the period.
} PartitionRun;

// Says whose shards (core/shard.h) have this partition.
typedef struct ShardLabel {
  const char *name; // Of the parameter; NULL in any other partition.
  uint64_t id;      // The same on all ranks.
  uint64_t changes; // A hash of what scripts have done to those shards in place, which ranks compare.
  uint64_t copies;  // How many parameters have been made of them.
} ShardLabel;

typedef struct Partition {
  Object object;
  ShardLabel label;
  int rank;            // Whose view this is.
  int64_t size, share; // All positions, and this rank's.
  int64_t period, repeats;
  int64_t run_count;
  PartitionRun runs[]; // Of one period. None is empty, and neighbours differ in their rank.
} Partition;

// Collects runs in order. It starts as `{.rank = this rank}`, and its memory belongs to the pool.
typedef struct PartitionBuilder {
  int rank;
  PartitionRun *runs;
  int64_t count, capacity;
} PartitionBuilder;

void partition_add_run(PartitionBuilder *builder, int rank, int64_t length);

// Adds the positions of `source` from `start` up to `end`.
void partition_add_range(PartitionBuilder *builder, const Partition *source, int64_t start, int64_t end);

// The pool owns the results of these three. The first finds the shortest period.
Partition *partition_finish(const PartitionBuilder *builder, int64_t repeats);

// One run for each rank. Their lengths differ by at most one, the longer first.
Partition *partition_even(int64_t size, int rank, int ranks);

// Each run times `factor / divisor`, which must be whole, in a dimension of `size`, which the new period must divide.
Partition *partition_scaled(const Partition *source, int64_t factor, int64_t divisor, int64_t size);

bool partition_equal(const Partition *first, const Partition *second);

// The rank that holds a position. `end` may be NULL, or receives the position at which its run ends.
int partition_owner(const Partition *partition, int64_t position, int64_t *end);

// How many of this rank's positions come before `position`: for one of its own, the place in its share.
int64_t partition_own_before(const Partition *partition, int64_t position);

// The position of a place in this rank's share.
int64_t partition_position(const Partition *partition, int64_t place);

// This rank's run if it has only one in each period, and otherwise NULL.
const PartitionRun *partition_only_run(const Partition *partition);

#endif
