// What the instructions of a pass do to one value. A dtype that is a constant costs no branch.
#ifndef DDP_KERNELS_CUDA_FUSION_VALUES_CUH
#define DDP_KERNELS_CUDA_FUSION_VALUES_CUH

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/fusion/pass.h"
#include "kernels/math/special.h"

// Unlike load_as and store_as, these use the GPU's instructions for 16-bit values.
template <typename T> DEVICE T read_value(const void *data, DType dtype, int64_t offset) {
  return dtype == DTYPE_FLOAT16 ? (T)load((const Float16 *)data + offset) : load_as<T>(data, dtype, offset);
}

template <typename T> DEVICE void write_value(void *data, DType dtype, int64_t offset, T value) {
  if (dtype == DTYPE_FLOAT16) {
    store((Float16 *)data + offset, (float)value);
  } else if (dtype == DTYPE_BFLOAT16) {
    store((BFloat16 *)data + offset, (float)value);
  } else {
    store_as(data, dtype, offset, value);
  }
}

#define STORED_MEMBER(name, enumerator, Stored, Own, unused) Stored of_##name;
union AnyElement {
  ELEMENT_TYPES(STORED_MEMBER, )
};
#undef STORED_MEMBER

template <typename T, typename From> DEVICE T convert_through(DType dtype, From value) {
  AnyElement element;
  write_value(&element, dtype, 0, value);
  return read_value<T>(&element, dtype, 0);
}

#define DEFINE_FORMULA(name, inputs, domain, expression) \
  template <typename T> \
  DEVICE T formula_##name(T a, [[maybe_unused]] T b = 0, [[maybe_unused]] T c = 0, [[maybe_unused]] T d = 0) { \
    return (expression); \
  }
FORMULAS(DEFINE_FORMULA)
#undef DEFINE_FORMULA

#endif
