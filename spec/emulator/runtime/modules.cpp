// Loads and launches the images that the stand-in for NVRTC makes.
#include <dlfcn.h>
#include <list>
#include <string>
#include <unistd.h>

#include "cuda.h"
#include "runtime/images.h"
#include "runtime/parts.h"

using namespace emulator;

extern "C" void __tsan_read_range(void *address, size_t bytes);
extern "C" void __tsan_write_range(void *address, size_t bytes);
extern "C" void __ubsan_handle_type_mismatch_v1(const void *site, void *address);

struct CUfunc_st {
  Kernel kernel;
  int device;
};

struct CUmod_st {
  void *library;
  int device;
  std::list<CUfunc_st> functions;
};

CUresult cuGetErrorString(CUresult error, const char **message) {
  *message =
      error == CUDA_ERROR_INVALID_IMAGE ? "device kernel image is invalid" : cudaGetErrorString((cudaError_t)error);
  return CUDA_SUCCESS;
}

static void *open_library(const void *data, size_t bytes) {
  const char *folder = getenv("TMPDIR");
  std::string path = std::string(folder && folder[0] ? folder : "/tmp") + "/ddp-kernel-XXXXXX";
  int file = mkstemp(path.data());
  if (file < 0 || write(file, data, bytes) != (ssize_t)bytes || close(file) != 0) {
    fault("%s cannot be written", path.c_str());
  }
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  unlink(path.c_str());
  if (!library) {
    fault("a compiled kernel cannot be loaded: %s", dlerror());
  }
  return library;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  const auto *header = (const ImageHeader *)image;
  if (header->magic != ImageHeader::MAGIC) {
    return CUDA_ERROR_INVALID_IMAGE;
  }
  int capability = capability_of(current_device());
  if (header->architecture > capability || (!header->is_ptx && header->architecture / 10 != capability / 10)) {
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  }
  *module = new CUmod_st{open_library(header + 1, header->bytes), current_device(), {}};
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  static const Imports imports = {&threadIdx,
                                  &blockIdx,
                                  &blockDim,
                                  &gridDim,
                                  dynamic_shared,
                                  barrier,
                                  meet_warp,
                                  check_atomic,
                                  __tsan_read_range,
                                  __tsan_write_range,
                                  __ubsan_handle_type_mismatch_v1};
  auto *describe = (Describer *)dlsym(module->library, (std::string("describe_") + name).c_str());
  if (!describe) {
    return CUDA_ERROR_NOT_FOUND;
  }
  *function = &module->functions.emplace_back(CUfunc_st{describe(imports), module->device});
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  dlclose(module->library);
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, cudaStream_t stream,
                        void **parameters, void ** /*extra*/) {
  if (function->device != current_device()) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  return (CUresult)launch(function->kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, parameters,
                          shared_bytes, stream);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **call, unsigned /*version*/,
                                             unsigned long long /*flags*/, void * /*outcome*/) {
#define ENTRY(call) \
  { #call, (void *)call }
  static const std::pair<const char *, void *> entries[] = {ENTRY(cuGetErrorString), ENTRY(cuModuleLoadData),
                                                            ENTRY(cuModuleGetFunction), ENTRY(cuModuleUnload),
                                                            ENTRY(cuLaunchKernel)};
  *call = nullptr;
  for (const auto &[known, address] : entries) {
    *call = strcmp(known, name) == 0 ? address : *call;
  }
  return cudaSuccess;
}
