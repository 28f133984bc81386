#include "comm/job.h"

#include <string.h>

#include "backend/devices.h"
#include "comm/progress.h"

static struct {
  Group *world;   // NULL while this process is alone.
  Group **groups; // By id; NULL where this rank is no member.
  int id_count;
  bool is_solo;
  int local_rank;
  atomic_int size;
  const char *wanted_device;
  const char *device;
} job;

static Group *group_of_one(void) {
  static const int only_rank = 0;
  static bool is_active = true;
  static Group alone = {
      .id = DDP_GROUP_OF_ONE, .size = 1, .world_ranks = &only_rank, .is_active = &is_active, .active_count = 1};
  return &alone;
}

Group *job_world(void) { return job.world && !job.is_solo ? job.world : group_of_one(); }
void job_set_solo(bool is_solo) { job.is_solo = is_solo; }
bool job_is_solo(void) { return job.is_solo; }
int job_launched_size(void) { return job.size; }
int job_local_rank(void) { return job.local_rank; }

Group *job_group(int64_t id) {
  if (id == 0 || !job.world || job.is_solo) {
    return job_world();
  }
  if (id == DDP_GROUP_OF_ONE) {
    return group_of_one();
  }
  REQUIRE(id > 0 && id < job.id_count && job.groups[id], "rank %d is not in this group", job.world->rank);
  return job.groups[id];
}

Group *job_next_group(const Group *previous) {
  for (int64_t id = previous ? previous->id + 1 : 0; id < job.id_count; id++) {
    if (job.groups[id]) {
      return job.groups[id];
    }
  }
  return NULL;
}

int job_group_count(void) {
  int count = 0;
  for (const Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    count++;
  }
  return count;
}

int job_add_group(Group *group) {
  job.groups = (Group **)checked_realloc((void *)job.groups, (size_t)job.id_count + 1, sizeof(Group *));
  job.groups[job.id_count] = group;
  if (group) {
    group->id = job.id_count;
    progress_add_group(group);
  }
  return job.id_count++;
}

void job_set_world(Group *world, int local_rank) {
  job.world = world;
  job.local_rank = local_rank;
  job_add_group(world);
  job.size = world->size;
}

void job_free_groups(void) {
  while (job.id_count > 0) {
    Group *group = job.groups[--job.id_count];
    if (group) {
      group_free(group);
    }
  }
  job.world = NULL;
}

Device job_own_gpu(void) {
  int gpu_count = job.local_rank > 0 ? backend_gpu_count() : 0;
  return gpu_count > 0 ? job.local_rank % gpu_count : 0;
}

// Looking for GPUs loads their libraries, so it waits until a script asks.
static const char *choose_device(void) {
  bool must_use_gpu = job.wanted_device && strcmp(job.wanted_device, "cuda") == 0;
  int gpu_count = must_use_gpu || !job.wanted_device ? backend_gpu_count() : 0;
  if (gpu_count == 0 && !must_use_gpu) {
    return device_name(DEVICE_CPU);
  }
  Device own = job_own_gpu();
  backend_for(own);
  return device_name(own);
}

void job_want_device(const char *device) {
  REQUIRE(!device || strcmp(device, "cpu") == 0 || strcmp(device, "cuda") == 0,
          "the device is \"%s\", but must be \"cpu\" or \"cuda\"", device);
  job.wanted_device = device ? intern(device) : NULL;
}

const char *job_device(void) {
  if (!job.device) {
    job.device = intern(choose_device());
  }
  return job.device;
}
