// The loops of a pass. The interpreter and every compiled kernel run these, so their sums have the same bits. In a
// compiled kernel the layout is a constant, and what depends on it folds away.
//
// A team reduces each kept position. Neighbouring threads read neighbouring memory: they are of one team if rows are
// reduced, and of different teams otherwise. Where outputs are too few to fill the GPU, several blocks share each,
// and the one that ends last joins their results, in the order of the blocks.
#ifndef DDP_KERNELS_CUDA_FUSION_LOOPS_CUH
#define DDP_KERNELS_CUDA_FUSION_LOOPS_CUH

#include "kernels/cuda/fusion/values.cuh"

// Loops with constant bounds are unrolled, so that their indices can name registers. That would only bloat the
// interpreter, whose layout is no constant.
#ifndef UNROLLED
#define UNROLLED _Pragma("unroll")
#endif

#define FOR_EACH_REDUCTION(r, layout) \
  UNROLLED for (int r = 0; r < PASS_MAX_REDUCTIONS; r++) if (r < (layout).reduction_count)
#define FOR_EACH_LANE(lane, count) UNROLLED for (int lane = 0; lane < PASS_MAX_LANES; lane++) if (lane < (count))

DEVICE uint32_t quotient(uint32_t n, const PassDim &dim) { return (__umulhi(n, dim.magic) + n) >> dim.shift; }
DEVICE int64_t quotient(int64_t n, const PassDim &dim) {
  return (n | dim.size) <= INT32_MAX ? quotient((uint32_t)n, dim) : n / dim.size;
}

// A position's coordinates. Index is uint32_t or int64_t.
template <typename Index> struct Place {
  int dim_count;
  Index along[MAX_DIMS];

  // Sets `count` coordinates, from `first` on. The outermost takes no division.
  __device__ __forceinline__ void locate(const PassGeometry &geometry, int first, int count, Index position) {
    UNROLLED for (int d = 0; d < MAX_DIMS; d++) {
      if (d >= first && d < first + count) {
        Index outer = d == first + count - 1 ? 0 : quotient(position, geometry.dims[d]);
        along[d] = position - outer * (Index)geometry.dims[d].size;
        position = outer;
      }
    }
  }

  __device__ __forceinline__ Index offset_in(const PassArray &array) const {
    Index offset = 0;
    UNROLLED for (int d = 0; d < MAX_DIMS; d++) {
      if (d == dim_count) {
        break;
      }
      offset += along[d] * (Index)array.stride[d];
    }
    return offset;
  }
};

template <typename T> DEVICE T neutral(int reduction) {
  return reduction == REDUCE_SUM ? 0 : reduction == REDUCE_MAX ? -INFINITY : INFINITY;
}

template <typename T> DEVICE T join(int reduction, T a, T b) {
  return reduction == REDUCE_SUM ? a + b : reduction == REDUCE_MAX ? math_max(a, b) : math_min(a, b);
}

template <typename T> DEVICE T join_lanes(int reduction, const T (&of)[PASS_MAX_LANES], int lanes) {
  return lanes == 1 ? of[0] : join(reduction, join(reduction, of[0], of[1]), join(reduction, of[2], of[3]));
}

// A thread's part of one reduction. Some GPUs add slowly in float64, so short runs of floats are first added as such.
struct Total {
  enum { RUN_STEPS = 8 };
  float run[PASS_MAX_LANES];
  double whole[PASS_MAX_LANES];
};

DEVICE void take(Total &total, int reduction, int lane, float term) {
  total.run[lane] = join(reduction, total.run[lane], term);
}
DEVICE void take(Total &total, int reduction, int lane, double term) {
  total.whole[lane] = join(reduction, total.whole[lane], term);
}

DEVICE void end_run(Total &total, const PassLayout &layout, int reduction) {
  if (layout.reduces_rows) {
    take(total, reduction, 0, (double)join_lanes(reduction, total.run, layout.lanes));
  } else {
    FOR_EACH_LANE(lane, layout.lanes) { take(total, reduction, lane, (double)total.run[lane]); }
  }
}

// A thread's role in its block.
struct Team {
  int size, count, index;
  int member, member_step; // The members are `member_step` threads apart.
  int output_lanes;
};

DEVICE Team team_of_thread(const PassLayout &layout, int shift) {
  int thread = (int)threadIdx.x, size = 1 << shift, count = PASS_THREADS >> shift;
  return layout.reduces_rows
             ? Team{size, count, thread >> shift, thread & (size - 1), 1, 1}
             : Team{size, count, thread & (count - 1), thread * size / PASS_THREADS, count, layout.lanes};
}

// The whole block calls it, and each team's first member gets the result.
DEVICE double join_team(const Team &team, int reduction, double own) {
  DYNAMIC_SHARED(double, of_thread);
  int span = team.size * team.member_step, distance = team.member_step;
#pragma unroll 1
  for (; distance < span && distance < WARP_THREADS; distance *= 2) {
    own = join(reduction, own, __shfl_xor_sync(0xffffffffU, own, distance));
  }
  if (distance < span) {
    of_thread[threadIdx.x] = own;
    __syncthreads();
#pragma unroll 1
    for (int other = distance; team.member == 0 && other < span; other += distance) {
      own = join(reduction, own, of_thread[threadIdx.x + other]);
    }
    __syncthreads();
  }
  return own;
}

DEVICE void join_teams(const PassLayout &layout, const Team &team, Total *totals) {
  FOR_EACH_REDUCTION(r, layout) {
    FOR_EACH_LANE(lane, team.output_lanes) {
      totals[r].whole[lane] = join_team(team, layout.reductions[r].kind, totals[r].whole[lane]);
    }
  }
}

// Returns whether this block was the last of those that share its outputs. Its members then hold all their results.
DEVICE bool gather_shares(const PassLayout &layout, const PassGeometry &geometry, const Team &team, int64_t output,
                          Total *totals) {
  bool has_output = output < geometry.kept_count;
  int width = layout.reduction_count * team.output_lanes;
  if (has_output && team.member == 0) {
    double *own = geometry.partials + (blockIdx.y * geometry.kept_count + output) * width;
    FOR_EACH_REDUCTION(r, layout) {
      FOR_EACH_LANE(lane, team.output_lanes) { own[r * team.output_lanes + lane] = totals[r].whole[lane]; }
    }
  }
  __threadfence();
  __syncthreads();
  bool is_last = threadIdx.x == 0 && atomicInc(&geometry.arrivals[blockIdx.x], gridDim.y - 1) == gridDim.y - 1;
  if (!__syncthreads_or(is_last)) {
    return false;
  }
  __threadfence();
  FOR_EACH_REDUCTION(r, layout) {
    FOR_EACH_LANE(lane, team.output_lanes) { totals[r].whole[lane] = neutral<double>(layout.reductions[r].kind); }
  }
#pragma unroll 1
  for (unsigned share = team.member; has_output && share < gridDim.y; share += team.size) {
    const volatile double *other = geometry.partials + (share * geometry.kept_count + output) * width;
    FOR_EACH_REDUCTION(r, layout) {
      FOR_EACH_LANE(lane, team.output_lanes) {
        take(totals[r], layout.reductions[r].kind, lane, (double)other[r * team.output_lanes + lane]);
      }
    }
  }
  return true;
}

template <typename Index, typename Body>
DEVICE void reduce_own_part(const PassLayout &layout, const PassGeometry &geometry, Place<Index> &place, Index position,
                            Index step, Total *totals, const Body &body) {
  FOR_EACH_REDUCTION(r, layout) {
    FOR_EACH_LANE(lane, layout.lanes) { totals[r].whole[lane] = neutral<double>(layout.reductions[r].kind); }
  }
  while (position < (Index)geometry.reduced_count) {
    FOR_EACH_REDUCTION(r, layout) {
      FOR_EACH_LANE(lane, layout.lanes) { totals[r].run[lane] = neutral<float>(layout.reductions[r].kind); }
    }
#pragma unroll 1
    for (int i = 0; i < Total::RUN_STEPS && position < (Index)geometry.reduced_count; i++, position += step) {
      place.locate(geometry, layout.kept_dims, layout.reduced_dims, position);
      body(place, totals);
    }
    FOR_EACH_REDUCTION(r, layout) {
      if (layout.reductions[r].type == DTYPE_FLOAT32) {
        end_run(totals[r], layout, layout.reductions[r].kind);
      }
    }
  }
  FOR_EACH_REDUCTION(r, layout) {
    if (layout.reduces_rows && layout.reductions[r].type == DTYPE_FLOAT64) {
      totals[r].whole[0] = join_lanes(layout.reductions[r].kind, totals[r].whole, layout.lanes);
    }
  }
}

// `body(place, totals)` runs the instructions for the lanes at one place.
template <typename Index, typename Body>
DEVICE void map_pass(const PassLayout &layout, const PassGeometry &geometry, const Body &body) {
  Place<Index> place = {layout.kept_dims, {}};
#pragma unroll 1
  for (Index position = (Index)blockIdx.x * PASS_THREADS + threadIdx.x; position < (Index)geometry.kept_count;
       position += (Index)gridDim.x * PASS_THREADS) {
    place.locate(geometry, 0, layout.kept_dims, position);
    body(place, (Total *)nullptr);
  }
}

template <typename Index, typename Body>
DEVICE void reduce_pass(const PassLayout &layout, const PassGeometry &geometry, const PassArray *arrays,
                        const PassNumber *numbers, const Body &body) {
  Team team = team_of_thread(layout, geometry.team_shift);
#pragma unroll 1
  for (Index first = (Index)blockIdx.x * team.count; first < (Index)geometry.kept_count;
       first += (Index)gridDim.x * team.count) {
    Index output = first + team.index;
    bool has_output = output < (Index)geometry.kept_count;
    Place<Index> place = {layout.kept_dims + layout.reduced_dims, {}};
    place.locate(geometry, 0, layout.kept_dims, output);
    Total totals[PASS_MAX_REDUCTIONS];
    Index position = has_output ? (Index)blockIdx.y * team.size + team.member : (Index)geometry.reduced_count;
    reduce_own_part(layout, geometry, place, position, (Index)gridDim.y * team.size, totals, body);
    join_teams(layout, team, totals);
    if (gridDim.y > 1) {
      if (!gather_shares(layout, geometry, team, output, totals)) {
        return;
      }
      join_teams(layout, team, totals);
    }
    FOR_EACH_REDUCTION(r, layout) {
      const PassReduction &reduction = layout.reductions[r];
      const PassArray &array = arrays[reduction.array];
      FOR_EACH_LANE(lane, team.output_lanes) {
        if (has_output && team.member == 0) {
          write_value(array.data, (DType)reduction.dtype, place.offset_in(array) + lane * (Index)array.lane_stride,
                      totals[r].whole[lane] * numbers[reduction.number].of_double);
        }
      }
    }
  }
}

#endif
