// What a generated kernel includes: the loops, and instructions on all of a thread's lanes.
#ifndef DDP_KERNELS_CUDA_FUSION_COMPILED_CUH
#define DDP_KERNELS_CUDA_FUSION_COMPILED_CUH

#include "kernels/cuda/fusion/loops.cuh"

template <typename T, int COUNT> struct Parameters { T at[COUNT]; };

// S is the dtype's stored type.
template <typename S, DType DTYPE, int ACCESS, typename T, int LANES, typename Index>
DEVICE void load_lanes(T (&values)[LANES], const PassArray &array, const Place<Index> &place) {
  const S *first = (const S *)array.data + place.offset_in(array);
  Pack<S, LANES> pack;
  if (ACCESS == LANES_PACKED) {
    pack = *(const Pack<S, LANES> *)first;
  }
#pragma unroll
  for (int lane = 0; lane < LANES; lane++) {
    if (ACCESS != LANES_PACKED) {
      pack.at[lane] = first[ACCESS == LANES_REPEATED ? 0 : lane * (Index)array.lane_stride];
    }
    values[lane] = read_value<T>(pack.at, DTYPE, lane);
  }
}

template <typename S, DType DTYPE, int ACCESS, typename T, int LANES, typename Index>
DEVICE void store_lanes(const T (&values)[LANES], const PassArray &array, const Place<Index> &place) {
  S *first = (S *)array.data + place.offset_in(array);
  Pack<S, LANES> pack;
#pragma unroll
  for (int lane = 0; lane < LANES; lane++) {
    write_value(pack.at, DTYPE, lane, values[lane]);
    if (ACCESS != LANES_PACKED) {
      first[lane * (Index)array.lane_stride] = pack.at[lane];
    }
  }
  if (ACCESS == LANES_PACKED) {
    *(Pack<S, LANES> *)first = pack;
  }
}

#endif
