#include "comm/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/devices.h"
#include "comm/collective.h"
#include "comm/progress.h"
#include "core/random.h"

static struct {
  Group *world; // NULL while this process is alone.
  bool uses_mpi;
  int rank, local_rank;
  const char *wanted_device;
  const char *device;
} job;

Group *job_world(void) {
  static Group alone = {.size = 1};
  return job.world ? job.world : &alone;
}

static bool has_peers(void) {
  static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    const char *size = getenv(sizes[i]);
    if (size) {
      return strcmp(size, "1") != 0;
    }
  }
  return getenv("PMIX_RANK") != NULL;
}

static void join_peers(double timeout_seconds) {
  int provided = 0, size = 0, ranks_on_host = 0;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
  job.uses_mpi = true;
  REQUIRE(provided >= MPI_THREAD_SERIALIZED, "this MPI library was built without support for threads");
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  REQUIRE(size > 1 || getenv("PMIX_RANK"),
          "the launcher started several processes, but MPI sees only this one; start them with the mpirun of the MPI "
          "library that ddp-lua was built with, or with srun --mpi=pmix");

  MPI_Comm host = MPI_COMM_NULL, world = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &job.local_rank);
  MPI_Comm_size(host, &ranks_on_host);
  MPI_Comm_free(&host);
  MPI_Comm_dup(MPI_COMM_WORLD, &world);
  job.world = group_new(world);
  job.rank = job.world->rank;
  progress_start(ranks_on_host, timeout_seconds);
  progress_add_group(job.world);
}

ddp_status ddp_job_start(const char *device, double timeout_seconds) {
  GUARD_BEGIN;
  REQUIRE(!device || strcmp(device, "cpu") == 0 || strcmp(device, "cuda") == 0,
          "the device is \"%s\", but must be \"cpu\" or \"cuda\"", device);
  job.wanted_device = device ? intern(device) : NULL;
  if (has_peers()) {
    join_peers(timeout_seconds);
  }
  random_set_rank(job.rank);
  device_set_own_gpu(job.local_rank % MAX_GPUS);
  GUARD_END;
}

ddp_status ddp_job_finish(void) {
  GUARD_BEGIN;
  if (job.world) {
    Request last = collective_on_host(job.world, "end of the script", NULL, 0, DTYPE_UINT8, COMBINE_BITS);
    last.site = NULL;
    last.waits_forever = true;
    collective_run(job.world, &last);
    progress_stop();
    group_free(job.world);
    job.world = NULL;
    job.uses_mpi = false;
    MPI_Finalize();
  }
  GUARD_END;
}

void ddp_job_abort(int exit_code) {
  (void)fflush(NULL);
  if (job.uses_mpi) {
    progress_stop();
    MPI_Abort(MPI_COMM_WORLD, exit_code);
  }
  exit(exit_code);
}

int ddp_job_rank(void) { return job_world()->rank; }
int ddp_job_size(void) { return job_world()->size; }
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
  const Traffic *counted = &job_world()->traffic;
  *traffic = (ddp_traffic){.collectives = counted->calls, .transfers = counted->transfers, .bytes = counted->bytes};
}

ddp_status ddp_job_combine_number(const char *name, ddp_combination how, double *number) {
  GUARD_BEGIN;
  Request call = collective_on_host(job_world(), name, number, 1, DTYPE_FLOAT64, (Combination)how);
  collective_run(job_world(), &call);
  GUARD_END;
}

ddp_status ddp_job_broadcast_bytes(const char *name, void *data, int64_t bytes, int root) {
  GUARD_BEGIN;
  Request call = collective_on_host(job_world(), name, data, bytes, DTYPE_UINT8, COMBINE_ROOT);
  collective_set_root(job_world(), &call, root);
  collective_run(job_world(), &call);
  GUARD_END;
}

ddp_status ddp_job_barrier(void) {
  GUARD_BEGIN;
  Request call = collective_on_host(job_world(), "barrier", NULL, 0, DTYPE_UINT8, COMBINE_BITS);
  collective_run(job_world(), &call);
  GUARD_END;
}
