// The loops of grid_sample.c, for the element type T.

// The four pixels around each point, row by row. For one outside the image the first stands in, so that no loop
// branches.
typedef struct {
  int32_t pixels[CORNERS][POINTS], are_inside[CORNERS][POINTS];
  T across[POINTS], down[POINTS];
} TYPED(Corners);

// Far outside, and for a NaN, any whole number outside will do.
ALWAYS_INLINE int32_t TYPED(bounded)(T whole) {
  T above = whole > -2 ? whole : -2;
  return (int32_t)(above < (T)0x1p30 ? above : (T)0x1p30);
}

ALWAYS_INLINE void TYPED(find_corners)(TYPED(Corners) * corners, const GridSample *sample, int64_t first,
                                       int64_t count) {
  const T *x = (const T *)sample->x->data + first, *y = (const T *)sample->y->data + first;
  uint32_t height = (uint32_t)sample->images->shape[2], width = (uint32_t)sample->images->shape[3];
  uint32_t lefts[POINTS], tops[POINTS];
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    T left = math_floor(x[i]), top = math_floor(y[i]);
    corners->across[i] = x[i] - left;
    corners->down[i] = y[i] - top;
    lefts[i] = (uint32_t)TYPED(bounded)(left);
    tops[i] = (uint32_t)TYPED(bounded)(top);
  }
  for (uint32_t corner = 0; corner < CORNERS; corner++) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
      uint32_t column = lefts[i] + corner % 2, row = tops[i] + corner / 2,
               is_inside = (column < width) & (row < height);
      corners->are_inside[corner][i] = (int32_t)is_inside;
      corners->pixels[corner][i] = (int32_t)((row * width + column) * is_inside);
    }
  }
}

ALWAYS_INLINE void TYPED(read_corners)(T values[CORNERS][POINTS], const T *plane, const TYPED(Corners) * corners,
                                       int64_t count) {
  for (int corner = 0; corner < CORNERS; corner++) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
      T value = plane[corners->pixels[corner][i]];
      values[corner][i] = corners->are_inside[corner][i] ? value : 0;
    }
  }
}

ALWAYS_INLINE T TYPED(mixed)(T first, T second, T fraction) { return first * (1 - fraction) + second * fraction; }

// The corners that lie inside: for each, its pixel, its point and its weight.
typedef struct {
  int32_t pixels[CORNERS * POINTS], points[CORNERS * POINTS];
  T weights[CORNERS * POINTS];
  int64_t count;
} TYPED(Taps);

ALWAYS_INLINE void TYPED(list_taps)(TYPED(Taps) * taps, const TYPED(Corners) * corners, int64_t count) {
  int64_t listed = 0;
  for (int corner = 0; corner < CORNERS; corner++) {
    for (int32_t i = 0; i < count; i++) {
      taps->pixels[listed] = corners->pixels[corner][i];
      taps->points[listed] = i;
      taps->weights[listed] = (corner % 2 ? corners->across[i] : 1 - corners->across[i]) *
                              (corner / 2 ? corners->down[i] : 1 - corners->down[i]);
      listed += corners->are_inside[corner][i];
    }
  }
  taps->count = listed;
}

// Points from `first` on, of one sample.
ALWAYS_INLINE void TYPED(run_points)(const Job *job, int64_t n, int64_t first, int64_t count) {
  const GridSample *sample = job->sample, *gradients = job->gradients;
  const int64_t *shape = sample->images->shape, points = sample->x->shape[1];
  TYPED(Corners) corners;
  T v[CORNERS][POINTS];
  TYPED(Taps) taps;
  TYPED(find_corners)(&corners, sample, n * points + first, count);
  TYPED(list_taps)(&taps, &corners, gradients && gradients->images ? count : 0);
  for (int64_t plane = n * shape[1]; plane < (n + 1) * shape[1]; plane++) {
    T *sampled = (T *)(gradients ? gradients : sample)->sampled->data + plane * points + first;
    if (!gradients || gradients->x) {
      TYPED(read_corners)(v, (const T *)sample->images->data + plane * shape[2] * shape[3], &corners, count);
    }
    if (!gradients) {
#pragma omp simd
      for (int64_t i = 0; i < count; i++) {
        sampled[i] = TYPED(mixed)(TYPED(mixed)(v[0][i], v[1][i], corners.across[i]),
                                  TYPED(mixed)(v[2][i], v[3][i], corners.across[i]), corners.down[i]);
      }
    }
    if (gradients && gradients->x) {
      T *x = (T *)gradients->x->data + n * points + first, *y = (T *)gradients->y->data + n * points + first;
#pragma omp simd
      for (int64_t i = 0; i < count; i++) {
        x[i] += sampled[i] * TYPED(mixed)(v[1][i] - v[0][i], v[3][i] - v[2][i], corners.down[i]);
        y[i] += sampled[i] * TYPED(mixed)(v[2][i] - v[0][i], v[3][i] - v[1][i], corners.across[i]);
      }
    }
    for (int64_t tap = 0; gradients && gradients->images && tap < taps.count; tap++) {
      ((T *)gradients->images->data)[plane * shape[2] * shape[3] + taps.pixels[tap]] +=
          taps.weights[tap] * sampled[taps.points[tap]];
    }
  }
}

VECTORISED static void TYPED(run_samples)(void *context, int64_t begin, int64_t end) {
  const Job *job = context;
  for (int64_t n = begin, points = job->sample->x->shape[1]; n < end; n++) {
    for (int64_t first = 0; first < points; first += POINTS) {
      TYPED(run_points)(job, n, first, smaller(POINTS, points - first));
    }
  }
}
