// The descriptors of cuDNN's graph API, as sets of typed attributes.
#ifndef DDP_EMULATOR_LIBRARIES_CUDNN_ATTRIBUTES_H
#define DDP_EMULATOR_LIBRARIES_CUDNN_ATTRIBUTES_H

#include <cstring>
#include <map>
#include <vector>

#include "libraries/convolution.h"

namespace emulator {

struct Engine;

// An operation graph, and then how it will run.
struct Work {
  Convolution convolution;
  int64_t ids[ROLE_COUNT], alignments[ROLE_COUNT];
  bool is_supported;
  int device;
  const Engine *engine;
};

struct Descriptor {
  cudnnBackendDescriptorType_t type;
  bool is_final;
  std::map<int, std::vector<char>> attributes;
  Work work;

  // A fault unless it was set.
  const std::vector<char> &bytes_of(int name) const;

  template <typename T> std::vector<T> list(int name) const {
    std::vector<T> values(bytes_of(name).size() / sizeof(T));
    memcpy(values.data(), bytes_of(name).data(), values.size() * sizeof(T));
    return values;
  }
  template <typename T> T value(int name) const { return list<T>(name).at(0); }

  // A fault unless that descriptor still exists, is final, and has this type.
  const Descriptor &part(int name, cudnnBackendDescriptorType_t part_type) const;
};

// A fault unless it exists.
Descriptor &descriptor_at(cudnnBackendDescriptor_t handle);

} // namespace emulator

#endif
