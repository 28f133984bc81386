// Loops and sums over the values of each channel of an (outer, C, inner) array.
//
// A thread loads packs of neighbouring elements, and stays with the same channels: a "column" is the several that a
// pack holds in channels-last memory, and otherwise one. A block takes a tile of `width` neighbouring columns: many for
// channels-last memory and one otherwise, so that a warp reads neighbouring packs either way. The blocks along the
// grid's y share out a tile's packs.
#ifndef DDP_KERNELS_CUDA_NN_CHANNELS_CUH
#define DDP_KERNELS_CUDA_NN_CHANNELS_CUH

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/warps.cuh"

enum { CHANNEL_THREADS = 512, MOST_SHARED_TILES = 1024 };

// A pack holds SIZE elements, which are of one channel or all of different ones.
template <typename Stored, int PACK_SIZE, int PACK_CHANNELS> struct Packing {
  typedef Stored S;
  typedef Arithmetic<S> T;
  typedef Pack<S, PACK_SIZE> Values;
  enum { SIZE = PACK_SIZE, CHANNELS = PACK_CHANNELS };
};

#define FOR_EACH_IN_PACK(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// The array as (outer, count, inner) packs.
struct Channels {
  int64_t count, inner, packs; // `packs` of each column.
  unsigned width;
  dim3 grid;
};

template <typename P> static inline Channels channels_of(const Array *array) {
  enum { PACKS_PER_THREAD = 4, BLOCKS_PER_MULTIPROCESSOR = 4 };
  int64_t inner = array->shape[2] / (P::SIZE / P::CHANNELS);
  Channels channels = {array->shape[1] / P::CHANNELS, inner, array->shape[0] * inner, 1, dim3()};
  while (channels.inner == 1 && channels.width < WARP_THREADS && channels.width < channels.count) {
    channels.width *= 2;
  }
  int64_t tiles = divide_up(channels.count, channels.width);
  int64_t blocks = lesser(cuda_gpu->multiprocessors * BLOCKS_PER_MULTIPROCESSOR, MOST_SHARED_TILES);
  int64_t shares = divide_up(channels.packs, CHANNEL_THREADS / channels.width * PACKS_PER_THREAD);
  channels.grid = dim3((unsigned)tiles, (unsigned)greater(1, lesser(shares, blocks / tiles)));
  return channels;
}

// It may lie beyond the last one.
DEVICE int64_t own_column(const Channels &channels) {
  return (int64_t)blockIdx.x * channels.width + threadIdx.x % channels.width;
}

// Calls `use(offset, read(offset))` for this thread's packs. Several are read before any is used, to hide latency.
template <typename Read, typename Use> DEVICE void for_own_packs(const Channels &channels, Read read, Use use) {
  enum { BATCH = 4 };
  int64_t inner = channels.inner, sample = channels.count * inner, end = channels.packs * channels.count;
  int64_t rows = CHANNEL_THREADS / channels.width, first = blockIdx.y * rows + threadIdx.x / channels.width;
  int64_t step = gridDim.y * rows, inner_step = step % inner, offset_step = step / inner * sample + inner_step;
  int64_t within = first % inner, offset = first / inner * sample + own_column(channels) * inner + within;
  while (offset < end) {
    int64_t offsets[BATCH];
    decltype(read(0)) values[BATCH];
#pragma unroll
    for (int n = 0; n < BATCH; n++) {
      offsets[n] = offset;
      values[n] = read(offset < end ? offset : offsets[0]);
      within += inner_step;
      offset += offset_step + (within >= inner ? sample - inner : 0);
      within -= within >= inner ? inner : 0;
    }
#pragma unroll
    for (int n = 0; n < BATCH; n++) {
      if (offsets[n] < end) {
        use(offsets[n], values[n]);
      }
    }
  }
}

struct Sums {
  double first, second;
};

// Leaves each column's sums over the block in the first `width` threads.
DEVICE Sums sum_over_block(Sums sums, unsigned width) {
  enum { WARPS = CHANNEL_THREADS / WARP_THREADS };
  __shared__ Sums of_warp[WARPS][WARP_THREADS];
  for (unsigned distance = WARP_THREADS / 2; distance >= width; distance /= 2) {
    sums.first += __shfl_xor_sync(ALL_LANES, sums.first, (int)distance);
    sums.second += __shfl_xor_sync(ALL_LANES, sums.second, (int)distance);
  }
  of_warp[warp_index()][lane_index()] = sums;
  __syncthreads();
  for (int warp = 1; threadIdx.x < width && warp < WARPS; warp++) {
    sums.first += of_warp[warp][threadIdx.x].first;
    sums.second += of_warp[warp][threadIdx.x].second;
  }
  __syncthreads();
  return sums;
}

// Where the blocks of a tile leave their sums.
template <typename P> static inline double *partial_sums_for(const Channels &channels) {
  int64_t count = (int64_t)channels.grid.x * channels.grid.y * channels.width * P::CHANNELS;
  return channels.grid.y > 1 ? (double *)cuda_scratch(count * (int64_t)sizeof(Sums)) : NULL;
}

// How many blocks of each tile have left their sums. It is all zero between launches.
static __device__ unsigned finished_blocks[MOST_SHARED_TILES];

// Adds up the sums of all threads of each column, and returns true in the one thread that then holds the total.
// Whichever block finishes last adds the blocks' sums, in a fixed order: so one launch is enough, and is repeatable.
template <int COUNT>
DEVICE bool sum_over_grid(Sums (&sums)[COUNT], const Channels &channels, volatile double *partial) {
  __shared__ bool is_last;
  unsigned width = channels.width;
  FOR_EACH_IN_PACK(c, COUNT) { sums[c] = sum_over_block(sums[c], width); }
  if (gridDim.y > 1) {
    auto place = [&](unsigned block, int c) {
      return partial + 2 * ((((int64_t)blockIdx.x * gridDim.y + block) * COUNT + c) * width + threadIdx.x % width);
    };
    if (threadIdx.x < width) {
      FOR_EACH_IN_PACK(c, COUNT) {
        place(blockIdx.y, c)[0] = sums[c].first;
        place(blockIdx.y, c)[1] = sums[c].second;
      }
      __threadfence();
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      is_last = atomicAdd(&finished_blocks[blockIdx.x], 1U) == gridDim.y - 1;
      if (is_last) {
        finished_blocks[blockIdx.x] = 0;
        __threadfence();
      }
    }
    __syncthreads();
    if (!is_last) {
      return false;
    }
    FOR_EACH_IN_PACK(c, COUNT) { sums[c] = {0, 0}; }
    for (unsigned block = threadIdx.x / width; block < gridDim.y; block += CHANNEL_THREADS / width) {
      FOR_EACH_IN_PACK(c, COUNT) {
        sums[c].first += place(block, c)[0];
        sums[c].second += place(block, c)[1];
      }
    }
    FOR_EACH_IN_PACK(c, COUNT) { sums[c] = sum_over_block(sums[c], width); }
  }
  return threadIdx.x < width && own_column(channels) < channels.count;
}

#endif
