// Depthwise convolution, and groups of a few channels, which are too narrow for matrix products.
//
// The lanes of a vector are neighbouring channels of the result. A tile of the source is first copied, with its
// padding, so that each pixel has one vector for each member of a group: the channel that each lane reads there. All
// passes are then sums of products of whole vectors. The input's gradient is the forward pass with the filters turned
// round, over a source with zeros between its pixels for a stride.
#include <string.h>

#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/nn/convolution/method.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

enum { LANES = 16, HALF = LANES / 2, MOST_MEMBERS = 7, LARGEST_STRIDE = 2, MOST_TILE_VECTORS = 1 << 13 };
enum { TILE_PIXELS = 448, TILE_COLUMNS = 63 };

// How many sums are kept at once. They fit the registers of AVX2, and nearly divide the usual widths and filters.
enum { PIXELS_TOGETHER = 7, TERMS_TOGETHER = 5 };

typedef float Vector[LANES];

// Tap t of result position o reads place o * stride - padding + t * dilation, where source position i is at i * spread.
typedef struct Axis {
  WindowAxis window;
  int64_t spread;
  int64_t tile, span; // The positions of a tile of the result, and the places that they read.
} Axis;

typedef struct Job {
  const FloatConvolution *convolution;
  Images source, result;
  Axis rows, columns;
  bool is_turned;
  int64_t members, terms; // Source channels of a group, and products in one result.
  int64_t *offsets;       // Of each term's vector from that of a pixel's first.
  Vector *weights;        // For each block of channels and each term.
  char *scratch;
  int64_t thread_bytes;
} Job;

// Some pixels of one sample, in one block of channels.
typedef struct Part {
  int64_t sample, channel, lanes, row, column, rows, columns;
} Part;

// One thread's memory.
typedef struct Workspace {
  Vector *source, *gradients;
  double (*sums)[LANES]; // Of each term, and then of the bias.
} Workspace;

static int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }
static int64_t padded_terms(const Job *job) { return round_up(job->terms, TERMS_TOGETHER); }

static Axis axis_of(WindowAxis window, bool is_turned, int64_t tile) {
  Axis axis = {.window = window, .spread = 1, .tile = tile};
  if (is_turned) {
    axis.spread = window.stride;
    axis.window.stride = 1;
    axis.window.padding = window_extent(&window) - 1 - window.padding;
  }
  axis.span = (tile - 1) * axis.window.stride + window_extent(&window);
  return axis;
}

static Job job_of(const FloatConvolution *convolution, bool is_turned) {
  Job job = {.convolution = convolution,
             .source = is_turned ? convolution->output : convolution->input,
             .result = is_turned ? convolution->input : convolution->output,
             .is_turned = is_turned};
  job.members = job.source.channels / convolution->groups;
  job.terms = job.members * convolution->window.rows.size * convolution->window.columns.size;
  int64_t pixels = ceil_div(TILE_PIXELS, job.members);
  int64_t columns =
      round_up(smaller(job.result.width, job.result.height == 1 ? pixels : TILE_COLUMNS), PIXELS_TOGETHER);
  job.columns = axis_of(convolution->window.columns, is_turned, columns);
  job.rows = axis_of(convolution->window.rows, is_turned, smaller(job.result.height, ceil_div(pixels, columns)));
  return job;
}

static int64_t source_vectors(const Job *job) { return job->rows.span * job->columns.span * job->members; }

static void add_scratch(Job *job) {
  const Window *window = &job->convolution->window;
  int64_t terms = padded_terms(job);
  job->offsets = job->convolution->scratch(terms * (int64_t)sizeof(int64_t));
  for (int64_t term = 0; term < terms; term++) {
    int64_t tap = term % job->terms / job->members, row = tap / window->columns.size * window->rows.dilation;
    int64_t column = tap % window->columns.size * window->columns.dilation;
    job->offsets[term] = (row * job->columns.span + column) * job->members + term % job->members;
  }
  job->thread_bytes =
      (source_vectors(job) + job->rows.tile * job->columns.tile + 2 * terms + 2) * (int64_t)sizeof(Vector);
  job->scratch = job->convolution->scratch(parallel_threads() * job->thread_bytes);
}

static Workspace thread_workspace(const Job *job) {
  Workspace space = {.source = (Vector *)(job->scratch + parallel_thread_index() * job->thread_bytes)};
  space.gradients = space.source + source_vectors(job);
  space.sums = (void *)(space.gradients + job->rows.tile * job->columns.tile);
  return space;
}

static int64_t tiles_in_batch(const Job *job) {
  return job->convolution->samples * ceil_div(job->result.height, job->rows.tile) *
         ceil_div(job->result.width, job->columns.tile);
}

static Part part_at(const Job *job, int64_t block, int64_t tile) {
  int64_t across = ceil_div(job->result.width, job->columns.tile), down = ceil_div(job->result.height, job->rows.tile);
  Part part = {.sample = tile / across / down,
               .channel = block * LANES,
               .row = tile / across % down * job->rows.tile,
               .column = tile % across * job->columns.tile};
  part.lanes = smaller(LANES, job->result.channels - part.channel);
  part.rows = smaller(job->rows.tile, job->result.height - part.row);
  part.columns = smaller(job->columns.tile, job->result.width - part.column);
  return part;
}

// The weight of a term, for one channel of the result.
static float *weight_of(const Job *job, int64_t channel, int64_t term) {
  int64_t taps = job->terms / job->members, tap = term / job->members, member = term % job->members;
  int64_t own = job->result.channels / job->convolution->groups;
  if (job->is_turned) {
    return job->convolution->weight + ((channel / own * job->members + member) * own + channel % own + 1) * taps - 1 -
           tap;
  }
  return job->convolution->weight + (channel * job->members + member) * taps + tap;
}

ALWAYS_INLINE float *pixel_of(const Images *images, int64_t sample, int64_t row, int64_t column) {
  return images->data + ((sample * images->height + row) * images->width + column) * images->channels;
}

// The source position at a place, or -1 if there is a zero.
ALWAYS_INLINE int64_t position_at(const Axis *axis, int64_t place, int64_t length) {
  _Static_assert(LARGEST_STRIDE == 2, "the spread is 1 or 2");
  int64_t position = place >> (axis->spread - 1);
  return place >= 0 && position < length && position * axis->spread == place ? position : -1;
}

ALWAYS_INLINE void copy_lanes(float *to, const float *from, int64_t lanes) {
  lanes == LANES ? memcpy(to, from, sizeof(Vector)) : memcpy(to, from, lanes * sizeof(float));
}

ALWAYS_INLINE void clear_vectors(Vector *vectors, int64_t count) {
  count == 1 ? memset(vectors, 0, sizeof *vectors) : memset(vectors, 0, count * sizeof *vectors);
}

// How the lanes find their channels in a pixel of the source.
typedef enum Reading {
  ADJACENT, // They lie as the lanes do.
  SHUFFLED, // Those of each half lie within half a vector, which AVX2 can shuffle.
  SCATTERED,
} Reading;

typedef float Half __attribute__((vector_size(sizeof(Vector) / 2)));

// For half of the lanes: each one's first member, counted from `channel`.
typedef struct Choices {
  int64_t channel;
  int32_t __attribute__((vector_size(sizeof(Half)))) members;
} Choices;

ALWAYS_INLINE void copy_pixel(Vector *to, const float *pixel, const Choices *choices, int64_t members,
                              Reading reading) {
  if (reading == ADJACENT) {
    memcpy(to, pixel + choices->channel, sizeof *to);
    return;
  }
  for (int half = 0; half < 2; half++) {
    const float *first = pixel + choices[half].channel;
    for (int member = 0; member < members; member++) {
      Half values;
#ifndef __clang__
      if (reading == SHUFFLED) {
        memcpy(&values, first, sizeof values);
        values = __builtin_shuffle(values, choices[half].members + member);
      } else
#endif
      {
        for (int lane = 0; lane < HALF; lane++) {
          values[lane] = first[choices[half].members[lane] + member];
        }
      }
      memcpy(to[member] + half * HALF, &values, sizeof values);
    }
  }
}

// The places of a tile's row that lie on pixels of the source are `spread` apart, from `begin` up to `end`.
static Span places_on_pixels(const Axis *axis, int64_t first, int64_t length) {
  int64_t begin = first < 0 ? -first : first % axis->spread;
  return (Span){smaller(begin, axis->span), smaller(axis->span, (length - 1) * axis->spread + 1 - first)};
}

ALWAYS_INLINE void copy_rows(const Job *job, const Part *part, Vector *to, const Choices *choices, Reading reading) {
  int64_t members = job->members, span = job->columns.span, spread = job->columns.spread,
          channels = job->source.channels;
  int64_t top = window_tap(&job->rows.window, part->row, 0), left = window_tap(&job->columns.window, part->column, 0);
  int64_t rows = job->rows.span - (job->rows.tile - part->rows) * job->rows.window.stride;
  Span places = places_on_pixels(&job->columns, left, job->source.width);
  int64_t first_column = (left + places.begin) / spread;
  for (int64_t y = 0; y < rows; y++, to += span * members) {
    int64_t row = position_at(&job->rows, top + y, job->source.height), done = 0;
    const float *pixel = row < 0 ? NULL : pixel_of(&job->source, part->sample, row, first_column);
    for (int64_t x = places.begin; pixel && x < places.end; x += spread, pixel += channels) {
      __builtin_prefetch(pixel + job->source.width * channels + choices->channel);
      if (done < x) {
        clear_vectors(to + done * members, (x - done) * members);
      }
      copy_pixel(to + x * members, pixel, choices, members, reading);
      done = x + 1;
    }
    clear_vectors(to + done * members, (span - done) * members);
  }
}

VECTORISED static void copy_source(const Job *job, const Part *part, Vector *to) {
  int64_t own = job->result.channels / job->convolution->groups, channels = job->source.channels;
  Choices choices[2];
  bool can_shuffle = channels >= HALF;
  for (int lane = 0; lane < LANES; lane++) {
    Choices *half = &choices[lane / HALF];
    int64_t first = (part->channel + smaller(lane, part->lanes - 1)) / own * job->members;
    if (lane % HALF == 0) {
      // A load that would reach beyond the pixel starts earlier.
      half->channel = channels < HALF ? 0 : smaller(first, channels - HALF);
    }
    half->members[lane % HALF] = (int32_t)(first - half->channel);
    can_shuffle &= first - half->channel + job->members <= HALF;
  }
  if (job->members == 1 && own == 1 && part->lanes == LANES) {
    copy_rows(job, part, to, choices, ADJACENT);
  } else if (can_shuffle) {
    copy_rows(job, part, to, choices, SHUFFLED);
  } else {
    copy_rows(job, part, to, choices, SCATTERED);
  }
}

ALWAYS_INLINE Vector *first_read(const Job *job, const Workspace *space, int64_t row, int64_t column) {
  return space->source +
         (row * job->rows.window.stride * job->columns.span + column * job->columns.window.stride) * job->members;
}

// sums[i] += factor * vectors[offsets[i]], for each of the sums that stay in registers together.
ALWAYS_INLINE void add_products(Vector *sums, const float *factor, Vector *vectors, const int64_t *offsets, int count) {
#pragma GCC unroll 8
  for (int i = 0; i < count; i++) {
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++) {
      sums[i][lane] += factor[lane] * vectors[offsets[i]][lane];
    }
  }
}

MULTIPLY_ADD VECTORISED static void convolve_part(const Job *job, const Part *part, const Workspace *space,
                                                  const float *bias) {
  Vector *weights = job->weights + part->channel / LANES * job->terms;
  int64_t pixels[PIXELS_TOGETHER];
  for (int i = 0; i < PIXELS_TOGETHER; i++) {
    pixels[i] = i * job->columns.window.stride * job->members;
  }
  for (int64_t row = 0; row < part->rows; row++) {
    for (int64_t column = 0; column < part->columns; column += PIXELS_TOGETHER) {
      float *result = pixel_of(&job->result, part->sample, part->row + row, part->column + column) + part->channel;
      Vector sums[PIXELS_TOGETHER], *first = first_read(job, space, row, column);
      for (int i = 0; i < PIXELS_TOGETHER; i++) {
        __builtin_prefetch(result + (job->result.width + i) * job->result.channels, 1);
        memcpy(sums[i], bias, sizeof(Vector));
      }
      for (int64_t term = 0; term < job->terms; term++) {
        add_products(sums, weights[term], first + job->offsets[term], pixels, PIXELS_TOGETHER);
      }
      if (part->lanes == LANES && column + PIXELS_TOGETHER <= part->columns) {
#pragma GCC unroll 8
        for (int i = 0; i < PIXELS_TOGETHER; i++) {
#pragma omp simd
          for (int lane = 0; lane < LANES; lane++) {
            result[i * job->result.channels + lane] = sums[i][lane];
          }
        }
        continue;
      }
      for (int64_t i = 0; i < smaller(PIXELS_TOGETHER, part->columns - column); i++) {
        copy_lanes(result + i * job->result.channels, sums[i], part->lanes);
      }
    }
  }
}

// Tiles are the outer loop, so that the blocks of a pixel are used while it is in the cache.
static void convolve_parts(void *context, int64_t begin, int64_t end) {
  const Job *job = context;
  const float *biases = job->is_turned ? NULL : job->convolution->bias;
  Workspace space = thread_workspace(job);
  for (int64_t item = begin, blocks = ceil_div(job->result.channels, LANES); item < end; item++) {
    Part part = part_at(job, item % blocks, item / blocks);
    Vector bias = {0};
    if (biases) {
      copy_lanes(bias, biases + part.channel, part.lanes);
    }
    copy_source(job, &part, space.source);
    convolve_part(job, &part, &space, bias);
  }
}

static void convolve(const FloatConvolution *convolution, bool is_turned) {
  Job job = job_of(convolution, is_turned);
  add_scratch(&job);
  int64_t blocks = ceil_div(job.result.channels, LANES);
  job.weights = convolution->scratch(blocks * job.terms * (int64_t)sizeof(Vector));
  for (int64_t channel = 0; channel < blocks * LANES; channel++) {
    for (int64_t term = 0; term < job.terms; term++) {
      job.weights[channel / LANES * job.terms + term][channel % LANES] =
          channel < job.result.channels ? *weight_of(&job, channel, term) : 0;
    }
  }
  parallel_for(blocks * tiles_in_batch(&job), parallel_grain(source_vectors(&job) * LANES), convolve_parts, &job);
}

static void forward(const FloatConvolution *convolution) { convolve(convolution, false); }
static void input_gradient(const FloatConvolution *convolution) { convolve(convolution, true); }

// A tile is summed in float32, and the tiles in float64.
MULTIPLY_ADD VECTORISED static void add_weight_gradients(const Job *job, const Part *part, const Workspace *space) {
  Vector of_bias = {0}, *gradient = space->gradients;
  for (int64_t row = 0; row < part->rows; row++) {
    const float *given = pixel_of(&job->result, part->sample, part->row + row, part->column) + part->channel;
    for (int64_t column = 0; column < part->columns; column++, gradient++) {
      __builtin_prefetch(given + (job->result.width + column) * job->result.channels);
      memset(gradient, 0, sizeof *gradient);
      copy_lanes(*gradient, given + column * job->result.channels, part->lanes);
#pragma omp simd
      for (int lane = 0; lane < LANES; lane++) {
        of_bias[lane] += (*gradient)[lane];
      }
    }
  }
  int64_t step = job->columns.window.stride * job->members;
  for (int64_t term = 0; term < job->terms; term += TERMS_TOGETHER) {
    Vector sums[TERMS_TOGETHER] = {{0}};
    gradient = space->gradients;
    for (int64_t row = 0; row < part->rows; row++) {
      Vector *read = first_read(job, space, row, 0);
      for (int64_t column = 0; column < part->columns; column++, read += step) {
        add_products(sums, *gradient++, read, job->offsets + term, TERMS_TOGETHER);
      }
    }
    for (int i = 0; i < TERMS_TOGETHER; i++) {
      for (int lane = 0; lane < LANES; lane++) {
        space->sums[term + i][lane] += sums[i][lane];
      }
    }
  }
  for (int lane = 0; lane < LANES; lane++) {
    space->sums[padded_terms(job)][lane] += of_bias[lane];
  }
}

static void weight_gradient_blocks(void *context, int64_t begin, int64_t end) {
  const Job *job = context;
  Workspace space = thread_workspace(job);
  for (int64_t block = begin; block < end; block++) {
    memset(space.sums, 0, (padded_terms(job) + 1) * sizeof *space.sums);
    for (int64_t tile = 0; tile < tiles_in_batch(job); tile++) {
      Part part = part_at(job, block, tile);
      copy_source(job, &part, space.source);
      add_weight_gradients(job, &part, &space);
    }
    for (int64_t channel = block * LANES; channel < smaller((block + 1) * LANES, job->result.channels); channel++) {
      for (int64_t term = 0; term < job->terms; term++) {
        *weight_of(job, channel, term) = (float)space.sums[term][channel % LANES];
      }
      if (job->convolution->bias) {
        job->convolution->bias[channel] = (float)space.sums[padded_terms(job)][channel % LANES];
      }
    }
  }
}

static void weight_gradient(const FloatConvolution *convolution) {
  Job job = job_of(convolution, false);
  add_scratch(&job);
  parallel_for(ceil_div(job.result.channels, LANES),
               parallel_grain(tiles_in_batch(&job) * source_vectors(&job) * LANES), weight_gradient_blocks, &job);
}

static bool suits_axis(const WindowAxis *axis) {
  return axis->stride <= LARGEST_STRIDE && window_extent(axis) <= MOST_TILE_VECTORS;
}

static bool suits(const FloatConvolution *convolution) {
  bool fits = suits_axis(&convolution->window.rows) && suits_axis(&convolution->window.columns);
  for (int is_turned = 0; fits && is_turned <= 1; is_turned++) {
    Job job = job_of(convolution, is_turned);
    fits = job.members <= MOST_MEMBERS && source_vectors(&job) <= MOST_TILE_VECTORS;
  }
  return fits;
}

// The library has fast kernels for small depthwise filters on images, for which copying the source does not pay.
static bool beats_library(const FloatConvolution *convolution) {
  enum { SMALL_FILTER = 9 };
  return convolution->window.rows.size * convolution->window.columns.size > SMALL_FILTER ||
         convolution->input.height == 1 ||
         convolution->input.channels + convolution->output.channels > 2 * convolution->groups;
}

const ConvolutionMethod small_groups_convolution = {.suits = suits,
                                                    .beats_library = beats_library,

                                                    .forward = forward,
                                                    .input_gradient = input_gradient,
                                                    .weight_gradient = weight_gradient,
                                                    false,
                                                    false};
