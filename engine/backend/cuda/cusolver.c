#include "backend/cuda/cusolver.h"

#include <dlfcn.h>

#include "backend/cuda/host.h"

#define TEXT_OF(number) #number
#define LIBRARY_NAME(version) "libcusolver.so." TEXT_OF(version)

static void *symbol(const char *name) {
  static void *library;
  library = library ? library : dlopen(LIBRARY_NAME(CUSOLVER_VER_MAJOR), RTLD_NOW | RTLD_LOCAL);
  void *address = library ? dlsym(library, name) : NULL;
  if (!address) {
    cuda_fail("cuSOLVER cannot be loaded (%s); it is part of the CUDA toolkit, so add its folder to LD_LIBRARY_PATH",
              dlerror());
  }
  return address;
}

const Cusolver *cuda_cusolver(void) {
  static Cusolver routines;
  static bool is_loaded;
  if (!is_loaded) {
#define LOAD(name) \
  *(void **)&routines.S##name = symbol("cusolverDnS" #name); \
  *(void **)&routines.D##name = symbol("cusolverDnD" #name);
    CUSOLVER_ROUTINES(LOAD)
    is_loaded = true;
  }
  return &routines;
}

void cuda_check_cusolver(cusolverStatus_t status, const char *routine) {
  if (status == CUSOLVER_STATUS_ALLOC_FAILED) {
    cuda_fail_status(cudaErrorMemoryAllocation, routine);
  }
  if (status != CUSOLVER_STATUS_SUCCESS) {
    cuda_fail("cuSOLVER's %s failed on cuda:%d with status %d", routine, cuda_gpu->index, (int)status);
  }
}

cusolverDnHandle_t cuda_cusolver_handle(void) {
  static cusolverDnHandle_t handles[MAX_GPUS];
  if (!handles[cuda_gpu->index]) {
    __typeof__(&cusolverDnCreate) create = NULL;
    __typeof__(&cusolverDnSetStream) set_stream = NULL;
    *(void **)&create = symbol("cusolverDnCreate");
    *(void **)&set_stream = symbol("cusolverDnSetStream");
    cusolverDnHandle_t handle = NULL;
    cuda_check_cusolver(create(&handle), "cusolverDnCreate");
    cuda_check_cusolver(set_stream(handle, cuda_gpu->stream), "cusolverDnSetStream");
    handles[cuda_gpu->index] = handle;
  }
  return handles[cuda_gpu->index];
}
