// Pointwise formulas in float32 arithmetic, with one load or store of up to 16 bytes for each operand and thread.
//
// Along the innermost dimension each array must be dense and aligned, or repeat one element.
#include "kernels/cuda/pointwise/map_common.cuh"

// Below this, a second launch for the last few elements costs more than vectors save.
enum { LEAST_COUNT_WITH_TAIL = 1 << 16 };

typedef Pack<uint32_t> Words;

template <int BYTES> DEVICE void read_words(Words &words, const void *data, int64_t byte_offset) {
  typedef Pack<uint32_t, BYTES / 4> Part;
  Part part = *(const Part *)((const char *)data + byte_offset);
#pragma unroll
  for (int i = 0; i < Part::COUNT; i++) {
    words.at[i] = part.at[i];
  }
}

// Reading and decoding are apart, so that the loads of all inputs are under way together.
template <int COUNT> DEVICE void read_pack(Words &words, const void *data, DType dtype, int64_t offset) {
  if (COUNT == 4 && dtype == DTYPE_FLOAT32) {
    read_words<VECTOR_BYTES>(words, data, offset * 4);
  } else if (dtype_is_real(dtype)) {
    read_words<COUNT * 2>(words, data, offset * 2);
  } else {
    read_words<COUNT>(words, data, offset);
  }
}

template <typename S, int COUNT> DEVICE void decode_halves(float (&values)[COUNT], const Words &words) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    S stored = {(uint16_t)(words.at[i / 2] >> (i % 2 * 16))};
    values[i] = load(&stored);
  }
}

template <int COUNT> DEVICE void decode_pack(float (&values)[COUNT], const Words &words, DType dtype) {
  if (COUNT == 4 && dtype == DTYPE_FLOAT32) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      values[i] = float_of_bits(words.at[i]);
    }
  } else if (dtype == DTYPE_BFLOAT16) {
    decode_halves<BFloat16>(values, words);
  } else if (dtype == DTYPE_FLOAT16) {
    decode_halves<Float16>(values, words);
  } else {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      values[i] = (float)(uint8_t)(words.at[i / 4] >> (i % 4 * 8));
    }
  }
}

DEVICE void store(bool *to, float value) { *to = value != 0; }

template <typename S, int COUNT> DEVICE void write_as(void *data, int64_t offset, const float (&values)[COUNT]) {
  Pack<S, COUNT> pack;
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    store(&pack.at[i], values[i]);
  }
  *(Pack<S, COUNT> *)((S *)data + offset) = pack;
}

template <int COUNT> DEVICE void write_pack(void *data, DType dtype, int64_t offset, const float (&values)[COUNT]) {
  if (COUNT == 4 && dtype == DTYPE_FLOAT32) {
    write_as<float>(data, offset, values);
  } else if (dtype == DTYPE_BFLOAT16) {
    write_as<BFloat16>(data, offset, values);
  } else if (dtype == DTYPE_FLOAT16) {
    write_as<Float16>(data, offset, values);
  } else {
    write_as<bool>(data, offset, values);
  }
}

// A position of the loop is a pack of COUNT elements.
template <int COUNT, int INPUTS> static __global__ void map_packs(IN_PLACE MapWork<float, INPUTS> work) {
  FOR_EACH_IN_GRID(position, work.positions.count) {
    Offsets<1 + INPUTS> offsets = offsets_at(work.positions, position);
    Words words[INPUTS] = {};
    float values[INPUTS][COUNT];
#pragma unroll
    for (int k = MAP_FIRST_INPUT; k <= INPUTS; k++) {
      if (work.positions.dims[0].stride[k] != 0) {
        read_pack<COUNT>(words[k - MAP_FIRST_INPUT], work.data[k], work.dtypes[k], offsets.of[k]);
      }
    }
#pragma unroll
    for (int k = MAP_FIRST_INPUT; k <= INPUTS; k++) {
      if (work.positions.dims[0].stride[k] != 0) {
        decode_pack(values[k - MAP_FIRST_INPUT], words[k - MAP_FIRST_INPUT], work.dtypes[k]);
      } else {
        float repeated = work.data[k] ? load_as<float>(work.data[k], work.dtypes[k], offsets.of[k]) : work.constants[k];
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
          values[k - MAP_FIRST_INPUT][i] = repeated;
        }
      }
    }
    apply_formula(work.formula, values);
    write_pack(work.data[MAP_OUTPUT], work.dtypes[MAP_OUTPUT], offsets.of[MAP_OUTPUT], values[0]);
  }
}

template <int COUNT, int INPUTS> static void launch_packs(const Map *map, const Loop &packs) {
  launch(map_packs<COUNT, INPUTS>, blocks_for(loop_count(&packs, 0)), BLOCK_THREADS, 0,
         map_work<float, INPUTS>(map, packs));
}

static bool can_pack(const Map *map, const Loop &loop, int count) {
  int64_t size = loop.dims[0].size;
  bool fits = size % count == 0 || (loop.ndim == 1 && size >= LEAST_COUNT_WITH_TAIL);
  for (int k = 0; k < loop.operand_count && fits; k++) {
    if (k != MAP_OUTPUT && loop.dims[0].stride[k] == 0) {
      continue;
    }
    const Array *array = k == MAP_OUTPUT ? map->output : &map->inputs[k - MAP_FIRST_INPUT].array;
    int64_t bytes = count * dtype_size(array->dtype);
    bool is_known =
        dtype_is_real(array->dtype) || array->dtype == DTYPE_BOOL || (array->dtype == DTYPE_UINT8 && k != MAP_OUTPUT);
    fits = is_known && bytes <= VECTOR_BYTES && loop.dims[0].stride[k] == 1 && is_aligned(array->data, bytes);
    for (int d = 1; d < loop.ndim; d++) {
      fits = fits && loop.dims[d].stride[k] % count == 0;
    }
  }
  return fits;
}

int64_t map_packed(const Map *map, const Loop &loop) {
  if (map->arithmetic != DTYPE_FLOAT32) {
    return 0;
  }
  int count = can_pack(map, loop, 8) ? 8 : 4;
  if (count == 4 && !can_pack(map, loop, 4)) {
    return 0;
  }
  Loop packs = loop;
  packs.dims[0].size /= count;
  for (int k = 0; k < loop.operand_count; k++) {
    packs.dims[0].stride[k] *= count;
  }
  if (count == 8) {
    DISPATCH_INPUTS(map->input_count, launch_packs, 8, map, packs);
  } else {
    DISPATCH_INPUTS(map->input_count, launch_packs, 4, map, packs);
  }
  return loop_count(&packs, 0) * count;
}
