#include "backend/meta.h"

#include "backend/convolution.h"
#include "backend/linalg.h"
#include "backend/matmul.h"
#include "backend/optimizers.h"
#include "backend/pooling.h"
#include "core/error.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

static void download(void *host_data, const void *device_data, int64_t bytes) {
  fail("a tensor on meta has no values; give its model memory with to_empty(device), or with "
       "load_state_dict(state, { assign = true })");
}

static void upload(void *device_data, const void *host_data, int64_t bytes) {}
static void synchronize(void) {}
static void map(const Map *work) {}
static void reduce(Reduction reduction, const Array *output, const Array *input, double scale) {}
static void scan(const Scan *request) {}
static void sort(const Sort *request) {}
static void search(const Array *places, const Array *sorted, const Array *values, bool passes_equals) {}
static void check_indices(const Array *indices, const IndexCheck *check) {}
static void gather(const Array *output, const Array *input, const Array *indices, int dim) {}
static void scatter(const Array *output, const Array *source, const Array *indices, int dim, ScatterMode mode) {}
static void arange(const Array *output, double first, double step) {}
static void draw_random(const Array *output, Distribution distribution, double a, double b, RandomDraw draw) {}
static void multiply(const Array *output, const Array *left, const Array *right, const Array *bias) {}
static void lu(const Array *matrices, const Array *pivots, const Array *status) {}
static void lu_solve(const Array *sides, const Array *factors, const Array *pivots, bool transpose) {}
static void triangular_solve(const Array *sides, const Array *triangles, bool is_upper, bool has_unit_diagonal) {}
static void factor(const Array *matrices, const Array *other) {}
static void eigh(const Array *matrices, const Array *values, const Array *status, bool wants_vectors) {}
static void svd(const Array *matrices, const Array *values, const Array *u, const Array *vh, const Array *status) {}
static void convolve(const Convolution *convolution) {}
static void pool_max(const Array *output, const Array *indices, const Array *input, const Window *window) {}
static void pool_average(const Array *output, const Array *input, const AveragePooling *average) {}
static void step(const OptimizerSettings *settings, DType dtype, const OptimizerItem *items, int count) {}

// NOLINTEND(misc-unused-parameters)

const Backend meta_backend = {
    .upload = upload,
    .download = download,
    .synchronize = synchronize,
    .map = map,
    .reduce = reduce,
    .scan = scan,
    .sort = sort,
    .search = search,
    .check_indices = check_indices,
    .gather = gather,
    .scatter = scatter,
    .arange = arange,
    .random = draw_random,
    .matmul = &(const MatmulKernels){.multiply = multiply},
    .linalg = &(const LinalgKernels){lu, lu_solve, triangular_solve, factor, factor, factor, eigh, svd},
    .convolution =
        &(const ConvolutionKernels){.forward = convolve, .input_gradient = convolve, .weight_gradient = convolve},
    .pooling = &(const PoolingKernels){pool_max, pool_max, pool_max, pool_average, pool_average},
    .optimizers = &(const OptimizerKernels){.step = step},
};
