// The shape of a tile depends on the number and the width of the registers, so the loops are compiled once for each
// kind of processor here, and not cloned.
#include "kernels/cpu/linalg/matmul_tiles.h"

#include <string.h>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

// As with VECTORISED, sanitizers get the baseline alone.
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define HAS_WIDE_TILES
#include <immintrin.h>
#endif

// Hides where a pointer came from, or GCC works out all later addresses at once, and runs out of registers.
#define HIDE(pointer) __asm__("" : "+r"(pointer))

// Keeps a sum in one register. GCC would otherwise let it wander, and move it back in every step.
#if defined(HAS_WIDE_TILES) && !defined(__clang__)
#define PIN(sum) __asm__("" : "+v"(sum))
#else
#define PIN(sum)
#endif

// As MULTIPLY_ADD of multiply_add.h. And a step's instructions are fetched barely faster than they run, so a loop that
// lies in one more cache line than it must is slower.
#ifdef __clang__
#define TILE_OPTIONS
#else
#define TILE_OPTIONS __attribute__((optimize("fp-contract=fast", "align-loops=64")))
#endif

// A tile's place in its factors. Two pointers and a stride address the six rows without arithmetic.
typedef struct Cursor {
  const char *upper, *lower, *panel;
  int64_t row_stride, left_step, panel_step;
} Cursor;

ALWAYS_INLINE Cursor cursor_of(const MatmulTile *tile, int64_t panel) {
  const Strided *left = &tile->left;
  return (Cursor){left->data,
                  left->data + 3 * left->row_stride,
                  tile->panel.data + panel * tile->panel_stride,
                  left->row_stride,
                  left->column_stride,
                  tile->panel.row_stride};
}

ALWAYS_INLINE void advance(Cursor *at) {
  at->upper += at->left_step;
  at->lower += at->left_step;
  at->panel += at->panel_step;
  HIDE(at->upper);
  HIDE(at->lower);
}

enum { OUTPUT_PACE = CACHE_LINE_BYTES / 2, PANEL_LEAD_BYTES = 512, LEFT_LEAD = 3, MOVED_ROWS = 8 };
enum { SHALLOW_STEPS = 64, OUTPUT_LEAD_BYTES = 256 };

// The part of a Prefetch that a tile keeps in registers. When there is nothing left to fetch, its pace is 0.
typedef struct Fetcher {
  uintptr_t next, run_end;
  int64_t pace;
  Prefetch *source;
} Fetcher;

ALWAYS_INLINE Fetcher fetcher_of(Prefetch *source) {
  return source->runs > 0 ? (Fetcher){source->next, source->run_end, source->pace, source}
                          : (Fetcher){(uintptr_t)source, UINTPTR_MAX, 0, source};
}

// Goes on with `later` when its source is used up.
ALWAYS_INLINE void fetch_some(Fetcher *fetcher, Prefetch *later) {
  __builtin_prefetch((const void *)fetcher->next, 0, 2); // NOLINT(performance-no-int-to-ptr): it may point anywhere.
  fetcher->next += fetcher->pace;
  if (__builtin_expect(fetcher->next >= fetcher->run_end, 0)) {
    Prefetch *source = fetcher->source;
    source->run_end += source->stride;
    source->next = source->run_end - source->run_bytes;
    *fetcher = fetcher_of(--source->runs > 0 ? source : later);
  }
}

// The line in which each run ends. The rest of it lies in a line that the tile before has fetched, if in another.
ALWAYS_INLINE void fetch_run_ends(Prefetch prefetch, int runs, int lead_bytes) {
#pragma GCC unroll 6
  for (int run = 0; run < runs; run++, prefetch.run_end += prefetch.stride) {
    HIDE(prefetch.run_end);
    __builtin_prefetch((const void *)(prefetch.run_end - 1 + lead_bytes)); // NOLINT(performance-no-int-to-ptr)
  }
}

#define LOOPS "kernels/cpu/linalg/matmul_tiles.inc"
#define PASTED(first, second) first##second
#define JOINED(first, second) PASTED(first, second)
#define NAMED(name) JOINED(TYPED(name), PROCESSOR)

#define IS_PAIRED false
#define ADD_PRODUCTS(sums, factor, factors) ((sums) + (factor) * (factors))

#ifdef HAS_WIDE_TILES
#define PROCESSOR _avx512
#define TARGET __attribute__((target("avx512f,fma")))
#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#include "kernels/cpu/for_reals.inc"
#undef PROCESSOR
#undef TARGET
#undef VECTOR_BYTES
#undef TILE_VECTORS

#define PROCESSOR _avx2
#define TARGET __attribute__((target("avx2,fma")))
#define VECTOR_BYTES 32
#define TILE_VECTORS 2
#include "kernels/cpu/for_reals.inc" // NOLINT(readability-duplicate-include)
#undef PROCESSOR
#undef TARGET
#undef VECTOR_BYTES
#undef TILE_VECTORS
#endif

#define PROCESSOR _baseline
#define TARGET
#define VECTOR_BYTES 16
#define TILE_VECTORS 2
#include "kernels/cpu/for_reals.inc" // NOLINT(readability-duplicate-include)

// Unsigned, so that overflow wraps.
#define T uint64_t
#define TYPED(name) name##_integer
#include LOOPS
#undef T
#undef TYPED
#undef IS_PAIRED
#undef ADD_PRODUCTS

// ---- Paired tiles. A float holds each pair, and is only ever moved. ----

#define T float
#define TYPED(name) name##_paired
#define IS_PAIRED true

typedef uint32_t Pairs __attribute__((vector_size(VECTOR_BYTES)));
#define FIRSTS(pairs) ((Vector)((Pairs)(pairs) << 16))
#define SECONDS(pairs) ((Vector)((Pairs)(pairs)&0xFFFF0000U))
#define REPEATED(pair) ((Vector){pair, pair, pair, pair})
#define ADD_PRODUCTS(sums, factor, factors) \
  ((sums) + SECONDS(REPEATED(factor)) * SECONDS(factors) + FIRSTS(REPEATED(factor)) * FIRSTS(factors))
#include LOOPS // NOLINT(readability-duplicate-include)

#ifdef HAS_WIDE_TILES
#undef PROCESSOR
#undef TARGET
#undef VECTOR_BYTES
#undef TILE_VECTORS
#undef ADD_PRODUCTS
#define PROCESSOR _avx512
#define TARGET __attribute__((target("avx512f,avx512bw,avx512bf16")))
#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#define ADD_PRODUCTS(sums, factor, factors) \
  _mm512_dpbf16_ps(sums, (__m512bh)_mm512_set1_ps(factor), (__m512bh)(factors))
#include LOOPS // NOLINT(readability-duplicate-include)

bool has_paired_instructions(void) { return __builtin_cpu_supports("avx512bf16"); }

const TileKernels *paired_tile_kernels(void) {
  return has_paired_instructions() ? &kernels_paired_avx512 : &kernels_paired_baseline;
}
#else
bool has_paired_instructions(void) { return false; }
const TileKernels *paired_tile_kernels(void) { return &kernels_paired_baseline; }
#endif

const TileKernels *tile_kernels(DType dtype) {
  if (!dtype_is_real(dtype)) {
    return &kernels_integer_baseline;
  }
  bool is_float = dtype == DTYPE_FLOAT32;
#ifdef HAS_WIDE_TILES
  if (__builtin_cpu_supports("avx512f")) {
    return is_float ? &kernels_float_avx512 : &kernels_double_avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return is_float ? &kernels_float_avx2 : &kernels_double_avx2;
  }
#endif
  return is_float ? &kernels_float_baseline : &kernels_double_baseline;
}
