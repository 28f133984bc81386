#include "backend/cuda/fusion/compiler.h"

#include <dlfcn.h>
#include <limits.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "backend/cuda/fusion/source.h"
#include "kernels/cuda/runtime.h"

#ifndef NVRTC_LIBRARY
#define NVRTC_LIBRARY "libnvrtc.so.%d", CUDART_VERSION / 1000
#endif

#define NVRTC_CALLS(X) \
  X(Version) \
  X(GetNumSupportedArchs) \
  X(GetSupportedArchs) \
  X(GetErrorString) \
  X(CreateProgram) \
  X(CompileProgram) \
  X(DestroyProgram) X(GetProgramLogSize) X(GetProgramLog) X(GetCUBINSize) X(GetCUBIN) X(GetPTXSize) X(GetPTX)

#define DECLARE(name) __typeof__(&nvrtc##name) name;
static struct { NVRTC_CALLS(DECLARE) } nvrtc;

enum { MOST_ARCHITECTURES = 128, TEXT_BYTES = 512 };

static int architectures[MOST_ARCHITECTURES], architecture_count; // In ascending order.

// A patch release has the same version, but is another file.
static char identity[TEXT_BYTES];

// NVRTC opens this library by name when it compiles, and searches neither its own folder nor the module's. One that is
// loaded already serves that name.
static void load_builtins_beside(const char *file, int major, int minor) {
  const char *slash = strrchr(file, '/');
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d", slash ? (int)(slash + 1 - file) : 0, file, major,
           minor);
  dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

static bool set_up(void) {
  int major = 0, minor = 0;
  bool has_answered = nvrtc.Version(&major, &minor) == NVRTC_SUCCESS &&
                      nvrtc.GetNumSupportedArchs(&architecture_count) == NVRTC_SUCCESS &&
                      architecture_count <= MOST_ARCHITECTURES &&
                      nvrtc.GetSupportedArchs(architectures) == NVRTC_SUCCESS;
  Dl_info library;
  struct stat file = {0};
  if (dladdr(*(void **)&nvrtc.Version, &library)) {
    stat(library.dli_fname, &file);
    load_builtins_beside(library.dli_fname, major, minor);
  }
  snprintf(identity, sizeof identity, "%d.%d %lld %lld", major, minor, (long long)file.st_size,
           (long long)file.st_mtime);
  return has_answered;
}

const char *compiler_load(void) {
  static char reason[TEXT_BYTES];
  char name[TEXT_BYTES];
  snprintf(name, sizeof name, NVRTC_LIBRARY);
  const char *named = getenv("DDP_NVRTC");
  void *library = dlopen(named && named[0] ? named : name, RTLD_LAZY | RTLD_LOCAL);
  bool has_all = library != NULL;
#define LOAD(name) has_all = has_all && (*(void **)&nvrtc.name = dlsym(library, "nvrtc" #name));
  NVRTC_CALLS(LOAD)
  if (has_all && set_up()) {
    return NULL;
  }
  snprintf(reason, sizeof reason,
           "NVRTC cannot be loaded (%s); it is part of the CUDA toolkit, so add its folder to LD_LIBRARY_PATH, or name "
           "its file in DDP_NVRTC",
           has_all ? "it does not tell its version" : dlerror());
  return reason;
}

// Products and sums stay apart, as in the kernels of single operators: no result depends on what was fused.
static const char *const FIXED_OPTIONS[] = {"--std=c++17", "--fmad=false"};

typedef struct Target {
  bool is_ptx;
  char option[sizeof "--gpu-architecture=compute_" + sizeof "2147483647"];
} Target;

// A GPU that NVRTC does not know gets PTX for an earlier one.
static Target current_target(void) {
  int chosen = cuda_gpu->capability;
  for (int i = 0; i < architecture_count && architectures[i] <= cuda_gpu->capability; i++) {
    chosen = architectures[i];
  }
  Target target = {.is_ptx = chosen != cuda_gpu->capability};
  snprintf(target.option, sizeof target.option, "--gpu-architecture=%s_%d", target.is_ptx ? "compute" : "sm", chosen);
  return target;
}

static XXH128_hash_t hash_after(XXH128_hash_t earlier, const char *text) {
  XXH128_hash_t both[] = {earlier, XXH3_128bits(text, strlen(text))};
  return XXH3_128bits(both, sizeof both);
}

XXH128_hash_t compiler_key(const char *source) {
  Target target = current_target();
  XXH128_hash_t key = hash_after(hash_after(hash_after((XXH128_hash_t){0}, identity), target.option), source);
  for (size_t i = 0; i < sizeof FIXED_OPTIONS / sizeof *FIXED_OPTIONS; i++) {
    key = hash_after(key, FIXED_OPTIONS[i]);
  }
  for (int i = 0; i < pass_header_count; i++) {
    key = hash_after(key, pass_header_texts[i]);
  }
  return key;
}

static KernelImage output_of(nvrtcProgram program, __typeof__(nvrtc.GetPTXSize) get_size,
                             __typeof__(nvrtc.GetPTX) get) {
  KernelImage output = {0};
  if (get_size(program, &output.bytes) == NVRTC_SUCCESS && output.bytes > 0) {
    output.data = malloc(output.bytes);
  }
  if (output.data && get(program, output.data) != NVRTC_SUCCESS) {
    free(output.data);
    output.data = NULL;
  }
  return output;
}

KernelImage compiler_compile(const char *source, char *log, size_t log_bytes) {
  nvrtcProgram program = NULL;
  nvrtcResult status = nvrtc.CreateProgram(&program, source, PASS_KERNEL_NAME ".cu", pass_header_count,
                                           pass_header_texts, pass_header_names);
  if (status != NVRTC_SUCCESS) {
    snprintf(log, log_bytes, "%s", nvrtc.GetErrorString(status));
    return (KernelImage){0};
  }
  Target target = current_target();
  const char *options[] = {FIXED_OPTIONS[0], FIXED_OPTIONS[1], target.option};
  status = nvrtc.CompileProgram(program, sizeof options / sizeof *options, options);
  KernelImage image = {0}, messages = output_of(program, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog);
  if (status == NVRTC_SUCCESS) {
    image = target.is_ptx ? output_of(program, nvrtc.GetPTXSize, nvrtc.GetPTX)
                          : output_of(program, nvrtc.GetCUBINSize, nvrtc.GetCUBIN);
  }
  snprintf(log, log_bytes, "%s\n%s", nvrtc.GetErrorString(status), messages.data ? messages.data : "");
  free(messages.data);
  nvrtc.DestroyProgram(&program);
  return image;
}
