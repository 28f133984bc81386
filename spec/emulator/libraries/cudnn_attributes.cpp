// The module reads a bad parameter as "cuDNN cannot do this", and goes on slowly. So a call that can only be the
// caller's mistake is a fault here.
#include "libraries/cudnn_attributes.h"

#include <set>

using namespace emulator;

namespace {

// The attributes from `first` to `last` belong to one descriptor, and have one type.
struct Rule {
  cudnnBackendDescriptorType_t owner;
  int first, last;
  cudnnBackendAttributeType_t type;
};

#define RULE(owner, first, last, type) \
  { CUDNN_BACKEND_##owner##_DESCRIPTOR, CUDNN_ATTR_##first, CUDNN_ATTR_##last, CUDNN_TYPE_##type }
#define ONE(owner, name, type) RULE(owner, owner##_##name, owner##_##name, type)
#define PASS(owner, pass, last) \
  RULE(OPERATION_CONVOLUTION_##owner, OPERATION_CONVOLUTION_##pass##_ALPHA, OPERATION_CONVOLUTION_##pass##_BETA, \
       FLOAT), \
      RULE(OPERATION_CONVOLUTION_##owner, OPERATION_CONVOLUTION_##pass##_ALPHA, OPERATION_CONVOLUTION_##pass##_BETA, \
           DOUBLE), \
      RULE(OPERATION_CONVOLUTION_##owner, OPERATION_CONVOLUTION_##pass##_CONV_DESC, \
           OPERATION_CONVOLUTION_##pass##_##last, BACKEND_DESCRIPTOR)

const Rule RULES[] = {
    ONE(POINTWISE, MODE, POINTWISE_MODE),
    ONE(POINTWISE, MATH_PREC, DATA_TYPE),
    ONE(CONVOLUTION, COMP_TYPE, DATA_TYPE),
    ONE(CONVOLUTION, CONV_MODE, CONVOLUTION_MODE),
    RULE(CONVOLUTION, CONVOLUTION_DILATIONS, CONVOLUTION_SPATIAL_DIMS, INT64),
    ONE(ENGINEHEUR, MODE, HEUR_MODE),
    ONE(ENGINEHEUR, OPERATION_GRAPH, BACKEND_DESCRIPTOR),
    ONE(EXECUTION_PLAN, HANDLE, HANDLE),
    ONE(EXECUTION_PLAN, ENGINE_CONFIG, BACKEND_DESCRIPTOR),
    PASS(FORWARD, FORWARD, Y),
    PASS(BACKWARD_DATA, BWD_DATA, DY),
    PASS(BACKWARD_FILTER, BWD_FILTER, DY),
    RULE(OPERATION_POINTWISE, OPERATION_POINTWISE_PW_DESCRIPTOR, OPERATION_POINTWISE_YDESC, BACKEND_DESCRIPTOR),
    ONE(OPERATIONGRAPH, HANDLE, HANDLE),
    ONE(OPERATIONGRAPH, OPS, BACKEND_DESCRIPTOR),
    ONE(TENSOR, BYTE_ALIGNMENT, INT64),
    ONE(TENSOR, DATA_TYPE, DATA_TYPE),
    RULE(TENSOR, TENSOR_DIMENSIONS, TENSOR_UNIQUE_ID, INT64),
    ONE(TENSOR, IS_VIRTUAL, BOOLEAN),
    ONE(VARIANT_PACK, UNIQUE_IDS, INT64),
    RULE(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, VARIANT_PACK_WORKSPACE, VOID_PTR),
};

size_t size_of(cudnnBackendAttributeType_t type) {
  switch (type) {
  case CUDNN_TYPE_BOOLEAN:
    return sizeof(bool);
  case CUDNN_TYPE_HANDLE:
  case CUDNN_TYPE_INT64:
  case CUDNN_TYPE_DOUBLE:
  case CUDNN_TYPE_VOID_PTR:
  case CUDNN_TYPE_BACKEND_DESCRIPTOR:
    return sizeof(int64_t);
  default:
    return sizeof(int);
  }
}

auto &existing = *new std::set<void *>;

} // namespace

Descriptor &emulator::descriptor_at(cudnnBackendDescriptor_t handle) {
  if (!existing.count(handle)) {
    fault("a cuDNN descriptor was used that was never made, or has been destroyed");
  }
  return *(Descriptor *)handle;
}

const std::vector<char> &Descriptor::bytes_of(int name) const {
  if (!attributes.count(name)) {
    fault("cuDNN needs the attribute %d, which was not set", name);
  }
  return attributes.at(name);
}

const Descriptor &Descriptor::part(int name, cudnnBackendDescriptorType_t part_type) const {
  const Descriptor &found = descriptor_at(value<void *>(name));
  if (!found.is_final || found.type != part_type) {
    fault("cuDNN's attribute %d needs a final descriptor of type %d", name, part_type);
  }
  return found;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *descriptor) {
  *descriptor = new Descriptor{type, false, {}, {}};
  existing.insert(*descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  Descriptor *found = &descriptor_at(descriptor);
  existing.erase(descriptor);
  delete found;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *values) {
  Descriptor &owner = descriptor_at(descriptor);
  for (const Rule &rule : RULES) {
    if (!owner.is_final && count > 0 && rule.owner == owner.type && rule.first <= name && name <= rule.last &&
        rule.type == type) {
      owner.attributes[name].assign((const char *)values, (const char *)values + count * size_of(type));
      return CUDNN_STATUS_SUCCESS;
    }
  }
  fault("a cuDNN descriptor of type %d is final, or takes no attribute %d of type %d", owner.type, name, type);
}
