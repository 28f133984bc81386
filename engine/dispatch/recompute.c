#include "dispatch/recompute.h"

#include <stdlib.h>

#include "autograd/recompute_regions.h"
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

// One run of the function.
typedef struct Pass {
  Object object;
  struct Pass *outer;
  struct Pass *first; // Owned. NULL in a first run.
  RandomDraw draw_before, draw_after;
  uint64_t last_id_before, last_id_after;
  Touched *touched;
  int count, capacity;
} Pass;

static Pass *open_pass;

static Pass *enclosing(const Pass *pass) { return pass->first ? NULL : pass->outer; }

static void pass_destroy(void *self) {
  Pass *pass = self;
  for (int i = 0; i < pass->count; i++) {
    release(pass->touched[i].storage);
    release(pass->touched[i].changed);
    release(pass->touched[i].copy);
  }
  release(pass->first);
  free(pass->touched);
  free(pass);
}

static Touched *find_touched(const Pass *pass, const Storage *storage) {
  for (int i = pass->count - 1; i >= 0; i--) {
    if (pass->touched[i].storage == storage) {
      return &pass->touched[i];
    }
  }
  return NULL;
}

static Touched *touch(Pass *pass, Storage *storage, Form form) {
  Touched *found = find_touched(pass, storage);
  if (found) {
    return found;
  }
  if (pass->count == pass->capacity) {
    pass->touched = checked_realloc(pass->touched, 2 * (size_t)pass->capacity + 8, sizeof(Touched));
    pass->capacity = 2 * pass->capacity + 8;
  }
  pass->touched[pass->count] = (Touched){
      .storage = retain(storage), .version = storage->version, .changed_by = storage->changed_by, .form = form};
  return &pass->touched[pass->count++];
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
  for (Pass *pass = open_pass; pass && tensor->storage->id <= pass->last_id_before; pass = enclosing(pass)) {
    Touched *touched = touch(pass, tensor->storage, form_of(tensor));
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

typedef struct Attempt {
  const Pass *pass; // NULL once the call has succeeded.
  RandomDraw draw;
  int position;
} Attempt;

// Memory may run out in only one of the runs, and the call is then made again.
static void take_back_failure(void *context) {
  const Attempt *attempt = context;
  if (attempt->pass && attempt->pass == open_pass) {
    random_restore(attempt->draw);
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
  *attempt = (Attempt){open_pass, random_state(), region_position()};
  pool_defer(take_back_failure, attempt);
  dispatch(call, op, args, count, true);
  attempt->pass = NULL;
}

// ---- Beginning and ending ----

static const char *touched_text(const Touched *touched) {
  return pool_format("a %s %s tensor", dtype_name(touched->form.dtype), ints_text(form_shape(&touched->form)));
}

static Pass *pass_new(Pass *first) {
  Pass *pass = object_new(sizeof *pass, pass_destroy);
  pass->first = retain(first);
  pass->draw_before = random_state();
  pass->last_id_before = storage_last_id();
  return pass;
}

static void open_run(Pass *pass, Region *region) {
  autocast_forget_weights(); // Here and at the end, since a replay puts back values and versions.
  region_begin_run(region, pass->first != NULL);
  pass->outer = open_pass;
  open_pass = retain(pass);
  tensor_change_watcher = note_change;
}

static Tensor *begin_composite(Call *call) {
  Pass *pass = pass_new(NULL);
  Region *region = region_new(call->args[0].integer);
  region->conditions = retain(pass);
  open_run(pass, region);
  return NULL;
}

OPERATOR(recompute_begin, INTERNAL, "Int callback", "Opens the first run of a region that keeps no activations.",
         .composite = begin_composite);

static Tensor *replay_composite(Call *call) {
  (void)call;
  modes.subject = "recompute";
  REQUIRE(region_awaited, "no backward waits for a second run");
  Pass *first = (Pass *)region_awaited->conditions, *pass = pass_new(first);
  for (const Touched *was = first->touched; was < first->touched + first->count; was++) {
    if (was->is_changed) {
      keep_copy(touch(pass, was->storage, was->form));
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
  open_run(pass, region_awaited);
  region_awaited = NULL;
  random_restore(first->draw_before);
  return NULL;
}

OPERATOR(recompute_replay, INTERNAL, "", "Opens a second run of the region that backward has paused for.",
         .composite = replay_composite);

static const char *replay_difference(const Pass *pass) {
  const Pass *first = pass->first;
  if (pass->draw_after.key != first->draw_after.key || pass->draw_after.number != first->draw_after.number) {
    return "it drew other random numbers";
  }
  for (const Touched *was = first->touched; was < first->touched + first->count; was++) {
    const Touched *now = find_touched(pass, was->storage);
    if (!now || !now->is_used || now->is_changed != was->is_changed) {
      return pool_format("only one of the runs %s %s", now && now->is_used ? "changed" : "used", touched_text(was));
    }
  }
  for (const Touched *now = pass->touched; now < pass->touched + pass->count; now++) {
    uint64_t id = now->storage->id;
    bool is_cached = id > first->last_id_before && id <= first->last_id_after && !now->has_history && !now->is_changed;
    if (!is_cached && !find_touched(first, now->storage)) {
      return pool_format("it used %s that the first run did not", touched_text(now));
    }
  }
  return NULL;
}

static void leave_no_trace(const Pass *pass) {
  random_restore(pass->draw_before);
  for (const Touched *touched = pass->touched; touched < pass->touched + pass->count; touched++) {
    if (touched->copy) {
      run_copy(bytes_of(touched->storage), touched->copy);
      touched->storage->version = touched->version;
      touched->storage->changed_by = touched->changed_by;
    }
  }
}

// Returns a storage whose history the run rewrote, which no copy can bring back, or NULL.
static const Touched *release_changed(Pass *pass) {
  const Touched *rewritten = NULL;
  for (Touched *touched = pass->touched; touched < pass->touched + pass->count; touched++) {
    rewritten = touched->changed && touched->changed->node ? touched : rewritten;
    ASSIGN(touched->changed, NULL);
  }
  return rewritten;
}

static Tensor *end_composite(Call *call) {
  modes.subject = "recompute";
  REQUIRE(open_pass, "no run is open");
  Pass *pass = pool_adopt(open_pass);
  open_pass = pass->outer;
  autocast_forget_weights();
  tensor_change_watcher = open_pass ? note_change : NULL;
  pass->draw_after = random_state();
  pass->last_id_after = storage_last_id();
  const Touched *rewritten = release_changed(pass);
  bool succeeded = call->args[0].integer;
  const char *difference = succeeded && pass->first ? replay_difference(pass) : NULL;
  if (succeeded && !rewritten && !difference) {
    difference = region_end_run();
  } else {
    region_abandon_run();
  }
  if (pass->first) {
    leave_no_trace(pass);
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

OPERATOR(recompute_end, INTERNAL, "Bool succeeded", "Closes the innermost run.", .composite = end_composite);
