#include "backend/cuda/index_errors.h"

#include <stdlib.h>

#include "kernels/cuda/primitives.h"

// The words of a check, which must outlast its call. There are only as many as operators have index arguments.
typedef struct Origin {
  IndexCheck check;
  struct Origin *next;
} Origin;

static Origin *origins;

static struct { IndexFault *on_host, *on_device; } faults[MAX_GPUS];

static const IndexCheck *lasting(const IndexCheck *check) {
  for (const Origin *origin = origins; origin; origin = origin->next) {
    const IndexCheck *known = &origin->check;
    if (known->subject == check->subject && known->argument == check->argument && known->things == check->things &&
        known->complaint == check->complaint && known->range.ignored == check->range.ignored) {
      return known;
    }
  }
  Origin *origin = malloc(sizeof *origin);
  if (!origin) {
    cuda_fail("out of memory on the host");
  }
  *origin = (Origin){*check, origins};
  origins = origin;
  return &origin->check;
}

void cuda_check_indices(const Array *indices, const IndexCheck *check) {
  int gpu = cuda_gpu->index;
  if (!faults[gpu].on_device) {
    CUDA_CHECK(cudaHostAlloc((void **)&faults[gpu].on_host, sizeof(IndexFault), cudaHostAllocMapped));
    faults[gpu].on_host->is_set = 0;
    CUDA_CHECK(cudaHostGetDevicePointer((void **)&faults[gpu].on_device, faults[gpu].on_host, 0));
  }
  cuda_find_bad_index(indices, check->range, lasting(check), faults[gpu].on_device);
}

void cuda_raise_index_fault(void) {
  IndexFault *fault = faults[cuda_gpu->index].on_host;
  if (fault && fault->is_set) {
    fault->is_set = 0;
    IndexCheck check = *(const IndexCheck *)fault->origin;
    check.range.limit = fault->limit;
    cuda_host->fail_index(&check, fault->position, fault->value);
  }
}

bool cuda_has_index_fault(Device device) {
  const volatile IndexFault *fault = faults[device].on_host;
  return fault && fault->is_set;
}
