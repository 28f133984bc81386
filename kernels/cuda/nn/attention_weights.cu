// From the products of a block of queries to their weights, and back: mask, softmax and dropout in one launch.
//
// A team takes a row, and each of its threads four neighbouring keys at a time, which is what one Philox block draws.
#include "kernels/cuda/nn/attention_blocks.h"
#include "kernels/cuda/nn/attention_problem.cuh"
#include "kernels/cuda/offsets.cuh"
#include "kernels/cuda/teams.cuh"

template <typename S> struct Rows {
  int64_t count, quads, first_matrix, first_row;
  Divisor of_matrix, heads, sharing;
  const Quad *products, *weight_grads;
  Pack<S, QUAD> *weights, *product_grads;
};

// `first` is the query.
template <typename S> DEVICE Place place_of(const Problem &p, const Rows<S> &rows, int64_t row) {
  int64_t matrix = divide(row, rows.of_matrix), within = rows.first_row + row - matrix * rows.of_matrix.size;
  int64_t head = (rows.first_matrix + matrix) * p.sharing;
  int64_t sample = divide(head, rows.heads), query = divide(within, rows.sharing);
  return {sample, (head - sample * p.heads) + (within - query * p.sharing), query};
}

DEVICE Quad scores_of(const Problem &p, Place place, int64_t quad, Quad products) {
  UNROLLED(q, QUAD) { products.at[q] = score_of(p, place, place.first, quad * QUAD + q, products.at[q]); }
  return products;
}

// They straddle two Philox blocks unless the number of keys is a multiple of four.
DEVICE Quad dropout_factors(const Problem &p, uint64_t position) {
  Quad factors = {{1, 1, 1, 1}};
  if (p.kept_factor != 1) {
    int skipped = (int)(position % PHILOX_WORDS);
    PhiloxBlock first = philox(p.dropout.draw, position / PHILOX_WORDS);
    PhiloxBlock next = skipped ? philox(p.dropout.draw, position / PHILOX_WORDS + 1) : first;
    uint32_t words[] = {first.a, first.b, first.c, first.d, next.a, next.b, next.c};
    UNROLLED(q, QUAD) {
      factors.at[q] = dropout_factor(p, skipped & 2 ? (skipped & 1 ? words[q + 3] : words[q + 2])
                                                    : (skipped & 1 ? words[q + 1] : words[q]));
    }
  }
  return factors;
}

template <typename S> DEVICE void store_quad(Pack<S, QUAD> *to, Quad values) {
  Pack<S, QUAD> stored;
  UNROLLED(q, QUAD) { store(&stored.at[q], values.at[q]); }
  *to = stored;
}

DEVICE float shift_for(float largest) { return largest == -INFINITY ? 0 : largest; }

template <typename S, int TEAM>
static __global__ void __launch_bounds__(BLOCK_THREADS) forward_rows(Problem p, Rows<S> rows) {
  FOR_EACH_ROW(row, rows.count, TEAM, blockIdx.x, gridDim.x) {
    Place place = place_of(p, rows, row);
    const Quad *products = rows.products + row * rows.quads;
    float largest = -INFINITY, total = 0;
    FOR_EACH_IN_ROW(quad, rows.quads, TEAM) {
      Quad scores = scores_of(p, place, quad, products[quad]);
      float top = largest;
      UNROLLED(q, QUAD) { top = math_max(top, scores.at[q]); }
      total *= math_exp(largest - shift_for(top));
      UNROLLED(q, QUAD) { total += math_exp(scores.at[q] - shift_for(top)); }
      largest = top;
    }
    float shift = shift_for(team_max<TEAM>(largest));
    total = team_sum<TEAM>(total * math_exp(largest - shift));
    float share = total == 0 ? 0 : 1 / total;
    if (threadIdx.x % TEAM == 0) {
      float *statistics = (float *)p.statistics.row(place.batch, place.head, place.first);
      statistics[0] = shift;
      statistics[1] = share;
    }
    uint64_t first_draw = first_draw_of(p, place, place.first);
    FOR_EACH_IN_ROW(quad, rows.quads, TEAM) {
      Quad weights = scores_of(p, place, quad, products[quad]), kept = dropout_factors(p, first_draw + quad * QUAD);
      UNROLLED(q, QUAD) { weights.at[q] = math_exp(weights.at[q] - shift) * share * kept.at[q]; }
      store_quad(rows.weights + row * rows.quads + quad, weights);
    }
  }
}

// The mean of the weights' gradients under the weights, which is the product of the output and its gradient.
template <int TEAM> DEVICE float expected_gradient(const Problem &p, Place place) {
  const char *output = p.output.row(place.batch, place.head, place.first);
  const char *grad = p.output_grad.row(place.batch, place.head, place.first);
  float sum = 0;
  for (int e = (int)threadIdx.x % TEAM; e < p.output.width; e += TEAM) {
    sum += feature_of(p.output, output, e) * feature_of(p.output_grad, grad, e);
  }
  return team_sum<TEAM>(sum);
}

template <typename S, int TEAM>
static __global__ void __launch_bounds__(BLOCK_THREADS) backward_rows(Problem p, Rows<S> rows) {
  FOR_EACH_ROW(row, rows.count, TEAM, blockIdx.x, gridDim.x) {
    Place place = place_of(p, rows, row);
    const float *statistics = (const float *)p.statistics.row(place.batch, place.head, place.first);
    float shift = statistics[0], share = statistics[1], expected = expected_gradient<TEAM>(p, place);
    uint64_t first_draw = first_draw_of(p, place, place.first);
    FOR_EACH_IN_ROW(quad, rows.quads, TEAM) {
      int64_t at = row * rows.quads + quad;
      Quad weights = scores_of(p, place, quad, rows.products[at]), grads = rows.weight_grads[at];
      Quad kept = dropout_factors(p, first_draw + quad * QUAD);
      UNROLLED(q, QUAD) {
        float plain = math_exp(weights.at[q] - shift) * share;
        grads.at[q] = plain * (grads.at[q] * kept.at[q] - expected) * p.scale;
        weights.at[q] = plain * kept.at[q];
      }
      store_quad(rows.weights + at, weights);
      store_quad(rows.product_grads + at, grads);
    }
  }
}

template <typename S, int TEAM> static void launch_teams(const Problem &p, const Rows<S> &rows) {
  launch(p.output_grad.data ? backward_rows<S, TEAM> : forward_rows<S, TEAM>,
         blocks_for(rows.count, BLOCK_THREADS / TEAM), BLOCK_THREADS, 0, p, rows);
}

template <typename S> static void launch_rows(const Problem &p, const AttentionBlock *block) {
  const int64_t *shape = block->products.shape;
  Rows<S> rows = {shape[0] * shape[1],
                  shape[2] / QUAD,
                  block->first_matrix,
                  block->first_row,
                  divisor_of(shape[1]),
                  divisor_of(p.heads),
                  divisor_of(p.sharing),
                  (const Quad *)block->products.data,
                  (const Quad *)block->weight_grads.data,
                  (Pack<S, QUAD> *)block->weights.data,
                  (Pack<S, QUAD> *)block->product_grads.data};
  rows.quads <= LONGEST_WARP_ROW ? launch_teams<S, WARP_THREADS>(p, rows) : launch_teams<S, BLOCK_THREADS>(p, rows);
}

void cuda_attention_weights(const AttentionBlock *block, const AttentionGradients *gradients,
                            const Attention *attention) {
  Problem p = problem_of(gradients, attention);
  DType dtype = block->weights.dtype;
  dtype == DTYPE_FLOAT32    ? launch_rows<float>(p, block)
  : dtype == DTYPE_BFLOAT16 ? launch_rows<BFloat16>(p, block)
                            : launch_rows<Float16>(p, block);
}
