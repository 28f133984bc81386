// Attention in tiles, with a running softmax, so that the weights never leave the multiprocessor.
//
// Forward is one launch, and so is backward: some blocks own keys and write their gradients, the others own queries.
// Both make the weights again, which spares atomic additions and so gives the same bits on every run.
#include "kernels/cuda/nn/attention.h"

#include "kernels/cuda/nn/attention_tiles.cuh"

enum { WIDEST_HEAD = 128 };

DEVICE float dropout_of(const Problem &p, Place head, int64_t query, int64_t key) {
  if (p.kept_factor == 1) {
    return 1;
  }
  uint64_t position = first_draw_of(p, head, query) + (uint64_t)key;
  PhiloxBlock block = philox(p.dropout.draw, position / PHILOX_WORDS);
  uint32_t word = position & 2 ? (position & 1 ? block.d : block.c) : (position & 1 ? block.b : block.a);
  return dropout_factor(p, word);
}

// The last queries come first, since under a causal mask they have the most to do.
DEVICE Place query_tile(const Problem &p, int64_t block) {
  int64_t all = p.batches * p.heads;
  return {block % all / p.heads, block % p.heads, (divide_up(p.query.length, OWN) - 1 - block / all) * OWN};
}

DEVICE int64_t keys_seen(const Problem &p, Place own) {
  return p.is_causal ? lesser(p.key.length, own.first + OWN) : p.key.length;
}

template <int WIDTH> DEVICE void stream_keys(const Problem &p, Place own, int64_t first, float *keys, float *values) {
  typedef Tiles<WIDTH> T;
  Place streamed = {own.batch, own.head / p.sharing, first};
  __syncthreads();
  T::template fill<T::STREAMED>(keys, p.key, streamed);
  T::template fill<T::STREAMED>(values, p.value, streamed);
  __syncthreads();
}

template <int WIDTH> static __global__ void __launch_bounds__(TILE_THREADS) forward_kernel(Problem p) {
  typedef Tiles<WIDTH> T;
  DYNAMIC_SHARED(float, queries);
  float *keys = queries + T::OWN_FLOATS, *values = keys + T::STREAMED_FLOATS, *exchange = values + T::STREAMED_FLOATS;
  Place own = query_tile(p, blockIdx.x);
  T::template fill<OWN>(queries, p.query, own);
  typename T::Sums output = {};
  float largest[ROWS], total[ROWS] = {};
  UNROLLED(r, ROWS) { largest[r] = -INFINITY; }
  for (int64_t first = 0; first < keys_seen(p, own); first += T::STREAMED) {
    stream_keys<WIDTH>(p, own, first, keys, values);
    typename T::Products weights;
    T::multiply(weights, queries, keys);
    UNROLLED(r, ROWS) {
      int64_t query = own.first + own_row(r);
      float top = largest[r];
      UNROLLED(c, T::COLUMNS) {
        weights[r][c] = score_of(p, own, query, first + streamed_row(c), weights[r][c]);
        top = math_max(top, weights[r][c]);
      }
      top = warp_max(top, LANES);
      float shift = top == -INFINITY ? 0 : top, decay = math_exp(largest[r] - shift);
      largest[r] = top;
      total[r] *= decay;
      UNROLLED(f, T::FEATURES) { output[r][f] *= decay; }
      UNROLLED(c, T::COLUMNS) {
        float weight = math_exp(weights[r][c] - shift);
        total[r] += weight;
        weights[r][c] = weight * dropout_of(p, own, query, first + streamed_row(c));
      }
    }
    T::accumulate(output, weights, values, exchange);
  }
  UNROLLED(r, ROWS) {
    float sum = warp_sum(total[r], LANES), share = sum == 0 ? 0 : 1 / sum;
    UNROLLED(f, T::FEATURES) { output[r][f] *= share; }
    if (band_lane() == 0 && own.first + own_row(r) < p.query.length) {
      float *statistics = (float *)p.statistics.row(own.batch, own.head, own.first + own_row(r));
      statistics[0] = sum == 0 ? 0 : largest[r];
      statistics[1] = share;
    }
  }
  T::write(p.output, own, output);
}

// What backward needs of a query: its statistics, and the mean under its weights of their gradients.
struct Summary {
  float largest, share, expected;
};

// That mean is the product of the output and its gradient, which `grads` holds. Two threads or more share a query.
template <int WIDTH, int COUNT>
DEVICE void summarize(Summary *summaries, const Problem &p, Place place, const float *grads) {
  constexpr int PARTNERS = TILE_THREADS / COUNT;
  int row = (int)threadIdx.x / PARTNERS, partner = (int)threadIdx.x % PARTNERS;
  Summary summary = {0, 0, 0};
  if (place.first + row < p.query.length) {
    const float *statistics = (const float *)p.statistics.row(place.batch, place.head, place.first + row);
    const char *output = p.output.row(place.batch, place.head, place.first + row);
    summary = {statistics[0], statistics[1], 0};
#pragma unroll 8
    for (int e = partner; e < (int)p.output.width; e += PARTNERS) {
      summary.expected += feature_of(p.output, output, e) * grads[row * Tiles<WIDTH>::PITCH + e];
    }
  }
  summary.expected = warp_sum(summary.expected, PARTNERS);
  if (partner == 0) {
    summaries[row] = summary;
  }
  __syncthreads();
}

// Turns a pair's product into its weight after dropout, and that weight's gradient into the product's.
DEVICE void weight_and_gradient(float &weight, float &grad, const Problem &p, Place head, int64_t query, int64_t key,
                                Summary of) {
  float plain = math_exp(score_of(p, head, query, key, weight) - of.largest) * of.share;
  float kept = dropout_of(p, head, query, key);
  grad = plain * (grad * kept - of.expected) * p.scale;
  weight = plain * kept;
}

// The shared memory of backward: for each side, the tile that makes scores and the one that makes their gradients.
template <int WIDTH> struct BackwardTiles {
  typedef Tiles<WIDTH> T;
  float own[T::OWN_FLOATS], own_second[T::OWN_FLOATS];
  float streamed[T::STREAMED_FLOATS], streamed_second[T::STREAMED_FLOATS], exchange[T::FACTOR_FLOATS];
  Summary summaries[T::STREAMED];
};

template <int WIDTH> DEVICE void query_gradients(const Problem &p, Place own, BackwardTiles<WIDTH> &tiles) {
  typedef Tiles<WIDTH> T;
  T::template fill<OWN>(tiles.own, p.query, own);
  T::template fill<OWN>(tiles.own_second, p.output_grad, own);
  __syncthreads();
  summarize<WIDTH, OWN>(tiles.summaries, p, own, tiles.own_second);
  typename T::Sums query_grad = {};
  for (int64_t first = 0; first < keys_seen(p, own); first += T::STREAMED) {
    stream_keys<WIDTH>(p, own, first, tiles.streamed, tiles.streamed_second);
    typename T::Products weights, weight_grads;
    T::multiply(weights, tiles.own, tiles.streamed);
    T::multiply(weight_grads, tiles.own_second, tiles.streamed_second);
    UNROLLED(r, ROWS) UNROLLED(c, T::COLUMNS) {
      weight_and_gradient(weights[r][c], weight_grads[r][c], p, own, own.first + own_row(r), first + streamed_row(c),
                          tiles.summaries[own_row(r)]);
    }
    T::accumulate(query_grad, weight_grads, tiles.streamed, tiles.exchange);
  }
  T::write(p.query_grad, own, query_grad);
}

template <int WIDTH> DEVICE void key_gradients(const Problem &p, Place own, BackwardTiles<WIDTH> &tiles) {
  typedef Tiles<WIDTH> T;
  T::template fill<OWN>(tiles.own, p.key, own);
  T::template fill<OWN>(tiles.own_second, p.value, own);
  typename T::Sums key_grad = {}, value_grad = {};
  for (int64_t head = own.head * p.sharing; head < (own.head + 1) * p.sharing; head++) {
    for (int64_t first = p.is_causal ? own.first : 0; first < p.query.length; first += T::STREAMED) {
      Place streamed = {own.batch, head, first};
      __syncthreads();
      T::template fill<T::STREAMED>(tiles.streamed, p.query, streamed);
      T::template fill<T::STREAMED>(tiles.streamed_second, p.output_grad, streamed);
      __syncthreads();
      summarize<WIDTH, T::STREAMED>(tiles.summaries, p, streamed, tiles.streamed_second);
      typename T::Products weights, weight_grads;
      T::multiply(weights, tiles.own, tiles.streamed);
      T::multiply(weight_grads, tiles.own_second, tiles.streamed_second);
      UNROLLED(r, ROWS) UNROLLED(c, T::COLUMNS) {
        weight_and_gradient(weights[r][c], weight_grads[r][c], p, streamed, first + streamed_row(c),
                            own.first + own_row(r), tiles.summaries[streamed_row(c)]);
      }
      T::accumulate(value_grad, weights, tiles.streamed_second, tiles.exchange);
      T::accumulate(key_grad, weight_grads, tiles.streamed, tiles.exchange);
    }
  }
  T::write(p.key_grad, own, key_grad);
  T::write(p.value_grad, own, value_grad);
}

PORTABLE int64_t query_blocks(const Problem &p) { return p.batches * p.heads * divide_up(p.query.length, OWN); }
PORTABLE int64_t key_blocks(const Problem &p) { return p.batches * p.heads / p.sharing * divide_up(p.key.length, OWN); }

template <int WIDTH> static __global__ void __launch_bounds__(TILE_THREADS) backward_kernel(Problem p) {
  DYNAMIC_SHARED(BackwardTiles<WIDTH>, tiles);
  int64_t block = blockIdx.x, heads = p.heads / p.sharing, all = p.batches * heads;
  if (block < key_blocks(p)) {
    key_gradients(p, Place{block % all / heads, block % heads, block / all * OWN}, *tiles);
  } else {
    query_gradients(p, query_tile(p, block - key_blocks(p)), *tiles);
  }
}

template <int WIDTH> static void launch_width(const Problem &p) {
  typedef Tiles<WIDTH> T;
  if (p.output_grad.data) {
    launch(backward_kernel<WIDTH>, (unsigned)(key_blocks(p) + query_blocks(p)), TILE_THREADS,
           sizeof(BackwardTiles<WIDTH>), p);
  } else {
    size_t floats = T::OWN_FLOATS + 2 * T::STREAMED_FLOATS + T::FACTOR_FLOATS;
    launch(forward_kernel<WIDTH>, (unsigned)query_blocks(p), TILE_THREADS, floats * sizeof(float), p);
  }
}

void cuda_attention_in_tiles(const AttentionGradients *gradients, const Attention *attention) {
  Problem p = problem_of(gradients, attention);
  int64_t width = greater(p.query.width, p.value.width);
  width <= 32 ? launch_width<32>(p) : width <= 64 ? launch_width<64>(p) : launch_width<WIDEST_HEAD>(p);
}

bool cuda_attention_fits_tiles(int64_t width) {
  size_t bytes = width <= 32   ? sizeof(BackwardTiles<32>)
                 : width <= 64 ? sizeof(BackwardTiles<64>)
                               : sizeof(BackwardTiles<WIDEST_HEAD>);
  return width <= WIDEST_HEAD && bytes <= (size_t)cuda_gpu->shared_bytes;
}
