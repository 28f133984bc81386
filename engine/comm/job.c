#include "comm/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/devices.h"
#include "comm/background.h"
#include "comm/collective.h"
#include "comm/crash.h"
#include "comm/ending.h"
#include "comm/inquiry.h"
#include "comm/open_mpi.h"
#include "comm/progress.h"
#include "comm/watch.h"
#include "core/random.h"

static struct {
  Group *world;   // NULL while this process is alone.
  Group **groups; // By id; NULL where this rank is no member.
  int group_count;
  bool is_solo;
  bool uses_mpi;
  int rank, local_rank;
  atomic_int size;
  const char *wanted_device;
  const char *device;
} job;

Group *job_world(void) {
  static const int only_rank = 0;
  static bool is_active = true;
  static Group alone = {
      .id = DDP_GROUP_OF_ONE, .size = 1, .world_ranks = &only_rank, .is_active = &is_active, .active_count = 1};
  return job.world && !job.is_solo ? job.world : &alone;
}

bool job_is_solo(void) { return job.is_solo; }
int job_launched_size(void) { return job.size; }

Group *job_group(int64_t id) {
  if (id == 0 || !job.world || job.is_solo) {
    return job_world();
  }
  if (id == DDP_GROUP_OF_ONE) {
    job.is_solo = true;
    Group *alone = job_world();
    job.is_solo = false;
    return alone;
  }
  REQUIRE(id > 0 && id < job.group_count && job.groups[id], "rank %d is not in this group", job.rank);
  return job.groups[id];
}

Group *job_next_group(const Group *previous) {
  for (int64_t id = previous ? previous->id + 1 : 0; id < job.group_count; id++) {
    if (job.groups[id]) {
      return job.groups[id];
    }
  }
  return NULL;
}

// Gives the next id to a group, or to nothing on a rank outside it.
static int add_group(Group *group) {
  job.groups = (Group **)checked_realloc((void *)job.groups, (size_t)job.group_count + 1, sizeof(Group *));
  job.groups[job.group_count] = group;
  if (group) {
    group->id = job.group_count;
    progress_add_group(group);
  }
  return job.group_count++;
}

// How many processes the launcher says that it started, or NULL.
static const char *announced_size(void) {
  static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
  const char *size = NULL;
  for (size_t i = 0; !size && i < sizeof names / sizeof *names; i++) {
    size = getenv(names[i]);
  }
  return size;
}

static bool has_peers(void) {
  const char *size = announced_size();
  return size ? strcmp(size, "1") != 0 : getenv("PMIX_RANK") != NULL;
}

static void join_peers(double timeout_seconds) {
  int provided = 0, size = 0, ranks_on_host = 0;
  watch_blocking("starting the job");
  watch_start(timeout_seconds);
  MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
  job.uses_mpi = true;
  ending_set_mpi_usable(true);
  REQUIRE(provided >= MPI_THREAD_SERIALIZED, "this MPI library was built without support for threads");
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  REQUIRE(size > 1 || !announced_size(),
          "the launcher started several processes, but MPI sees only this one; start them with the mpirun of the MPI "
          "library that ddp-lua was built with, or with srun --mpi=pmix");

  MPI_Comm host = MPI_COMM_NULL, world = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &job.local_rank);
  MPI_Comm_size(host, &ranks_on_host);
  MPI_Comm_free(&host);
  MPI_Comm_dup(MPI_COMM_WORLD, &world);
  int *everyone = pool_allocate((size_t)size, sizeof(int));
  for (int rank = 0; rank < size; rank++) {
    everyone[rank] = rank;
  }
  job.world = group_new(world, everyone);
  job.rank = job.world->rank;
  progress_start(ranks_on_host, timeout_seconds);
  add_group(job.world);
  job.size = size;
  open_mpi_set_rank(job.rank);
  // Making the world took every rank, so all have mapped the segments of their host.
  open_mpi_unlink_segments();
  inquiry_open();
  watch_blocking(NULL);
}

ddp_status ddp_job_start(const char *device, double timeout_seconds) {
  GUARD_BEGIN;
  REQUIRE(!device || strcmp(device, "cpu") == 0 || strcmp(device, "cuda") == 0,
          "the device is \"%s\", but must be \"cpu\" or \"cuda\"", device);
  job.wanted_device = device ? intern(device) : NULL;
  open_mpi_find_launcher();
  crash_handlers_install(has_peers());
  if (has_peers()) {
    join_peers(timeout_seconds);
  }
  random_set_rank(job.rank);
  device_set_own_gpu(job.local_rank % MAX_GPUS);
  GUARD_END;
}

static void require_same_members(Group *world, const int *ranks, int count) {
  // Each byte says whether a rank's list has that member, or lacks it.
  enum { LISTED = 1, UNLISTED = 2 };
  uint8_t *votes = memset(pool_allocate((size_t)world->size, 1), UNLISTED, (size_t)world->size);
  for (int i = 0; i < count; i++) {
    REQUIRE(ranks[i] >= (i > 0 ? ranks[i - 1] + 1 : 0) && ranks[i] < world->size, "ranks must ascend from 0 to %d",
            world->size - 1);
    votes[ranks[i]] = LISTED;
  }
  Request call = collective_on_host(world, "new_group", votes, world->size, DTYPE_UINT8, COMBINE_BITS);
  call.signature.needs_everyone = true;
  collective_run(world, &call);
  for (int rank = 0; rank < world->size; rank++) {
    REQUIRE(votes[rank] != (LISTED | UNLISTED), "only some ranks list rank %d; all must give the same list", rank);
  }
}

static void resume_progress(void *unused) {
  (void)unused;
  watch_blocking(NULL);
  progress_resume();
}

ddp_status ddp_job_new_group(const int *ranks, int count, int64_t *id) {
  GUARD_BEGIN;
  modes.subject = "dist.new_group";
  Group *world = job_world();
  require_same_members(world, ranks, count);
  *id = DDP_GROUP_OF_ONE;
  if (count > 1) {
    bool is_member = false;
    for (int i = 0; i < count; i++) {
      is_member |= ranks[i] == world->rank;
    }
    MPI_Comm communicator = MPI_COMM_NULL;
    // Setting up blocks inside MPI, which only one thread may use at a time.
    watch_blocking("dist.new_group");
    progress_pause();
    size_t mark = pool_mark();
    pool_defer(resume_progress, NULL);
    MPI_Comm_split(world->communicator, is_member ? 0 : MPI_UNDEFINED, world->rank, &communicator);
    Group *group = is_member ? group_new(communicator, ranks) : NULL;
    pool_drain(mark);
    *id = add_group(group);
  }
  GUARD_END;
}

// It is said in every group at once, so that a rank that waits for this one in any of them learns why.
static void announce_the_end(void) {
  Group **groups = (Group **)pool_allocate((size_t)job.group_count, sizeof(Group *));
  Request **calls = (Request **)pool_allocate((size_t)job.group_count, sizeof(Request *));
  int count = 0;
  for (Group *group = job_next_group(NULL); group; group = job_next_group(group), count++) {
    // After a mismatch in one group, the others still hold their calls until the job is aborted.
    Request *last = calls[count] = checked_calloc(1, sizeof *last);
    *last = collective_on_host(group, "end of the script", NULL, 0, DTYPE_UINT8, COMBINE_BITS);
    last->waits_forever = last->ends_script = true;
    last->signature.needs_everyone = true;
    groups[count] = group;
    collective_start(group, last);
  }
  while (count > 0) {
    int first = progress_wait_for_any(groups, calls, count--);
    collective_conclude(groups[first], calls[first]);
    free(calls[first]);
    groups[first] = groups[count];
    calls[first] = calls[count];
  }
}

ddp_status ddp_job_finish(void) {
  GUARD_BEGIN;
  background_wait(0);
  backend_synchronize_gpus(); // Work that nothing has read may yet turn out to have failed.
  if (job.world) {
    announce_the_end();
    watch_blocking("leaving the job");
    inquiry_close();
    progress_stop();
    while (job.group_count > 0) {
      Group *group = job.groups[--job.group_count];
      if (group) {
        group_free(group);
      }
    }
    job.world = NULL;
    job.uses_mpi = false;
    ending_set_mpi_usable(false);
    open_mpi_hush(); // It would complain that its segments have no names.
    MPI_Finalize();
    watch_stop();
  }
  GUARD_END;
}

void ddp_job_abort(int exit_code) {
  (void)fflush(NULL);
  if (job.uses_mpi) {
    end_job(exit_code);
  }
  exit(exit_code);
}

void ddp_job_exit(int exit_code) {
  (void)fflush(NULL);
  if (job.world) {
    watch_exit(exit_code);
  }
  ddp_job_abort(exit_code);
}

int ddp_job_rank(void) { return job_world()->rank; }
int ddp_job_size(void) { return job_world()->size; }
bool ddp_job_is_solo(void) { return job.is_solo; }
void ddp_job_set_solo(bool is_solo) { job.is_solo = is_solo; }
int ddp_job_local_rank(void) { return job.local_rank; }

// Looking for GPUs loads their libraries, so it waits until a script asks.
static const char *choose_device(void) {
  bool must_use_gpu = job.wanted_device && strcmp(job.wanted_device, "cuda") == 0;
  int gpu_count = must_use_gpu || !job.wanted_device ? backend_gpu_count() : 0;
  if (gpu_count == 0 && !must_use_gpu) {
    return device_name(DEVICE_CPU);
  }
  Device own = gpu_count > 0 ? job.local_rank % gpu_count : 0;
  backend_for(own);
  device_set_own_gpu(own);
  return device_name(own);
}

ddp_status ddp_job_device(const char **device) {
  GUARD_BEGIN;
  modes.subject = "dist.device";
  if (!job.device) {
    job.device = intern(choose_device());
  }
  *device = job.device;
  GUARD_END;
}

void ddp_job_traffic(ddp_traffic *traffic) {
  *traffic = (ddp_traffic){0};
  for (const Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    traffic->collectives += group->traffic.calls;
    traffic->transfers += group->traffic.transfers;
    traffic->bytes += group->traffic.bytes;
  }
}
