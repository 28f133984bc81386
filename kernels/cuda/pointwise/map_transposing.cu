// A copy that changes the layout. It passes square tiles through shared memory, so both sides move whole lines.
#include "kernels/cuda/pointwise/map_common.cuh"

enum { TILE = WARP_THREADS, TILE_ROWS_AT_ONCE = BLOCK_THREADS / TILE, LEAST_SIDE = TILE / 2 };

// The loop's operands. The last two give a tile's first row and column.
enum { TO, FROM, ROW, COLUMN, TILE_OPERANDS };

// The output is dense along a row, and the input along a column.
struct Transposition {
  void *to;
  const void *from;
  DType to_dtype, from_dtype;
  int64_t rows, columns, to_row_stride, from_column_stride;
  OffsetCalculator<TILE_OPERANDS> tiles;
};

template <typename T> static __global__ void transpose_tiles(IN_PLACE Transposition work) {
  __shared__ T tile[TILE][TILE + 1]; // The spare column spreads a column over all banks.
  int across = (int)(threadIdx.x % TILE), down = (int)(threadIdx.x / TILE);
  for (int64_t position = blockIdx.x; position < work.tiles.count; position += gridDim.x) {
    Offsets<TILE_OPERANDS> at = offsets_at(work.tiles, position);
    int64_t rows = work.rows - at.of[ROW], columns = work.columns - at.of[COLUMN];
    T values[TILE / TILE_ROWS_AT_ONCE] = {};
#pragma unroll
    for (int i = 0; i < TILE / TILE_ROWS_AT_ONCE; i++) {
      int column = down + i * TILE_ROWS_AT_ONCE;
      if (across < rows && column < columns) {
        values[i] = load_as<T>(work.from, work.from_dtype, at.of[FROM] + column * work.from_column_stride + across);
      }
    }
#pragma unroll
    for (int i = 0; i < TILE / TILE_ROWS_AT_ONCE; i++) {
      tile[down + i * TILE_ROWS_AT_ONCE][across] = values[i];
    }
    __syncthreads();
    for (int row = down; row < TILE && row < rows && across < columns; row += TILE_ROWS_AT_ONCE) {
      store_as(work.to, work.to_dtype, at.of[TO] + row * work.to_row_stride + across, tile[across][row]);
    }
    __syncthreads();
  }
}

template <typename T> static void launch_tiles(const Transposition &work) {
  launch(transpose_tiles<T>, blocks_for(work.tiles.count, 1), BLOCK_THREADS, 0, work);
}

static void cut_into_tiles(LoopDim *dim, int coordinate) {
  dim->size = divide_up(dim->size, TILE);
  dim->stride[TO] *= TILE;
  dim->stride[FROM] *= TILE;
  dim->stride[coordinate] = TILE;
}

bool map_transposing(const Map *map, const Loop &loop) {
  const LoopDim *columns = &loop.dims[0];
  if (map->formula != FORMULA_copy || columns->stride[TO] != 1 || columns->stride[FROM] <= 1 ||
      columns->size < LEAST_SIDE) {
    return false;
  }
  for (int d = 1; d < loop.ndim; d++) {
    const LoopDim *rows = &loop.dims[d];
    if (rows->stride[FROM] == 1 && rows->size >= LEAST_SIDE) {
      Loop tiles = loop;
      cut_into_tiles(&tiles.dims[0], COLUMN);
      cut_into_tiles(&tiles.dims[d], ROW);
      const Array *input = &map->inputs[0].array;
      Transposition work = {map->output->data,
                            input->data,
                            map->output->dtype,
                            input->dtype,
                            rows->size,
                            columns->size,
                            rows->stride[TO],
                            columns->stride[FROM],
                            offset_calculator<TILE_OPERANDS>(tiles)};
      DISPATCH_ARITHMETIC(map->arithmetic, launch_tiles, work);
      return true;
    }
  }
  return false;
}
