// Small CUDA programs that check the emulator itself.
#ifndef DDP_EMULATOR_FAULTS_CASES_H
#define DDP_EMULATOR_FAULTS_CASES_H

#include <cuda_runtime.h>
#include <initializer_list>
#include <stdio.h>

struct Case {
  const char *name;
  void (*run)();
};

// Each list ends with a null name.
extern const Case kernel_cases[], stream_cases[];

extern bool is_planted;

// Prints the call's status and ends the program, unless it succeeded.
#define MUST(call) \
  if (int status = (call)) { \
    printf("status %d\n", status); \
    exit(0); \
  }

// Device memory that holds 1, 2, 3 and so on.
inline float *counting(int count) {
  float values[1024], *data = nullptr;
  for (int i = 0; i < count; i++) {
    values[i] = (float)(i + 1);
  }
  MUST(cudaMalloc((void **)&data, count * sizeof(float)))
  MUST(cudaMemcpy(data, values, count * sizeof(float), cudaMemcpyHostToDevice))
  MUST(cudaDeviceSynchronize())
  return data;
}

inline void show(const float *data, int count = 1, cudaStream_t stream = nullptr) {
  float values[1024];
  MUST(cudaMemcpyAsync(values, data, count * sizeof(float), cudaMemcpyDeviceToHost, stream))
  for (int i = 0; i < count; i++) {
    printf(i + 1 < count ? "%g " : "%g\n", isnan(values[i]) ? NAN : values[i]);
  }
}

inline void start(void (*kernel)(float *, bool), float *data, dim3 grid, dim3 block, size_t shared_bytes = 0,
                  cudaStream_t stream = nullptr) {
  void *arguments[] = {&data, &is_planted};
  MUST(cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream))
}

#endif
