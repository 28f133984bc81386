// The transforms of Winograd's F(4 x 4, 3 x 3). Along one axis, with the three matrices below,
//
//   output = transposed(OUTPUT) * ((FILTER * filter) .* (INPUT * input))
//
// They evaluate polynomials at 0, NEAR, -NEAR, FAR, -FAR and infinity. These points are exact in binary, and lose
// fewer digits than the usual 1 and 2.

#define NEAR 0.625F
#define FAR 1.5F
#define SQUARE(x) ((x) * (x))
#define INPUT_ROW(point, other) \
  { 0, -(point)*SQUARE(other), -SQUARE(other), point, 1, 0 }
#define SCALE(point, other) (2 * SQUARE(point) * (SQUARE(point) - SQUARE(other)))
#define FILTER_ROW(point, other) \
  { 1 / SCALE(point, other), (point) / SCALE(point, other), SQUARE(point) / SCALE(point, other) }
#define OUTPUT_ROW(point) \
  { 1, point, SQUARE(point), (point)*SQUARE(point) }

typedef float Matrix[6][6];

static const Matrix INPUT = {{SQUARE(NEAR) * SQUARE(FAR), 0, -SQUARE(NEAR) - SQUARE(FAR), 0, 1, 0},
                             INPUT_ROW(NEAR, FAR),
                             INPUT_ROW(-NEAR, FAR),
                             INPUT_ROW(FAR, NEAR),
                             INPUT_ROW(-FAR, NEAR),
                             {0, SQUARE(NEAR) * SQUARE(FAR), 0, -SQUARE(NEAR) - SQUARE(FAR), 0, 1}};
static const Matrix FILTER = {{1 / (SQUARE(NEAR) * SQUARE(FAR))},
                              FILTER_ROW(NEAR, FAR),
                              FILTER_ROW(-NEAR, FAR),
                              FILTER_ROW(FAR, NEAR),
                              FILTER_ROW(-FAR, NEAR),
                              {0, 0, 1}};
static const Matrix OUTPUT = {{1},         OUTPUT_ROW(NEAR), OUTPUT_ROW(-NEAR), OUTPUT_ROW(FAR), OUTPUT_ROW(-FAR),
                              {0, 0, 0, 1}};

// The sum of factors[i] * values[i] for i = first, first + step, ... The factors are constants, so zeros cost nothing.
INLINE Vector combine(const float *factors, const Vector *values, int first, int step, int count) {
  Vector sum = VECTOR(setzero)();
  bool is_empty = true;
  UNROLLED for (int i = count - 1; i >= first; i--) {
    if ((i - first) % step == 0 && factors[i] != 0) {
      Vector factor = VECTOR(set1)(factors[i]);
      sum = is_empty ? VECTOR(mul)(factor, values[i]) : VECTOR(fmadd)(factor, values[i], sum);
      is_empty = false;
    }
  }
  return sum;
}

// points = matrix * values. The rows of opposite points differ only in the signs of their odd columns.
INLINE void evaluate(const Matrix matrix, int size, const Vector *values, Vector points[6]) {
  points[0] = combine(matrix[0], values, 0, 1, size);
  UNROLLED for (int point = 1; point < 5; point += 2) {
    Vector even = combine(matrix[point], values, 0, 2, size), odd = combine(matrix[point], values, 1, 2, size);
    points[point] = even + odd;
    points[point + 1] = even - odd;
  }
  points[5] = combine(matrix[5], values, 0, 1, size);
}

// values = transposed(matrix) * points
INLINE void gather(const Matrix matrix, int size, const Vector points[6], Vector *values) {
  UNROLLED for (int i = 0; i < size; i++) {
    Vector terms[4] = {i % 2 ? points[1] - points[2] : points[1] + points[2],
                       i % 2 ? points[3] - points[4] : points[3] + points[4], points[0], points[5]};
    values[i] = combine((float[]){matrix[1][i], matrix[3][i], matrix[0][i], matrix[5][i]}, terms, 0, 1, 4);
  }
}

INLINE void to_points(Transform transform, const Matrix matrix, int size, bool is_narrow) {
  for (int64_t channel = 0; channel < transform.count; channel += LANES) {
    Vector rows[6][6], line[6], points[6];
    UNROLLED for (int i = 0; i < size; i++) {
      UNROLLED for (int j = 0; j < size; j++) {
        const void *pixel = transform.square[i * size + j];
        int64_t at = transform.offset + channel;
        line[j] =
            is_narrow ? load_upper_halves((const uint16_t *)pixel + at) : VECTOR(loadu)((const float *)pixel + at);
      }
      evaluate(matrix, size, line, rows[i]);
    }
    float *to = transform.points + channel;
    UNROLLED for (int j = 0; j < 6; j++) {
      UNROLLED for (int i = 0; i < size; i++) { line[i] = rows[i][j]; }
      evaluate(matrix, size, line, points);
      UNROLLED for (int i = 0; i < 6; i++, to += transform.point_stride) { VECTOR(storeu)(to, points[i]); }
    }
  }
}

// Each point reaches at least one corner of the square. Zero times the corners is NaN unless they are all finite.
INLINE bool from_points(Transform transform, const Matrix matrix, int size, bool is_narrow) {
  Vector zeros = VECTOR(setzero)();
  for (int64_t channel = 0; channel < transform.count; channel += LANES) {
    Vector columns[6][6], line[6], values[6];
    const float *from = transform.points + channel;
    UNROLLED for (int j = 0; j < 6; j++) {
      UNROLLED for (int i = 0; i < 6; i++, from += transform.point_stride) { line[i] = VECTOR(loadu)(from); }
      gather(matrix, size, line, columns[j]);
    }
    Vector bias = transform.bias ? VECTOR(loadu)(transform.bias + channel) : VECTOR(setzero)();
    UNROLLED for (int i = 0; i < size; i++) {
      UNROLLED for (int j = 0; j < 6; j++) { line[j] = columns[j][i]; }
      gather(matrix, size, line, values);
      if (i == 0 || i == size - 1) {
        zeros = VECTOR(fmadd)(values[0] + values[size - 1], VECTOR(setzero)(), zeros);
      }
      UNROLLED for (int j = 0; j < size; j++) {
        void *pixel = transform.square[i * size + j];
        if (is_narrow) {
          store_upper_halves((uint16_t *)pixel + transform.offset + channel, with_rounding(values[j] + bias));
        } else {
          VECTOR(storeu)((float *)pixel + transform.offset + channel, values[j] + bias);
        }
      }
    }
  }
  return !has_nan(zeros);
}

INLINE void pixels_to_points(const Transform *transform, const Matrix matrix, int size) {
  if (transform->is_narrow) {
    to_points(*transform, matrix, size, true);
  } else {
    to_points(*transform, matrix, size, false);
  }
}

TARGET static void input_to_points(const Transform *transform) { pixels_to_points(transform, INPUT, 6); }
TARGET static void output_to_points(const Transform *transform) { pixels_to_points(transform, OUTPUT, 4); }
TARGET static void filter_to_points(const Transform *transform) { to_points(*transform, FILTER, 3, false); }
TARGET static bool points_to_filter(const Transform *transform) { return from_points(*transform, FILTER, 3, false); }

TARGET static bool points_to_output(const Transform *transform) {
  return transform->is_narrow ? from_points(*transform, OUTPUT, 4, true) : from_points(*transform, OUTPUT, 4, false);
}
