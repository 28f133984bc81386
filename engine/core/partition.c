#include "core/partition.h"

#include <string.h>

void partition_add_run(PartitionBuilder *builder, int rank, int64_t length) {
  if (length == 0) {
    return;
  }
  if (builder->count > 0 && builder->runs[builder->count - 1].rank == rank) {
    builder->runs[builder->count - 1].length += length;
    return;
  }
  if (builder->count == builder->capacity) {
    builder->capacity = 4 * builder->capacity + 8;
    PartitionRun *grown = pool_allocate((size_t)builder->capacity, sizeof *grown);
    builder->runs = builder->count ? memcpy(grown, builder->runs, (size_t)builder->count * sizeof *grown) : grown;
  }
  builder->runs[builder->count++] = (PartitionRun){.rank = rank, .length = length};
}

void partition_add_range(PartitionBuilder *builder, const Partition *source, int64_t start, int64_t end) {
  for (int64_t position = start, run_end = 0; position < end; position = run_end) {
    int owner = partition_owner(source, position, &run_end);
    partition_add_run(builder, owner, (run_end < end ? run_end : end) - position);
  }
}

static bool runs_equal(const PartitionRun *first, const PartitionRun *second, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (first[i].rank != second[i].rank || first[i].length != second[i].length) {
      return false;
    }
  }
  return true;
}

static int64_t runs_in_period(const PartitionRun *runs, int64_t count) {
  for (int64_t period = 2; 2 * period <= count; period++) {
    if (count % period == 0 && runs_equal(runs, runs + period, count - period)) {
      return period;
    }
  }
  return count;
}

static Partition *partition_new(int rank, const PartitionRun *runs, int64_t count) {
  Partition *partition = object_new(sizeof *partition + (size_t)count * sizeof *runs, object_free);
  partition->rank = rank;
  partition->run_count = count;
  for (int64_t i = 0; i < count; i++) {
    partition->runs[i] = runs[i];
  }
  return partition;
}

static Partition *measured(Partition *partition, int64_t repeats) {
  int64_t own = 0;
  for (PartitionRun *run = partition->runs; run < partition->runs + partition->run_count; run++) {
    run->start = partition->period;
    run->own_before = own;
    partition->period += run->length;
    own += run->rank == partition->rank ? run->length : 0;
  }
  partition->repeats = partition->run_count ? repeats : 1;
  partition->size = partition->period * repeats;
  partition->share = own * repeats;
  return partition;
}

Partition *partition_finish(const PartitionBuilder *builder, int64_t repeats) {
  int64_t count = repeats ? runs_in_period(builder->runs, builder->count) : 0;
  return measured(partition_new(builder->rank, builder->runs, count), count ? repeats * (builder->count / count) : 1);
}

Partition *partition_even(int64_t size, int rank, int ranks) {
  PartitionBuilder builder = {.rank = rank};
  for (int owner = 0; owner < ranks; owner++) {
    partition_add_run(&builder, owner, size / ranks + (owner < size % ranks));
  }
  return partition_finish(&builder, 1);
}

Partition *partition_scaled(const Partition *source, int64_t factor, int64_t divisor, int64_t size) {
  Partition *partition = partition_new(source->rank, source->runs, size ? source->run_count : 0);
  for (int64_t i = 0; i < partition->run_count; i++) {
    partition->runs[i].length = partition->runs[i].length * factor / divisor;
  }
  return measured(partition, partition->run_count ? size / (source->period * factor / divisor) : 1);
}

bool partition_equal(const Partition *first, const Partition *second) {
  if (first == second || first->size != second->size) {
    return first == second;
  }
  int64_t compared = first->period == second->period ? first->period : first->size;
  for (int64_t position = 0; position < compared;) {
    int64_t first_end = 0, second_end = 0;
    if (partition_owner(first, position, &first_end) != partition_owner(second, position, &second_end)) {
      return false;
    }
    position = first_end < second_end ? first_end : second_end;
  }
  return true;
}

// The last run that starts at or before `offset`, counted in all positions or in this rank's.
static const PartitionRun *find_run(const Partition *partition, int64_t offset, bool counts_own) {
  int64_t low = 0, high = partition->run_count - 1;
  while (low < high) {
    int64_t middle = (low + high + 1) / 2;
    const PartitionRun *run = &partition->runs[middle];
    if ((counts_own ? run->own_before : run->start) <= offset) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return &partition->runs[low];
}

int partition_owner(const Partition *partition, int64_t position, int64_t *end) {
  int64_t offset = position % partition->period;
  const PartitionRun *run = find_run(partition, offset, false);
  if (end) {
    *end = position - offset + run->start + run->length;
  }
  return run->rank;
}

int64_t partition_own_before(const Partition *partition, int64_t position) {
  if (position >= partition->size) {
    return partition->share;
  }
  int64_t offset = position % partition->period;
  const PartitionRun *run = find_run(partition, offset, false);
  return position / partition->period * (partition->share / partition->repeats) + run->own_before +
         (run->rank == partition->rank ? offset - run->start : 0);
}

int64_t partition_position(const Partition *partition, int64_t place) {
  int64_t in_period = partition->share / partition->repeats, offset = place % in_period;
  const PartitionRun *run = find_run(partition, offset, true);
  return place / in_period * partition->period + run->start + offset - run->own_before;
}

const PartitionRun *partition_only_run(const Partition *partition) {
  const PartitionRun *run = partition->share ? find_run(partition, 0, true) : NULL;
  return run && run->length * partition->repeats == partition->share ? run : NULL;
}
