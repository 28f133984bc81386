// The primitive kernels for the CPU. engine/backend/backend.h says what each does.
//
// Their results do not depend on the number of threads.
#ifndef DDP_KERNELS_CPU_PRIMITIVES_H
#define DDP_KERNELS_CPU_PRIMITIVES_H

#include "kernels/primitives.h"

void cpu_map(const Map *map);
void cpu_join_rows(void *output, const void *const *parts, const int64_t *widths, int count, int64_t rows);
void cpu_pad_rows(const RowPadding *padding);
void cpu_reduce(Reduction reduction, const Array *output, const Array *input, double scale);
void cpu_scan(const Scan *scan);

int64_t cpu_sort_scratch_bytes(const Sort *sort);
void cpu_sort(const Sort *sort, void *scratch);
void cpu_search(const Array *places, const Array *sorted, const Array *values, bool passes_equals);

// Returns the row-major position of the first index that is out of range and writes its value, or returns -1.
int64_t cpu_find_bad_index(const Array *indices, IndexRange range, int64_t *value);
void cpu_gather(const Array *output, const Array *input, const Array *indices, int dim);
// `scratch` is NULL unless it adds and needs some.
int64_t cpu_scatter_add_scratch_bytes(const Array *output, const Array *source, const Array *indices, int dim);
void cpu_scatter(const Array *output, const Array *source, const Array *indices, int dim, ScatterMode mode,
                 void *scratch);
void cpu_sum_bags(const Array *sums, const Array *table, const Array *ids, const Array *starts, int64_t padding);

void cpu_arange(const Array *output, double first, double step);
void cpu_random(const Array *output, Distribution distribution, double a, double b, RandomDraw draw);

#endif
