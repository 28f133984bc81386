// oneDNN's primitives, ready to run. Preparing one compiles code, so plans are kept for the shapes that were used last.
#ifndef DDP_BACKEND_CPU_ONEDNN_PLANS_H
#define DDP_BACKEND_CPU_ONEDNN_PLANS_H

#include "backend/cpu/onednn/api.h"

#ifdef DDP_HAVE_ONEDNN

typedef enum Role { INPUT, OUTPUT, WEIGHT, SCRATCHPAD, BIAS, USER_WEIGHT, ROLE_COUNT } Role;

enum { LONGEST_KEY_BYTES = 192 };

typedef struct Plan {
  Object object;
  dnnl_primitive_t primitive; // NULL if the library has no fast kernel.
  dnnl_primitive_t reorder;   // NULL if the weight is right as it is.
  dnnl_memory_t memory[ROLE_COUNT];
  int64_t bytes[ROLE_COUNT];
  bool has_run; // Some primitives compile more code when they first do.
  void (*prepare)(struct Plan *plan, const void *key);
  char key[LONGEST_KEY_BYTES];
} Plan;

// The library crashes if it cannot map memory for the code that it compiles. So this comes before any call that may
// compile: it drops the plans and the allocator's cache if address space is short, and fails if that is not enough.
void onednn_require_headroom(void);

// Returns the plan that `prepare` makes of this key, which is compared as bytes and so must have no padding.
Plan *plan_for(void (*prepare)(Plan *plan, const void *key), const void *key, size_t key_bytes);

// ---- For `prepare` ----

dnnl_engine_t onednn_engine(void);

// Lets the engine's allocator provide scratch memory. It lasts until the pool is drained.
const_dnnl_primitive_attr_t plan_attributes(void);

// Takes what a call that creates a description gave. Returns it, until the pool is drained, or NULL if the library has
// no kernel.
const_dnnl_primitive_desc_t adopt_description(dnnl_status_t status, dnnl_primitive_desc_t description);

// Returns false if the description is NULL or stands for one of the library's slow reference kernels.
bool plan_add_primitive(Plan *plan, const_dnnl_primitive_desc_t description);
void plan_add_memory(Plan *plan, Role role, Layout layout);
void plan_add_reorder(Plan *plan, Layout from, Layout to);

// ---- Running ----

// `data` and `names` are by role. The user's weight is given as WEIGHT, and scratch memory is not given.
void plan_run(Plan *plan, void *const *data, const int *names, bool writes_weight);

#endif
#endif
