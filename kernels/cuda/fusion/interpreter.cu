// The driver reserves a thread's local memory for all threads that a GPU can hold. So there is room for one value of
// each instruction of the longest program, and shorter ones use it for several lanes at a time.
#include "kernels/cuda/fusion/interpreter.h"

#define UNROLLED _Pragma("unroll 1")
#include "kernels/cuda/fusion/loops.cuh"
#include "kernels/cuda/offsets.cuh"

// Holds `count` lanes of each instruction, from the lane `first` on.
struct Values {
  PassNumber *slots;
  int first, count;

  template <typename T> __device__ __forceinline__ T *of(int position) const {
    return (T *)(slots + (ptrdiff_t)position * count);
  }
};

#define EACH_LANE UNROLLED for (int i = 0; i < count; i++)

#define CASE_INTEGER(name, inputs)
#define CASE_ANY CASE_REAL
#define CASE_REAL(name, inputs) \
  case FORMULA_##name: \
    EACH_LANE result[i] = \
        formula_##name<T>(a[i], (inputs) > 1 ? b[i] : 0, (inputs) > 2 ? c[i] : 0, (inputs) > 3 ? d[i] : 0); \
    break;
#define FORMULA_CASE(name, inputs, domain, expression) CASE_##domain(name, inputs)

template <typename T>
static __device__ __noinline__ void apply(int formula, int count, T *result, const T *a, const T *b, const T *c,
                                          const T *d) {
  switch (formula) {
    FORMULAS(FORMULA_CASE)
  default:
    break;
  }
}

template <typename T>
DEVICE void transfer(const Instruction &instruction, const PassArray &array, int64_t offset, int count, T *values) {
  void *data = array.data;
  DType dtype = (DType)instruction.detail;
  int64_t step = array.lane_stride;
  if (instruction.kind == INSTRUCTION_LOAD) {
    EACH_LANE values[i] = read_value<T>(data, dtype, offset + i * step);
  } else {
    EACH_LANE write_value(data, dtype, offset + i * step, values[i]);
  }
}

template <typename T> DEVICE void execute(const Pass &pass, int position, const Place<int64_t> &place, Values values) {
  const Instruction &instruction = pass.code.instructions[position];
  int kind = instruction.kind, first = instruction.operands[0], count = values.count;
  T *result = values.of<T>(position);
  if (kind == INSTRUCTION_APPLY) {
    apply<T>(instruction.detail, count, result, values.of<T>(first), values.of<T>(instruction.operands[1]),
             values.of<T>(instruction.operands[2]), values.of<T>(instruction.operands[3]));
  } else if (kind == INSTRUCTION_NUMBER) {
    T number = *(const T *)&pass.numbers[instruction.number];
    EACH_LANE result[i] = number;
  } else if (kind == INSTRUCTION_CONVERT && pass.code.instructions[first].type == DTYPE_FLOAT32) {
    EACH_LANE result[i] = convert_through<T>((DType)instruction.detail, values.of<float>(first)[i]);
  } else if (kind == INSTRUCTION_CONVERT) {
    EACH_LANE result[i] = convert_through<T>((DType)instruction.detail, values.of<double>(first)[i]);
  } else {
    const PassArray &array = pass.arrays[instruction.array];
    transfer(instruction, array, place.offset_in(array) + values.first * array.lane_stride, count,
             kind == INSTRUCTION_LOAD ? result : values.of<T>(first));
  }
}

template <typename T> DEVICE void take_lanes(Total &total, const PassReduction &reduction, Values values) {
  int kind = reduction.kind, count = values.count;
  const T *terms = values.of<T>(reduction.operand);
  EACH_LANE take(total, kind, values.first + i, terms[i]);
}

DEVICE void interpret_lanes(const Pass &pass, const Place<int64_t> &place, Total *totals) {
  const PassLayout &layout = pass.code.layout;
  PassNumber slots[PROGRAM_MAX_INSTRUCTIONS];
  int lanes = layout.lanes, length = pass.code.instruction_count, count = lanes;
  while (count * length > PROGRAM_MAX_INSTRUCTIONS) {
    count /= 2;
  }
  for (int first = 0; first < lanes; first += count) {
    Values values = {slots, first, count};
    for (int i = 0; i < length; i++) {
      if (pass.code.instructions[i].type == DTYPE_FLOAT32) {
        execute<float>(pass, i, place, values);
      } else {
        execute<double>(pass, i, place, values);
      }
    }
    for (int r = 0; totals && r < layout.reduction_count; r++) {
      if (layout.reductions[r].type == DTYPE_FLOAT32) {
        take_lanes<float>(totals[r], layout.reductions[r], values);
      } else {
        take_lanes<double>(totals[r], layout.reductions[r], values);
      }
    }
  }
}

static __global__ void __launch_bounds__(PASS_THREADS) interpret(IN_PLACE Pass pass) {
  auto body = [&](const Place<int64_t> &place, Total *totals) { interpret_lanes(pass, place, totals); };
  if (pass.code.layout.reduction_count == 0) {
    map_pass<int64_t>(pass.code.layout, pass.geometry, body);
  } else {
    reduce_pass<int64_t>(pass.code.layout, pass.geometry, pass.arrays, pass.numbers, body);
  }
}

void cuda_interpret(const Pass *pass) {
  launch(interpret, dim3(pass->blocks, pass->shares), PASS_THREADS, pass->shared_bytes, *pass);
}
