#include "backend/loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/error.h"

#define MODULE_FILE "libddp-cuda.so"

// Where libraries are installed: absolute, or as seen from the executable's folder.
#ifndef DDP_LIBRARY_FOLDER
#define DDP_LIBRARY_FOLDER "../lib"
#endif
static const char LIBRARY_FOLDER[] = DDP_LIBRARY_FOLDER;

PRINTF_LIKE(2) static const Module *refuse(const char **reason, const char *format, ...) {
  static char text[2 * PATH_MAX];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  *reason = text;
  return NULL;
}

// The folder of the file that holds the engine: the executable, or libddp.
static bool find_own_folder(char folder[PATH_MAX]) {
  Dl_info symbol;
  struct link_map *file = NULL;
  bool is_library = dladdr1(LIBRARY_FOLDER, &symbol, (void **)&file, RTLD_DL_LINKMAP) && *file->l_name;
  char *slash = realpath(is_library ? file->l_name : "/proc/self/exe", folder) ? strrchr(folder, '/') : NULL;
  if (slash) {
    *slash = '\0';
  }
  return slash != NULL;
}

// It lies beside libddp, and in a build also beside the executable.
static bool find_module(char *path, size_t size) {
  char folder[PATH_MAX];
  if (!find_own_folder(folder)) {
    return false;
  }
  snprintf(path, size, "%s/" MODULE_FILE, folder);
  if (access(path, F_OK) != 0) {
    snprintf(path, size, "%s/%s/" MODULE_FILE, LIBRARY_FOLDER[0] == '/' ? "" : folder, LIBRARY_FOLDER);
  }
  return access(path, F_OK) == 0;
}

const Module *module_load(const ModuleHost *host, const char **reason) {
  char found[PATH_MAX + sizeof LIBRARY_FOLDER + sizeof "//" MODULE_FILE];
  const char *path = getenv("DDP_CUDA_MODULE");
  if (!path || !*path) {
    // The module brings in hundreds of megabytes of libraries, which are of no use without a driver.
    if (!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL)) {
      return refuse(reason, "this machine has no NVIDIA driver (libcuda.so.1); install one");
    }
    if (!find_module(found, sizeof found)) {
      return refuse(reason, "there is no " MODULE_FILE " with this ddp-lua; build with the CUDA toolkit, cuDNN and "
                            "NCCL (-DDDP_CUDA=REQUIRED), or name the file in DDP_CUDA_MODULE");
    }
    path = found;
  }
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    return refuse(reason, "the CUDA module cannot be loaded (%s); check DDP_CUDA_MODULE and LD_LIBRARY_PATH",
                  dlerror());
  }
  ModuleEntry *entry = (ModuleEntry *)dlsym(library, MODULE_ENTRY_NAME);
  const Module *module = entry ? entry(MODULE_VERSION, host) : NULL;
  return module ? module : refuse(reason, "%s is not the CUDA module of this ddp-lua; build both together", path);
}
