#include "backend/cpu/onednn/plans.h"

#ifdef DDP_HAVE_ONEDNN

#include <stdlib.h>

#include "core/allocator.h"
#include "core/host_memory.h"

enum { KEPT_PLANS = 512, HEADROOM_BYTES = 48 << 20 };

static dnnl_stream_t stream;
static Plan *plans[KEPT_PLANS]; // The most recently used first.

dnnl_engine_t onednn_engine(void) {
  static dnnl_engine_t engine;
  if (!engine) {
    onednn_check(dnnl_engine_create(&engine, dnnl_cpu, 0));
  }
  if (!stream) {
    onednn_check(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
  }
  return engine;
}

static void plan_destroy(void *self) {
  Plan *plan = self;
  dnnl_primitive_destroy(plan->primitive);
  dnnl_primitive_destroy(plan->reorder);
  for (int role = 0; role < ROLE_COUNT; role++) {
    dnnl_memory_destroy(plan->memory[role]);
  }
  free(plan);
}

static void drop_plans(void) {
  for (int slot = 0; slot < KEPT_PLANS; slot++) {
    ASSIGN(plans[slot], NULL);
  }
  // The library keeps primitives too, and drops those beyond its capacity.
  int capacity = 0;
  onednn_check(dnnl_get_primitive_cache_capacity(&capacity));
  onednn_check(dnnl_set_primitive_cache_capacity(0));
  onednn_check(dnnl_set_primitive_cache_capacity(capacity));
}

void onednn_require_headroom(void) {
  if (!host_memory_can_map(HEADROOM_BYTES)) {
    drop_plans();
    allocator_empty_cache();
    onednn_check(host_memory_can_map(HEADROOM_BYTES) ? dnnl_success : dnnl_out_of_memory);
  }
}

Plan *plan_for(void (*prepare)(Plan *plan, const void *key), const void *key, size_t key_bytes) {
  int slot = 0;
  while (slot < KEPT_PLANS && plans[slot] &&
         (plans[slot]->prepare != prepare || memcmp(plans[slot]->key, key, key_bytes) != 0)) {
    slot++;
  }
  if (slot == KEPT_PLANS || !plans[slot]) {
    onednn_require_headroom();
    for (slot = 0; slot < KEPT_PLANS - 1 && plans[slot];) {
      slot++;
    }
    Plan *made = object_new(sizeof *made, plan_destroy);
    made->prepare = prepare;
    memcpy(made->key, key, key_bytes);
    prepare(made, key);
    ASSIGN(plans[slot], made);
  }
  Plan *plan = plans[slot];
  for (; slot > 0; slot--) {
    plans[slot] = plans[slot - 1];
  }
  plans[0] = plan;
  return plan;
}

static void attributes_destroy(void *attributes) { dnnl_primitive_attr_destroy(attributes); }
static void description_destroy(void *description) { dnnl_primitive_desc_destroy(description); }

const_dnnl_primitive_attr_t plan_attributes(void) {
  dnnl_primitive_attr_t attributes = NULL;
  onednn_check(dnnl_primitive_attr_create(&attributes));
  pool_defer(attributes_destroy, attributes);
  onednn_check(dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
  return attributes;
}

const_dnnl_primitive_desc_t adopt_description(dnnl_status_t status, dnnl_primitive_desc_t description) {
  if (status == dnnl_unimplemented) {
    return NULL;
  }
  onednn_check(status);
  pool_defer(description_destroy, description);
  return description;
}

static bool is_reference_kernel(const_dnnl_primitive_desc_t description) {
  const char *name = NULL;
  onednn_check(dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, (void *)&name));
  return strstr(name, "ref") != NULL;
}

bool plan_add_primitive(Plan *plan, const_dnnl_primitive_desc_t description) {
  if (!description || is_reference_kernel(description)) {
    return false;
  }
  onednn_check(dnnl_primitive_create(&plan->primitive, description));
  plan_add_memory(plan, SCRATCHPAD, dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0));
  return true;
}

void plan_add_memory(Plan *plan, Role role, Layout layout) {
  plan->bytes[role] = layout ? (int64_t)dnnl_memory_desc_get_size(layout) : 0;
  if (plan->bytes[role] > 0) {
    onednn_check(dnnl_memory_create(&plan->memory[role], layout, onednn_engine(), DNNL_MEMORY_NONE));
  }
}

void plan_add_reorder(Plan *plan, Layout from, Layout to) {
  dnnl_primitive_desc_t description = NULL;
  onednn_check(dnnl_reorder_primitive_desc_create(&description, from, onednn_engine(), to, onednn_engine(), NULL));
  pool_defer(description_destroy, description);
  onednn_check(dnnl_primitive_create(&plan->reorder, description));
}

static void reorder(const Plan *plan, Role from, Role to) {
  if (plan->reorder) {
    dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, plan->memory[from]}, {DNNL_ARG_TO, plan->memory[to]}};
    onednn_check(dnnl_primitive_execute(plan->reorder, stream, 2, arguments));
  }
}

static void *memory_for(const Plan *plan, void *const *data, int role) {
  if (role == SCRATCHPAD || (role == WEIGHT && plan->reorder)) {
    return allocator_scratch(DEVICE_CPU, plan->bytes[role]);
  }
  return data[role == USER_WEIGHT ? WEIGHT : role];
}

void plan_run(Plan *plan, void *const *data, const int *names, bool writes_weight) {
  pool_adopt(retain(plan)); // Making headroom may drop it from the list.
  dnnl_exec_arg_t arguments[ROLE_COUNT];
  int count = 0;
  for (int role = 0; role < ROLE_COUNT; role++) {
    if (plan->memory[role]) {
      onednn_check(dnnl_memory_set_data_handle(plan->memory[role], memory_for(plan, data, role)));
    }
    if (plan->memory[role] && role != USER_WEIGHT) {
      arguments[count++] = (dnnl_exec_arg_t){names[role], plan->memory[role]};
    }
  }
  if (!plan->has_run) {
    onednn_require_headroom();
    plan->has_run = true;
  }
  if (!writes_weight) {
    reorder(plan, USER_WEIGHT, WEIGHT);
  }
  onednn_check(dnnl_primitive_execute(plan->primitive, stream, count, arguments));
  if (writes_weight) {
    reorder(plan, WEIGHT, USER_WEIGHT);
  }
  onednn_check(dnnl_stream_wait(stream));
}

#endif
