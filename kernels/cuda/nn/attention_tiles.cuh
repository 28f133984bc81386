// The tiles of the attention kernels: rows of one head, as float32 in shared memory, padded with zeros to WIDTH.
//
// A block owns OWN rows, and streams past them those of the other side, a tile at a time. Its threads form bands of
// LANES. A band has ROWS of the own rows; of a product, its lanes hold interleaved columns.
#ifndef DDP_KERNELS_CUDA_NN_ATTENTION_TILES_CUH
#define DDP_KERNELS_CUDA_NN_ATTENTION_TILES_CUH

#include "kernels/cuda/nn/attention_problem.cuh"
#include "kernels/cuda/warps.cuh"

enum { LANES = 16, BANDS = 8, ROWS = 4, OWN = BANDS * ROWS, TILE_THREADS = BANDS * LANES };

DEVICE int band_lane() { return (int)threadIdx.x % LANES; }
DEVICE int own_row(int r) { return (int)threadIdx.x / LANES * ROWS + r; }
DEVICE int streamed_row(int c) { return c * LANES + band_lane(); }

template <int WIDTH> struct Tiles {
  // The padding puts the quads of neighbouring rows into different banks.
  static constexpr int STREAMED = WIDTH > 64 ? 32 : 64, PITCH = WIDTH + QUAD, FACTOR_PITCH = STREAMED + QUAD;
  static constexpr int COLUMNS = STREAMED / LANES, FEATURES = WIDTH / LANES, RUN = FEATURES < QUAD ? FEATURES : QUAD;
  static constexpr int OWN_FLOATS = OWN * PITCH, STREAMED_FLOATS = STREAMED * PITCH, FACTOR_FLOATS = OWN * FACTOR_PITCH;

  typedef float Products[ROWS][COLUMNS]; // Own rows by streamed rows.
  typedef float Sums[ROWS][FEATURES];    // Own rows by features.

  DEVICE int feature(int f) { return (f / RUN * LANES + band_lane()) * RUN + f % RUN; }

  template <int COUNT, typename S> DEVICE void fill_from(float *tile, const Heads &heads, Place place) {
    constexpr int STEP = TILE_THREADS / WIDTH, BATCH = 8;
    int e = (int)threadIdx.x % WIDTH, rows = e < heads.width ? (int)lesser(COUNT, heads.length - place.first) : 0;
    const S *column = (const S *)heads.row(place.batch, place.head, place.first) + e;
    // Loads go in batches, so that their latencies overlap.
    for (int row = (int)threadIdx.x / WIDTH; row < COUNT; row += STEP * BATCH) {
      float values[BATCH];
      UNROLLED(i, BATCH) { values[i] = row + i * STEP < rows ? load(column + (row + i * STEP) * heads.stride[2]) : 0; }
      UNROLLED(i, BATCH) { tile[(row + i * STEP) * PITCH + e] = values[i]; }
    }
  }

  template <int COUNT> DEVICE void fill(float *tile, const Heads &heads, Place place) {
    heads.dtype == DTYPE_FLOAT32    ? fill_from<COUNT, float>(tile, heads, place)
    : heads.dtype == DTYPE_BFLOAT16 ? fill_from<COUNT, BFloat16>(tile, heads, place)
                                    : fill_from<COUNT, Float16>(tile, heads, place);
  }

  // products = own * streamed'
  DEVICE void multiply(Products &products, const float *own, const float *streamed) {
    UNROLLED(r, ROWS) UNROLLED(c, COLUMNS) products[r][c] = 0;
#pragma unroll 2
    for (int e = 0; e < WIDTH; e += QUAD) {
      Quad left[ROWS];
      UNROLLED(r, ROWS) { left[r] = *(const Quad *)(own + own_row(r) * PITCH + e); }
      UNROLLED(c, COLUMNS) {
        Quad right = *(const Quad *)(streamed + streamed_row(c) * PITCH + e);
        UNROLLED(r, ROWS) UNROLLED(q, QUAD) products[r][c] += left[r].at[q] * right.at[q];
      }
    }
  }

  // sums += factors * streamed. The factors pass through `exchange`, in which each warp has rows of its own.
  DEVICE void accumulate(Sums &sums, const Products &factors, const float *streamed, float *exchange) {
    UNROLLED(r, ROWS) UNROLLED(c, COLUMNS) exchange[own_row(r) * FACTOR_PITCH + streamed_row(c)] = factors[r][c];
    __syncwarp();
#pragma unroll 2
    for (int j = 0; j < STREAMED; j += QUAD) {
      Quad left[ROWS];
      UNROLLED(r, ROWS) { left[r] = *(const Quad *)(exchange + own_row(r) * FACTOR_PITCH + j); }
      UNROLLED(q, QUAD) UNROLLED(run, FEATURES / RUN) {
        Pack<float, RUN> right = *(const Pack<float, RUN> *)(streamed + (j + q) * PITCH + feature(run * RUN));
        UNROLLED(r, ROWS) UNROLLED(f, RUN) sums[r][run * RUN + f] += left[r].at[q] * right.at[f];
      }
    }
    __syncwarp(); // The next call writes the same memory.
  }

  DEVICE void write(const Heads &heads, Place place, const Sums &sums) {
    UNROLLED(r, ROWS) UNROLLED(f, FEATURES) {
      if (place.first + own_row(r) < heads.length && feature(f) < heads.width) {
        set_feature(heads, heads.row(place.batch, place.head, place.first + own_row(r)), feature(f), sums[r][f]);
      }
    }
  }
};

#endif
