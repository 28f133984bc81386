#include "comm/lifecycle.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/devices.h"
#include "comm/background.h"
#include "comm/channel.h"
#include "comm/collective.h"
#include "comm/job.h"
#include "comm/launcher.h"
#include "comm/progress.h"
#include "comm/watchdog/abort.h"
#include "comm/watchdog/crash.h"
#include "comm/watchdog/query.h"
#include "comm/watchdog/watchdog.h"
#include "core/random.h"

static bool uses_mpi;

static void start_mpi(double timeout_seconds) {
  int provided = 0, size = 0, local_rank = 0, ranks_on_host = 0;
  watchdog_set_task("starting the job");
  watchdog_start(timeout_seconds);
  MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
  uses_mpi = true;
  abort_set_mpi_usable(true);
  REQUIRE(provided >= MPI_THREAD_SERIALIZED, "this MPI library was built without support for threads");
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  REQUIRE(size > 1 || !launcher_announces_size(),
          "the launcher started several processes, but MPI sees only this one; start them with the mpirun of the MPI "
          "library that ddp-lua was built with, or with srun --mpi=pmix");

  MPI_Comm host = MPI_COMM_NULL, world = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &local_rank);
  MPI_Comm_size(host, &ranks_on_host);
  MPI_Comm_free(&host);
  MPI_Comm_dup(MPI_COMM_WORLD, &world);
  int *everyone = pool_allocate((size_t)size, sizeof(int));
  for (int rank = 0; rank < size; rank++) {
    everyone[rank] = rank;
  }
  Group *group = group_new(world, everyone);
  progress_start(ranks_on_host, timeout_seconds);
  job_set_world(group, local_rank);
  launcher_set_rank(group->rank);
  // Making the world took every rank, so all have mapped the segments of their host.
  launcher_unlink_segments();
  query_open();
  watchdog_set_task(NULL);
}

void job_start(const char *device, double timeout_seconds) {
  job_want_device(device);
  launcher_find();
  launcher_tie_children();
  crash_handlers_install(launcher_started_peers());
  if (launcher_started_peers()) {
    start_mpi(timeout_seconds);
  } else if (launcher_pid()) {
    watchdog_start(timeout_seconds); // A single rank has only its launcher to watch.
  }
  random_set_rank(job_world()->rank);
  device_set_own_gpu_finder(job_own_gpu);
}

static void require_same_members(Group *world, const int *ranks, int count) {
  // Each byte says whether a rank's list has that member, or lacks it.
  enum { LISTED = 1, UNLISTED = 2 };
  uint8_t *listed_by_any = memset(pool_allocate((size_t)world->size, 1), UNLISTED, (size_t)world->size);
  for (int i = 0; i < count; i++) {
    REQUIRE(ranks[i] >= (i > 0 ? ranks[i - 1] + 1 : 0) && ranks[i] < world->size, "ranks must ascend from 0 to %d",
            world->size - 1);
    listed_by_any[ranks[i]] = LISTED;
  }
  Request call = collective_on_host(world, "new_group", listed_by_any, world->size, DTYPE_UINT8, REDUCE_OP_BITWISE_OR);
  call.signature.needs_everyone = true;
  collective_run(world, &call);
  for (int rank = 0; rank < world->size; rank++) {
    REQUIRE(listed_by_any[rank] != (LISTED | UNLISTED), "only some ranks list rank %d; all must give the same list",
            rank);
  }
}

static void resume_progress(void *unused) {
  (void)unused;
  watchdog_set_task(NULL);
  progress_resume();
}

int64_t job_new_group(const int *ranks, int count) {
  Group *world = job_world();
  require_same_members(world, ranks, count);
  if (count <= 1) {
    return DDP_GROUP_OF_ONE;
  }
  bool is_member = false;
  for (int i = 0; i < count; i++) {
    is_member |= ranks[i] == world->rank;
  }
  MPI_Comm communicator = MPI_COMM_NULL;
  // Setting up blocks inside MPI, which only one thread may use at a time.
  watchdog_set_task("dist.new_group");
  progress_pause();
  size_t mark = pool_mark();
  pool_defer(resume_progress, NULL);
  MPI_Comm_split(world->communicator, is_member ? 0 : MPI_UNDEFINED, world->rank, &communicator);
  Group *group = is_member ? group_new(communicator, ranks) : NULL;
  pool_drain(mark);
  return job_add_group(group);
}

// The call is made in every group at once, so that a rank that waits for this one in any of them learns why.
static void exchange_end_of_script(void) {
  Group **groups = (Group **)pool_allocate((size_t)job_group_count(), sizeof(Group *));
  Request **calls = (Request **)pool_allocate((size_t)job_group_count(), sizeof(Request *));
  int count = 0;
  for (Group *group = job_next_group(NULL); group; group = job_next_group(group), count++) {
    // After a mismatch in one group, the others still hold their calls until the job is aborted.
    Request *last = calls[count] = checked_calloc(1, sizeof *last);
    *last = collective_without_data(group, "end of the script");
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

void job_finish(void (*last_calls)(void)) {
  background_wait(0);
  backend_synchronize_gpus(); // Work that nothing has read may yet turn out to have failed.
  if (job_group_count() > 0) {
    exchange_end_of_script();
    last_calls();
    watchdog_set_task("leaving the job");
    query_close();
    progress_stop();
    channels_free();
    job_free_groups();
    uses_mpi = false;
    abort_set_mpi_usable(false);
    launcher_restore_segment_names();
    MPI_Finalize();
  }
  watchdog_stop();
  launcher_release_children();
}

void job_abort(int exit_code) {
  (void)fflush(NULL);
  if (uses_mpi) {
    abort_all_ranks(exit_code);
  }
  exit(exit_code);
}

void job_exit(int exit_code) {
  (void)fflush(NULL);
  if (job_group_count() > 0) {
    watchdog_exit(exit_code);
  }
  job_abort(exit_code);
}
