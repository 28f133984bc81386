// Each row of the result is made by blending whole source rows, which vectorises, and then shrinking that one line.
#include "kernels/cpu/nn/image_resize.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/parallel.h"

typedef struct Span {
  int64_t first, count;
} Span;

// The taps of the positions of a window that lie inside the resized picture.
typedef struct Filter {
  Span inside;
  int64_t most_taps;
  Span *taps;
  float *weights; // `most_taps` for each position.
} Filter;

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : value;
}

static bool make_filter(ResizeAxis axis, Filter *filter) {
  int64_t first = clamp(-axis.window_start, 0, axis.window_length);
  int64_t count = clamp(axis.resized - axis.window_start, first, axis.window_length) - first;
  double scale = (double)axis.source_length / (double)axis.resized, radius = fmax(scale, 1);
  filter->inside = (Span){first, count};
  filter->most_taps = 2 * (int64_t)ceil(radius) + 1;
  filter->taps = calloc(count + 1, sizeof *filter->taps);
  filter->weights = calloc(count * filter->most_taps + 1, sizeof *filter->weights);
  if (!filter->taps || !filter->weights) {
    return false;
  }
  for (int64_t i = 0; i < count; i++) {
    double centre = ((double)(axis.window_start + first + i) + 0.5) * scale, total = 0;
    int64_t begin = clamp((int64_t)floor(centre - radius + 0.5), 0, axis.source_length - 1);
    int64_t end = clamp((int64_t)ceil(centre + radius - 0.5), begin + 1, axis.source_length);
    float *weights = filter->weights + i * filter->most_taps;
    for (int64_t tap = begin; tap < end; tap++) {
      weights[tap - begin] = (float)fmax(0, 1 - fabs((double)tap + 0.5 - centre) / radius);
      total += weights[tap - begin];
    }
    for (int64_t tap = 0; tap < end - begin; tap++) {
      weights[tap] = (float)(weights[tap] / total);
    }
    filter->taps[i] = (Span){axis.source_start + begin, end - begin};
  }
  return true;
}

VECTORISED static void blend_rows(const Pixels *source, Span rows, const float *weights, Span columns,
                                  float *restrict line) {
  int64_t length = columns.count * source->channels;
  memset(line, 0, length * sizeof *line);
  for (int64_t tap = 0; tap < rows.count; tap++) {
    int64_t start = ((rows.first + tap) * source->width + columns.first) * source->channels;
    float weight = weights[tap];
    if (source->depth == 1) {
      const uint8_t *samples = (const uint8_t *)source->data + start;
      for (int64_t i = 0; i < length; i++) {
        line[i] += weight * (float)samples[i];
      }
    } else {
      const uint16_t *samples = (const uint16_t *)source->data + start;
      for (int64_t i = 0; i < length; i++) {
        line[i] += weight * (float)samples[i];
      }
    }
  }
}

// `line` starts at the filter's first tap.
ALWAYS_INLINE void shrink_line(const float *line, const Filter *filter, int channels, float white, float *row,
                               int64_t step, int64_t plane) {
  for (int64_t i = 0; i < filter->inside.count; i++) {
    const float *weights = filter->weights + i * filter->most_taps;
    const float *samples = line + (filter->taps[i].first - filter->taps[0].first) * channels;
    float sums[3] = {0};
    for (int64_t tap = 0; tap < filter->taps[i].count; tap++) {
      for (int channel = 0; channel < channels; channel++) {
        sums[channel] += weights[tap] * samples[tap * channels + channel];
      }
    }
    for (int channel = 0; channel < channels; channel++) {
      // Rounded weights may add up to a little more than 1.
      row[channel * plane + (filter->inside.first + i) * step] = sums[channel] < white ? sums[channel] / white : 1;
    }
  }
}

bool resize_pixels(const Pixels *source, ResizeAxis rows, ResizeAxis columns, bool mirrored, float *planes) {
  Filter down = {0}, across = {0};
  float *line = calloc(columns.source_length * source->channels, sizeof *line);
  bool has_room = line && make_filter(rows, &down) && make_filter(columns, &across);
  int64_t width = columns.window_length, plane = rows.window_length * width;
  if (down.inside.count * across.inside.count < plane) {
    memset(planes, 0, plane * source->channels * sizeof *planes);
  }
  for (int64_t i = 0; has_room && across.inside.count > 0 && i < down.inside.count; i++) {
    Span first = across.taps[0], last = across.taps[across.inside.count - 1];
    Span needed = {first.first, last.first + last.count - first.first};
    blend_rows(source, down.taps[i], down.weights + i * down.most_taps, needed, line);
    float *row = planes + (down.inside.first + i) * width + (mirrored ? width - 1 : 0);
    float white = source->depth == 1 ? UINT8_MAX : UINT16_MAX;
    if (source->channels == 1) {
      shrink_line(line, &across, 1, white, row, mirrored ? -1 : 1, plane);
    } else {
      shrink_line(line, &across, 3, white, row, mirrored ? -1 : 1, plane);
    }
  }
  free(line);
  free(down.taps);
  free(down.weights);
  free(across.taps);
  free(across.weights);
  return has_room;
}

VECTORISED static void normalize(float *plane, int64_t count, float mean, float std) {
  for (int64_t i = 0; i < count; i++) {
    plane[i] = (plane[i] - mean) / std;
  }
}

void normalize_plane(float *plane, int64_t count, float mean, float std) { normalize(plane, count, mean, std); }
