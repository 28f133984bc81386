#include "comm/stream_check.h"

typedef struct RankStreams {
  RandomState state;
  RandomReport report;
} RankStreams;

// The ranks that have drawn, in words, or NULL if they are fewer than two.
static const char *several_that_drew(const Group *group, const RankStreams *all, int generator) {
  bool *has_drawn = pool_allocate((size_t)group->size, sizeof(bool));
  int count = 0;
  for (int rank = 0; rank < group->size; rank++) {
    has_drawn[rank] = all[rank].report.has_drawn[generator];
    count += has_drawn[rank];
  }
  return count > 1 ? ranks_text(has_drawn, group->size) : NULL;
}

static const char *cause_of(const RankStreams *all, int generator) {
  int other = 1;
  while (all[other].report.digests[generator] == all[0].report.digests[generator]) {
    other++;
  }
  const RandomState *first = &all[0].state, *second = &all[other].state;
  if (generator == MATH_GENERATOR) {
    return pool_format("math.random differs on ranks 0 and %d, as after a seed from the clock or the rank, or a draw "
                       "on one rank alone",
                       other);
  }
  if (first->shared.key != second->shared.key) {
    return pool_format("ranks 0 and %d have different seeds, as from the clock or the rank", other);
  }
  if ((first->recent_own_draws > 0) != (second->recent_own_draws > 0)) {
    return pool_format("only one of ranks 0 and %d drew from its own stream, as after data.share on one rank alone",
                       other);
  }
  return pool_format(
      "rank 0 has made %llu draws of tensors and rank %d has made %llu, as after a draw on one rank alone",
      (unsigned long long)first->shared.draws, other, (unsigned long long)second->shared.draws);
}

// Returns why that comes too late, or NULL. Either way the ranks are together again, as a prompt goes on.
static const char *follow_first_rank(Group *group, const Request *call, GatherBytes *gather) {
  RankStreams *own = pool_allocate(1, sizeof *own), *all = pool_allocate((size_t)group->size, sizeof *all);
  *own = (RankStreams){random_state(), call->streams};
  gather(group, own, all, sizeof *own);
  const char *problem = NULL;
  for (int generator = GENERATORS - 1; generator >= 0; generator--) {
    if (call->stream_comparison.differs[generator]) {
      const char *ranks = several_that_drew(group, all, generator);
      problem = ranks ? pool_format("%s, and %s have drawn since", cause_of(all, generator), ranks) : problem;
      random_adopt(&all[0].state, generator);
    }
  }
  return problem;
}

void stream_check_begin(const Group *group, Request *call) {
  call->streams = group->id == 0 ? random_report() : (RandomReport){0};
}

void stream_check_end(Group *group, const Request *call, GatherBytes *gather) {
  const StreamComparison *comparison = &call->stream_comparison;
  if (!comparison->is_made) {
    return;
  }
  bool have_parted = false;
  for (int generator = 0; generator < GENERATORS; generator++) {
    have_parted |= comparison->differs[generator];
    if (!comparison->differs[generator]) {
      random_note_agreement(generator);
    }
  }
  if (!call->signature.on_split && !call->signature.takes_batch) {
    return;
  }
  const char *problem = have_parted ? follow_first_rank(group, call, gather) : NULL;
  random_skip_own_draws(comparison->own_draws_of_first);
  if (problem) {
    fail_with(DDP_ERROR,
              "the ranks' random numbers have parted: %s. With global batches, all ranks must draw alike. Give them "
              "one seed, and put one rank's work inside dist.solo; or, for a stream on each rank, call "
              "ddp.manual_seed(n, { shared = false })",
              problem);
  }
}
