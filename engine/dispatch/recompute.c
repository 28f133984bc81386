#include "dispatch/recompute.h"

#include <stdlib.h>
#include <xxhash.h>

#include "autograd/recompute_regions.h"
#include "core/latest_batch.h"
#include "core/random.h"
#include "dispatch/autocast.h"
#include "dispatch/kernel_calls.h"

// A storage that is older than a run, as the run found it.
typedef struct Touched {
  Storage *storage;
  uint64_t version;
  const char *changed_by;
  Form form; // Of the first tensor on it that was seen.
  bool has_history, is_used, is_changed;
  Tensor *changed; // A tensor through which it was changed, until the run ends.
  Tensor *copy;    // Of its bytes, if they were overwritten.
} Touched;

// A run's calls of one operator, with a hash of the numbers that they were given.
typedef struct OperatorCalls {
  const Operator *op;
  int64_t count;
  uint64_t numbers;
} OperatorCalls;

// One run of the function.
typedef struct RunRecord {
  Object object;
  struct RunRecord *outer;
  struct RunRecord *first; // Owned. NULL in a first run.
  RandomState draw_before, draw_after;
  LatestBatch batch_before; // It decides which arguments a wrapped model splits.
  uint64_t last_id_before, last_id_after;
  Touched *touched;
  int count, capacity;
  OperatorCalls *calls;
  int operator_count;
} RunRecord;

static RunRecord *innermost_run;

static RunRecord *enclosing(const RunRecord *run) { return run->first ? NULL : run->outer; }

static void run_destroy(void *self) {
  RunRecord *run = self;
  for (int i = 0; i < run->count; i++) {
    release(run->touched[i].storage);
    release(run->touched[i].changed);
    release(run->touched[i].copy);
  }
  release(run->first);
  free(run->touched);
  free(run->calls);
  free(run);
}

static Touched *find_touched(const RunRecord *run, const Storage *storage) {
  for (int i = run->count - 1; i >= 0; i--) {
    if (run->touched[i].storage == storage) {
      return &run->touched[i];
    }
  }
  return NULL;
}

static Touched *touch(RunRecord *run, Storage *storage, Form form) {
  Touched *found = find_touched(run, storage);
  if (found) {
    return found;
  }
  if (run->count == run->capacity) {
    run->touched = checked_realloc(run->touched, 2 * (size_t)run->capacity + 8, sizeof(Touched));
    run->capacity = 2 * run->capacity + 8;
  }
  run->touched[run->count] = (Touched){
      .storage = retain(storage), .version = storage->version, .changed_by = storage->changed_by, .form = form};
  return &run->touched[run->count++];
}

static Tensor *bytes_of(Storage *storage) {
  storage_wait(storage);
  return tensor_over(storage, 0, INTS(storage->bytes), DTYPE_UINT8);
}

static void keep_copy(Touched *touched) {
  if (!touched->copy) {
    Tensor *copy = tensor_empty(INTS(touched->storage->bytes), DTYPE_UINT8, touched->storage->device);
    run_copy(copy, bytes_of(touched->storage));
    touched->copy = retain(copy);
  }
}

static void note_use(Tensor *tensor, bool changes) {
  if (gathered_of(tensor->storage)) {
    return; // Its shard is noted, and each run may find it gathered or not.
  }
  for (RunRecord *run = innermost_run; run && tensor->storage->id <= run->last_id_before; run = enclosing(run)) {
    Touched *touched = touch(run, tensor->storage, form_of(tensor));
    touched->is_used = true;
    touched->has_history |= tensor->node != NULL;
    if (changes && !tensor->sparse) {
      keep_copy(touched);
      touched->is_changed = true;
      ASSIGN(touched->changed, tensor);
    }
  }
}

static void note_change(Tensor *tensor) { note_use(tensor, true); }

// ---- Calls inside a run ----

static OperatorCalls *find_calls(const RunRecord *run, const Operator *op) {
  for (int i = 0; i < run->operator_count; i++) {
    if (run->calls[i].op == op) {
      return &run->calls[i];
    }
  }
  return NULL;
}

static void note_numbers(RunRecord *run, const Operator *op, const Value *args, int count) {
  OperatorCalls *calls = find_calls(run, op);
  if (!calls) {
    run->calls = checked_realloc(run->calls, (size_t)run->operator_count + 1, sizeof *calls);
    calls = &run->calls[run->operator_count++];
    *calls = (OperatorCalls){.op = op};
  }
  calls->count++;
  for (const Value *arg = args; arg < args + count; arg++) {
    if (arg->kind == DDP_NUMBER) {
      calls->numbers = XXH3_64bits_withSeed(&arg->number, sizeof arg->number, calls->numbers);
    } else if (arg->kind == DDP_INTEGER || arg->kind == DDP_BOOLEAN) {
      calls->numbers = XXH3_64bits_withSeed(&arg->integer, sizeof arg->integer, calls->numbers);
    } else if (arg->kind == DDP_INTEGERS) {
      calls->numbers = XXH3_64bits_withSeed(arg->integers, (size_t)arg->count * sizeof(int64_t), calls->numbers);
    }
  }
}

typedef struct Attempt {
  const RunRecord *run; // NULL once the call has succeeded.
  RandomState draw;
  int position;
} Attempt;

// Memory may run out in only one of the runs, and the call is then made again.
static void take_back_failure(void *context) {
  const Attempt *attempt = context;
  if (attempt->run && attempt->run == innermost_run) {
    random_restore(&attempt->draw);
    region_rewind(attempt->position);
  }
}

void recompute_dispatch(Call *call, const Operator *op, const Value *args, int count) {
  for (int arg = 0; arg < count; arg++) {
    Tensors tensors = tensors_in(&args[arg]);
    for (int i = 0; i < tensors.count; i++) {
      note_use(tensors.at[i], false);
    }
  }
  Attempt *attempt = pool_allocate(1, sizeof *attempt);
  *attempt = (Attempt){innermost_run, random_state(), region_position()};
  pool_defer(take_back_failure, attempt);
  dispatch(call, op, args, count, true);
  attempt->run = NULL;
  // Internal operators are also given the numbers of callbacks and the like, which differ between runs.
  if (op->name[0] != '_' && !(op->flags & OP_COMMAND)) {
    for (RunRecord *run = innermost_run; run; run = enclosing(run)) {
      note_numbers(run, op, args, count);
    }
  }
}

// ---- Beginning and ending ----

static const char *touched_text(const Touched *touched) {
  return pool_format("a %s %s tensor", dtype_name(touched->form.dtype), ints_text(form_shape(&touched->form)));
}

static RunRecord *run_new(RunRecord *first) {
  RunRecord *run = object_new(sizeof *run, run_destroy);
  run->first = retain(first);
  run->draw_before = random_state();
  run->batch_before = latest_batch;
  run->last_id_before = storage_last_id();
  return run;
}

static void open_run(RunRecord *run, Region *region) {
  autocast_forget_weights(); // Here and at the end, since a replay puts back values and versions.
  region_begin_run(region, run->first != NULL);
  run->outer = innermost_run;
  innermost_run = retain(run);
  tensor_change_watcher = note_change;
}

static Tensor *begin_command(Call *call) {
  RunRecord *run = run_new(NULL);
  Region *region = region_new(call->args[0].integer);
  region->conditions = retain(run);
  open_run(run, region);
  return NULL;
}

COMMAND(recompute_begin, "Int callback", "Opens the first run of a region that keeps no activations.", begin_command);

static Tensor *replay_command(Call *call) {
  (void)call;
  modes.subject = "recompute";
  REQUIRE(region_awaited, "no backward waits for a second run");
  RunRecord *first = (RunRecord *)region_awaited->conditions, *run = run_new(first);
  for (const Touched *was = first->touched; was < first->touched + first->count; was++) {
    if (was->is_changed) {
      keep_copy(touch(run, was->storage, was->form));
    } else {
      REQUIRE(was->storage->version == was->version,
              "backward runs the function again, but %s has since changed in place %s that it reads; change a clone, "
              "or change it after backward",
              was->storage->changed_by ? was->storage->changed_by : "the engine", touched_text(was));
    }
  }
  for (const Touched *was = first->touched; was < first->touched + first->count; was++) {
    if (was->is_changed) {
      run_copy(bytes_of(was->storage), was->copy);
    }
  }
  open_run(run, region_awaited);
  region_awaited = NULL;
  random_restore(&first->draw_before);
  latest_batch = first->batch_before;
  return NULL;
}

COMMAND(recompute_replay, "", "Opens a second run of the region that backward has paused for.", replay_command);

static const char *replay_difference(const RunRecord *run) {
  const RunRecord *first = run->first;
  if (!random_draws_alike(&run->draw_after, &first->draw_after)) {
    return "it drew other random numbers";
  }
  for (const Touched *was = first->touched; was < first->touched + first->count; was++) {
    const Touched *now = find_touched(run, was->storage);
    if (!now || !now->is_used || now->is_changed != was->is_changed) {
      return pool_format("only one of the runs %s %s", now && now->is_used ? "changed" : "used", touched_text(was));
    }
  }
  for (const Touched *now = run->touched; now < run->touched + run->count; now++) {
    uint64_t id = now->storage->id;
    bool is_cached = id > first->last_id_before && id <= first->last_id_after && !now->has_history && !now->is_changed;
    if (!is_cached && !find_touched(first, now->storage)) {
      return pool_format("it used %s that the first run did not", touched_text(now));
    }
  }
  // Other counts prove nothing: the first run may have filled a cache.
  for (const OperatorCalls *now = run->calls; now < run->calls + run->operator_count; now++) {
    const OperatorCalls *was = find_calls(first, now->op);
    if (was && was->count == now->count && was->numbers != now->numbers) {
      return pool_format("it gave %s other numbers than the first run", now->op->name);
    }
  }
  return NULL;
}

static void leave_no_trace(const RunRecord *run) {
  random_restore(&run->draw_before);
  latest_batch = run->batch_before;
  for (const Touched *touched = run->touched; touched < run->touched + run->count; touched++) {
    if (touched->copy) {
      run_copy(bytes_of(touched->storage), touched->copy);
      touched->storage->version = touched->version;
      touched->storage->changed_by = touched->changed_by;
    }
  }
}

// Returns a storage whose history the run rewrote, which no copy can bring back, or NULL.
static const Touched *release_changed(RunRecord *run) {
  const Touched *rewritten = NULL;
  for (Touched *touched = run->touched; touched < run->touched + run->count; touched++) {
    rewritten = touched->changed && touched->changed->node ? touched : rewritten;
    ASSIGN(touched->changed, NULL);
  }
  return rewritten;
}

static Tensor *end_command(Call *call) {
  modes.subject = "recompute";
  REQUIRE(innermost_run, "no run is open");
  RunRecord *run = pool_adopt(innermost_run);
  innermost_run = run->outer;
  autocast_forget_weights();
  tensor_change_watcher = innermost_run ? note_change : NULL;
  run->draw_after = random_state();
  run->last_id_after = storage_last_id();
  const Touched *rewritten = release_changed(run);
  bool succeeded = call->args[0].integer;
  const char *difference = succeeded && run->first ? replay_difference(run) : NULL;
  if (succeeded && !rewritten && !difference) {
    difference = region_end_run();
  } else {
    region_abandon_run();
  }
  if (run->first) {
    leave_no_trace(run);
  }
  REQUIRE(!succeeded || !rewritten,
          "the function changed in place %s that it did not make and that carries a gradient, so it cannot be run "
          "again; change a clone",
          touched_text(rewritten));
  REQUIRE(!difference,
          "the function did something else when backward ran it again: %s. It must do the same each time: pass it "
          "what varies as arguments, return what it should keep, and call lazy layers once beforehand",
          difference);
  return NULL;
}

COMMAND(recompute_end, "Bool succeeded", "Closes the innermost run.", end_command);
