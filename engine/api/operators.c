// The operator table, as ddp.h shows it.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "autograd/recompute_regions.h"
#include "comm/collective.h"
#include "core/profile.h"
#include "dispatch/anomaly.h"
#include "dispatch/dispatch.h"
#include "dispatch/profiling.h"
#include "dispatch/recompute.h"
#include "dispatch/signature.h"
#include "distributed/sharding/retry.h"
#include "generated/operator_list.h"
#include "ops/pointwise/in_place.h"

#define DECLARE_OPERATOR(id) extern const Operator op_##id;
OPERATOR_LIST(DECLARE_OPERATOR)

#define OPERATOR_ADDRESS(id) &op_##id,
static const Operator *const declared[] = {OPERATOR_LIST(OPERATOR_ADDRESS)};

enum { DECLARED_COUNT = sizeof declared / sizeof declared[0] };

// The declared operators, and then the in-place forms that they ask for.
static const Operator *table[2 * DECLARED_COUNT];
static int table_count;

static bool is_declared(const char *name) {
  for (int i = 0; i < DECLARED_COUNT; i++) {
    if (strcmp(declared[i]->name, name) == 0) {
      return true;
    }
  }
  return false;
}

__attribute__((constructor)) static void fill_table(void) {
  static InPlaceForm forms[DECLARED_COUNT];
  for (; table_count < DECLARED_COUNT; table_count++) {
    table[table_count] = declared[table_count];
  }
  for (int i = 0; i < DECLARED_COUNT; i++) {
    if ((declared[i]->flags & OP_HAS_IN_PLACE_FORM) && (declared[i]->exposure & DDP_AS_METHOD)) {
      table[table_count] = in_place_form(&forms[table_count - DECLARED_COUNT], declared[i]);
      table_count += !is_declared(table[table_count]->name);
    }
  }
}

int ddp_operator_count(void) { return table_count; }

void ddp_operator_describe(int index, ddp_operator_info *info) {
  const Operator *op = table[index];
  *info = (ddp_operator_info){op->name, op->signature, op->help, op->exposure, op->flags & OP_IN_PLACE};
}

static const Operator *operator_at(int64_t index) {
  REQUIRE(index >= 0 && index < ddp_operator_count(), "there is no operator %" PRId64, index);
  return table[index];
}

static Tensor *times_called(Call *call) {
  add_result(call, value_from_integer(signature_calls(operator_at(call->args[0].integer))));
  return NULL;
}

COMMAND(times_called, "Int index", "How often an operator of this table was called, from Lua or from C.", times_called);

// Lists and texts live in the pool, so the caller gets a copy.
static const void *lasting_copy(int result, const void *items, size_t bytes) {
  static void *copies[DDP_MAX_RESULTS];
  copies[result] = checked_realloc(copies[result], bytes, 1);
  return bytes ? memcpy(copies[result], items, bytes) : copies[result];
}

static void hand_out(const Call *call, Value *results) {
  int count = call->op->flags & OP_IN_PLACE ? 0 : call->result_count;
  for (int r = 0; r < count; r++) {
    Value *result = &results[r];
    *result = call->results[r];
    if (result->kind == DDP_TENSORS) {
      result->tensors = lasting_copy(r, result->tensors, (size_t)result->count * sizeof(Tensor *));
    } else if (result->kind == DDP_INTEGERS) {
      result->integers = lasting_copy(r, result->integers, (size_t)result->count * sizeof(int64_t));
    } else if (result->kind == DDP_NUMBER && isnan(result->number)) {
      result->number = NAN; // Without a payload, as LuaJIT needs.
    } else if (result->kind == DDP_TEXT) {
      result->text = lasting_copy(r, result->text, strlen(result->text) + 1);
    }
  }
  for (int r = 0; r < count; r++) {
    Tensors tensors = tensors_in(&results[r]);
    for (int i = 0; i < tensors.count; i++) {
      retain(tensors.at[i]);
    }
  }
  results[count] = NIL;
}

static void run_call(Call *call, const Operator *op, const Value *arguments, int count) {
  if (region_open_run) {
    recompute_dispatch(call, op, arguments, count);
  } else {
    dispatch(call, op, arguments, count, true);
  }
}

static ddp_status attempt_call(int index, const ddp_value *arguments, int count, ddp_value *results) {
  GUARD_BEGIN;
  const Operator *op = operator_at(index);
  Call call;
  int argument_with_nan = anomaly_is_on ? anomaly_find_in_arguments(arguments, count) : -1;
  if (profile_is_on()) {
    profile_operator_call(op, arguments, count);
    run_call(&call, op, arguments, count);
    profile_await_devices();
  } else {
    run_call(&call, op, arguments, count);
  }
  if (anomaly_is_on) {
    anomaly_check_call(&call, argument_with_nan);
  }
  hand_out(&call, results);
  GUARD_END;
}

static ddp_status refuse_repetition(void) {
  GUARD_BEGIN;
  fail_with(DDP_ERROR, "%s (after its collective was sent, so it cannot be tried again)", ddp_last_error());
  GUARD_END;
}

// A second attempt would repeat a collective, which could then meet the other ranks' next one.
ddp_status ddp_call(int index, const ddp_value *arguments, int count, ddp_value *results) {
  uint64_t sent_before = collectives_started() - retry_spared_calls;
  ddp_status status = attempt_call(index, arguments, count, results);
  if (status == DDP_OUT_OF_MEMORY && collectives_started() - retry_spared_calls != sent_before) {
    status = refuse_repetition();
  }
  if (retry_kept_count > 0) {
    retry_end_attempt(status == DDP_OUT_OF_MEMORY || status == DDP_PAUSED);
  }
  return status;
}

ddp_status ddp_call_unless_collective(int index, const ddp_value *arguments, int count, ddp_value *results) {
  modes.stops_for_site = true;
  ddp_status status = ddp_call(index, arguments, count, results);
  modes.stops_for_site = false;
  return status;
}
