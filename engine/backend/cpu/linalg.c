// Factorisations on the CPU, by LAPACK. It is loaded at its first use, since linking it would slow every start.
#include "backend/linalg.h"

#include <dlfcn.h>
#include <lapacke.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/families.h"
#include "core/allocator.h"
#include "core/host_memory.h"
#include "core/object.h"

#define ROUTINES(X) X(getrf) X(getrs) X(trtrs) X(potrf) X(geqrf) X(orgqr) X(syevd) X(gesdd)

#define DECLARE(name) \
  __typeof__(&LAPACKE_s##name##_work) s##name; \
  __typeof__(&LAPACKE_d##name##_work) d##name;
typedef struct Lapack {
  ROUTINES(DECLARE)
} Lapack;

// A threaded OpenBLAS starts a thread for each core as it loads, on every rank, unless this variable says otherwise.
static void *open_without_threads(const char *name) {
  static const char variable[] = "OPENBLAS_NUM_THREADS";
  const char *before = getenv(variable) ? pool_format("%s", getenv(variable)) : NULL;
  setenv(variable, "1", true);
  void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  (void)(before ? setenv(variable, before, true) : unsetenv(variable));
  return library;
}

// OpenBLAS maps a buffer of 128 MB at its first call, and keeps it. If it cannot, it tries again for ever.
enum { LIBRARY_AND_BUFFER_MEGABYTES = 192 };

static void require_address_space(void) {
  size_t bytes = (size_t)LIBRARY_AND_BUFFER_MEGABYTES << 20;
  if (!host_memory_can_map(bytes)) {
    allocator_empty_cache();
  }
  if (!host_memory_can_map(bytes)) {
    fail_with(DDP_OUT_OF_MEMORY, "%s: out of memory: LAPACK needs %d MB of address space to start; raise ulimit -v",
              modes.subject ? modes.subject : "linalg", LIBRARY_AND_BUFFER_MEGABYTES);
  }
}

static const Lapack *lapack(void) {
  static Lapack routines;
  static void *library;
  if (!library) {
    require_address_space();
    library = open_without_threads("liblapacke.so.3");
    REQUIRE(library, "LAPACK cannot be loaded (%s); install it (Debian's package is liblapacke)", dlerror());
#define LOAD(name) \
  *(void **)&routines.s##name = dlsym(library, "LAPACKE_s" #name "_work"); \
  *(void **)&routines.d##name = dlsym(library, "LAPACKE_d" #name "_work");
    ROUTINES(LOAD)
    // The buffer is taken now, while there is room for it.
    routines.sgetrf(LAPACK_COL_MAJOR, 2, 2, (float[]){1, 0, 0, 1}, 2, (int[2]){0});
  }
  return &routines;
}

// Calls a routine for the dtype of `array`, and gives its status.
#define LAPACK(array, name, ...) \
  ((array)->dtype == DTYPE_FLOAT64 ? lapack()->d##name(LAPACK_COL_MAJOR, __VA_ARGS__) \
                                   : lapack()->s##name(LAPACK_COL_MAJOR, __VA_ARGS__))

static int rows_of(const Array *matrices) { return (int)matrices->shape[1]; }
static int columns_of(const Array *matrices) { return (int)matrices->shape[2]; }
static void set_status(const Array *status, int64_t index, int value) { ((int32_t *)status->data)[index] = value; }

// A routine that is given a length of QUERY writes the length that it wants into its workspace.
enum { QUERY = -1 };

typedef struct Workspace {
  void *data;
  int length;
} Workspace;

static Workspace workspace_for_query(void) { return (Workspace){pool_allocate(1, sizeof(double)), QUERY}; }

static Workspace workspace_as_asked(Workspace answer, DType dtype) {
  // A float32 may have rounded the length down.
  double length = dtype == DTYPE_FLOAT64 ? *(double *)answer.data : ceil(*(float *)answer.data * (1 + 0x1p-22));
  REQUIRE(length >= 1 && length <= INT_MAX, "the matrices are too large for LAPACK");
  return (Workspace){allocator_scratch(DEVICE_CPU, (int64_t)length * (int64_t)dtype_size(dtype)), (int)length};
}

static int *integer_scratch(int64_t count) { return allocator_scratch(DEVICE_CPU, count * (int64_t)sizeof(int)); }

static void lu(const Array *matrices, const Array *pivots, const Array *status) {
  int m = rows_of(matrices), n = columns_of(matrices);
  for (int64_t i = 0; i < matrices->shape[0]; i++) {
    set_status(status, i, LAPACK(matrices, getrf, m, n, batch_item(matrices, i), m, batch_item(pivots, i)));
  }
}

static void lu_solve(const Array *sides, const Array *factors, const Array *pivots, bool transpose) {
  int n = rows_of(sides);
  for (int64_t i = 0; i < sides->shape[0]; i++) {
    LAPACK(sides, getrs, transpose ? 'T' : 'N', n, columns_of(sides), batch_item(factors, i), n, batch_item(pivots, i),
           batch_item(sides, i), n);
  }
}

static void triangular_solve(const Array *sides, const Array *triangles, bool is_upper, bool has_unit_diagonal) {
  int n = rows_of(sides);
  for (int64_t i = 0; i < sides->shape[0]; i++) {
    if (LAPACK(sides, trtrs, is_upper ? 'U' : 'L', 'N', has_unit_diagonal ? 'U' : 'N', n, columns_of(sides),
               batch_item(triangles, i), n, batch_item(sides, i), n) != 0) {
      memset(batch_item(sides, i), 0xff, (size_t)sides->stride[0] * dtype_size(sides->dtype)); // NaN.
    }
  }
}

static void cholesky(const Array *matrices, const Array *status) {
  int n = rows_of(matrices);
  for (int64_t i = 0; i < matrices->shape[0]; i++) {
    set_status(status, i, LAPACK(matrices, potrf, 'L', n, batch_item(matrices, i), n));
  }
}

static void call_geqrf(const Array *matrices, const Array *scales, int64_t i, Workspace work) {
  int m = rows_of(matrices);
  LAPACK(matrices, geqrf, m, columns_of(matrices), batch_item(matrices, i), m, batch_item(scales, i), work.data,
         work.length);
}

static void call_orgqr(const Array *reflectors, const Array *scales, int64_t i, Workspace work) {
  int m = rows_of(reflectors);
  LAPACK(reflectors, orgqr, m, columns_of(reflectors), (int)scales->shape[1], batch_item(reflectors, i), m,
         batch_item(scales, i), work.data, work.length);
}

static void for_each_matrix(void (*routine)(const Array *, const Array *, int64_t, Workspace), const Array *matrices,
                            const Array *scales) {
  Workspace work = workspace_for_query();
  routine(matrices, scales, 0, work);
  work = workspace_as_asked(work, matrices->dtype);
  for (int64_t i = 0; i < matrices->shape[0]; i++) {
    routine(matrices, scales, i, work);
  }
}

static void qr(const Array *matrices, const Array *scales) { for_each_matrix(call_geqrf, matrices, scales); }
static void form_q(const Array *reflectors, const Array *scales) { for_each_matrix(call_orgqr, reflectors, scales); }

static void eigh(const Array *matrices, const Array *values, const Array *status, bool wants_vectors) {
  int n = rows_of(matrices), integer_count = 0;
  char job = wants_vectors ? 'V' : 'N';
  Workspace work = workspace_for_query();
  LAPACK(matrices, syevd, job, 'L', n, matrices->data, n, values->data, work.data, QUERY, &integer_count, QUERY);
  work = workspace_as_asked(work, matrices->dtype);
  int *integers = integer_scratch(integer_count);
  for (int64_t i = 0; i < matrices->shape[0]; i++) {
    set_status(status, i,
               LAPACK(matrices, syevd, job, 'L', n, batch_item(matrices, i), n, batch_item(values, i), work.data,
                      work.length, integers, integer_count));
  }
}

static void svd(const Array *matrices, const Array *values, const Array *u, const Array *vh, const Array *status) {
  int m = rows_of(matrices), n = columns_of(matrices), *integers = integer_scratch(8 * (int64_t)n);
  char job = (char)(!u ? 'N' : columns_of(u) == m ? 'A' : 'S');
  Workspace work = workspace_for_query();
  LAPACK(matrices, gesdd, job, m, n, matrices->data, m, values->data, batch_item(u, 0), m, batch_item(vh, 0), n,
         work.data, QUERY, integers);
  work = workspace_as_asked(work, matrices->dtype);
  for (int64_t i = 0; i < matrices->shape[0]; i++) {
    set_status(status, i,
               LAPACK(matrices, gesdd, job, m, n, batch_item(matrices, i), m, batch_item(values, i), batch_item(u, i),
                      m, batch_item(vh, i), n, work.data, work.length, integers));
  }
}

const LinalgKernels cpu_linalg = {.lu = lu,
                                  .lu_solve = lu_solve,
                                  .triangular_solve = triangular_solve,
                                  .cholesky = cholesky,
                                  .qr = qr,
                                  .form_q = form_q,
                                  .eigh = eigh,
                                  .svd = svd};
