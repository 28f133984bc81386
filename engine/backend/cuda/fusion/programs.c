// A compilation takes as long as many thousands of launches. So a pass is interpreted until it has come back a few
// times, and only then gets a kernel of its own, from the disk or from NVRTC.
#include "backend/cuda/fusion/programs.h"

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/fusion/compiler.h"
#include "backend/cuda/fusion/source.h"
#include "backend/cuda/host.h"
#include "backend/cuda/plans.h"
#include "kernels/cuda/fusion/interpreter.h"
#include "kernels/cuda/fusion/planning.h"

enum { DEFAULT_INTERPRETED_RUNS = 2, LOG_BYTES = 2048 };

// ---- The driver, whose calls load a kernel in all versions of CUDA ----

#define DRIVER_CALLS(X) X(ModuleLoadData) X(ModuleGetFunction) X(ModuleUnload) X(LaunchKernel) X(GetErrorString)
#define DECLARE(name) __typeof__(&cu##name) name;
static struct { DRIVER_CALLS(DECLARE) } driver;

static void find_driver_call(const char *name, void **call) {
#if CUDART_VERSION >= 12050
  CUDA_CHECK(cudaGetDriverEntryPointByVersion(name, call, 12000, cudaEnableDefault, NULL));
#else
  CUDA_CHECK(cudaGetDriverEntryPoint(name, call, cudaEnableDefault, NULL));
#endif
  if (!*call) {
    cuda_fail("the NVIDIA driver has no %s; update it", name);
  }
}

static void find_driver(void) {
#define FIND(name) find_driver_call("cu" #name, (void **)&driver.name);
  if (!driver.GetErrorString) {
    DRIVER_CALLS(FIND)
  }
}

static const char *driver_message(CUresult status) {
  const char *message = NULL;
  return driver.GetErrorString(status, &message) == CUDA_SUCCESS ? message : "an unknown error";
}

// ---- Kernels ----

typedef struct Kernel {
  XXH128_hash_t key; // Of the PassCode and the GPU.
  CUmodule module;
  CUfunction function;
  int gpu;
  bool has_failed;
  long runs;
} Kernel;

// A full cache is emptied. Its kernels may still be queued.
static void release(void *plan) {
  Kernel *kernel = plan;
  if (kernel->module) {
    cuda_host_waits++;
    cudaStreamSynchronize(cuda_gpus[kernel->gpu].stream);
    driver.ModuleUnload(kernel->module);
  }
}

static bool load(Kernel *kernel, KernelImage image, char *log) {
  CUmodule module = NULL;
  CUresult status = driver.ModuleLoadData(&module, image.data);
  if (status == CUDA_SUCCESS) {
    status = driver.ModuleGetFunction(&kernel->function, module, PASS_KERNEL_NAME);
    if (status == CUDA_SUCCESS) {
      kernel->module = module;
      kernel->gpu = cuda_gpu->index;
      return true;
    }
    driver.ModuleUnload(module);
  }
  snprintf(log, LOG_BYTES, "the driver cannot load it: %s", driver_message(status));
  return false;
}

static bool build(Kernel *kernel, const char *source, char *log) {
  XXH128_hash_t key = compiler_key(source);
  KernelImage image = kernel_cache_read(key);
  bool is_loaded = image.data && load(kernel, image, log);
  cuda_stats.cached_kernels += is_loaded;
  if (!is_loaded) {
    free(image.data);
    image = compiler_compile(source, log, LOG_BYTES);
    is_loaded = image.data && load(kernel, image, log);
    if (is_loaded) {
      cuda_stats.compiled_kernels++;
      kernel_cache_write(key, image);
    }
  }
  free(image.data);
  return is_loaded;
}

// The interpreter gives the same results, so a failure is no reason to end a job.
static void try_to_build(Kernel *kernel, const PassCode *code) {
  static bool has_warned;
  find_driver();
  char log[LOG_BYTES] = "out of host memory";
  char *source = pass_source(code);
  kernel->has_failed = !source || !build(kernel, source, log);
  free(source);
  if (kernel->has_failed && !has_warned) {
    has_warned = true;
    (void)fprintf(stderr, "ddp-lua: warning: a fused program cannot be compiled, so a slower kernel runs: %s\n", log);
  }
}

static long interpreted_runs(void) {
  const char *text = getenv("DDP_COMPILE_AFTER");
  if (!text || !text[0]) {
    return DEFAULT_INTERPRETED_RUNS;
  }
  char *end = NULL;
  long runs = strtol(text, &end, 10);
  if (*end || runs < 0) {
    cuda_fail("DDP_COMPILE_AFTER is \"%s\", but must be a number of runs, from 0", text);
  }
  return runs;
}

static void run_pass(const Pass *pass) {
  static PlanCache kernels = {.key_bytes = sizeof(XXH128_hash_t), .plan_bytes = sizeof(Kernel), .release = release};
  size_t code_bytes = offsetof(PassCode, instructions) + pass->code.instruction_count * sizeof(Instruction);
  XXH128_hash_t key = XXH3_128bits_withSeed(&pass->code, code_bytes, (XXH64_hash_t)cuda_gpu->index);
  Kernel *kernel = plan_for(&kernels, &key);
  if (!kernel->module && !kernel->has_failed && kernel->runs++ >= interpreted_runs()) {
    try_to_build(kernel, &pass->code);
  }
  if (!kernel->module) {
    cuda_stats.interpreted_launches++;
    cuda_interpret(pass);
    return;
  }
  void *parameters[] = {(void *)&pass->geometry, (void *)pass->arrays, (void *)pass->numbers};
  cuda_launch_count++;
  CUresult status = driver.LaunchKernel(kernel->function, pass->blocks, pass->shares, 1, PASS_THREADS, 1, 1,
                                        pass->shared_bytes, cuda_gpu->stream, parameters, NULL);
  cuda_check((cudaError_t)status, "a fused kernel's launch"); // The two sets of errors share their numbers.
}

static void run(const Program *program) { cuda_for_each_pass(program, run_pass); }

const FusionKernels *cuda_fusion_kernels(const char **reason) {
  // Deferring costs the host less than a launch does, so it pays for all but the smallest tensors.
  static const FusionKernels kernels = {.run = run, .least_elements = PASS_THREADS};
  *reason = compiler_load();
  return *reason ? NULL : &kernels;
}
