#include "autograd/recompute_regions.h"

#include <stdlib.h>

#include "autograd/callbacks.h"

// One position. After a replay it holds the activation, or leads to a place of a region inside.
typedef struct Place {
  const char *name; // Of the node that saved it.
  Form form;
  int users;
  Tensor *value;
  uint64_t version;
  Region *inner;
  int inner_position;
} Place;

typedef struct Entry {
  Node *node; // Owned.
  int slot;
  Form form;
} Entry;

typedef struct Run {
  Object object;
  struct Run *outer;
  Region *region;
  bool is_replay;
  uint64_t last_outer_storage;
  Entry *entries; // By position.
  int count, capacity;
} Run;

Run *region_open_run;
Region *region_awaited;

// ---- Places ----

static void leave_place(Region *region, int position);

static void clear_place(Place *place) {
  ASSIGN(place->value, NULL);
  if (place->inner) {
    leave_place(place->inner, place->inner_position);
    place->inner = NULL;
  }
}

static Region *enter_place(Region *region, int position) {
  region->places[position].users++;
  return retain(region);
}

static void leave_place(Region *region, int position) {
  if (--region->places[position].users == 0) {
    clear_place(&region->places[position]);
  }
  release(region);
}

static void region_destroy(void *self) {
  Region *region = self;
  callback_retire(region->callback);
  release(region->conditions);
  free(region->places);
  free(region);
}

static void region_leave(Saved *saved) {
  leave_place(saved->region, saved->position);
  saved->region = NULL;
  ASSIGN(saved->history, NULL);
}

static Place *innermost_place(const Saved *saved, Region **region) {
  *region = saved->region;
  Place *place = &saved->region->places[saved->position];
  while (place->inner) {
    *region = place->inner;
    place = &place->inner->places[place->inner_position];
  }
  return place;
}

static Tensor *region_activation(const Saved *saved) {
  Region *region;
  const Place *place = innermost_place(saved, &region);
  REQUIRE(place->value, "what %s saved inside recompute was freed by another backward that ran meanwhile", place->name);
  REQUIRE(place->value->storage->version == place->version,
          "%s needs a %s tensor from inside recompute, which has since been changed in place", place->name,
          tensor_text(place->value));
  return place->value;
}

Region *region_missing_for(const Node *node) {
  for (int slot = 0; slot < node->saved_count; slot++) {
    Region *region;
    if (node->saved[slot].region && !innermost_place(&node->saved[slot], &region)->value) {
      return region;
    }
  }
  return NULL;
}

void region_forget(const Node *node) {
  for (int slot = 0; slot < node->saved_count; slot++) {
    if (node->saved[slot].region) {
      clear_place(&node->saved[slot].region->places[node->saved[slot].position]);
    }
  }
}

// ---- Runs ----

// A replay may start inside other runs, when their code calls backward, but is no part of them.
static Run *enclosing(const Run *run) { return run->is_replay ? NULL : run->outer; }

static void shorten(Run *run, int count) {
  while (run->count > count) {
    release(run->entries[--run->count].node);
  }
}

static void run_destroy(void *self) {
  Run *run = self;
  shorten(run, 0);
  release(run->region);
  free(run->entries);
  free(run);
}

void region_begin_run(Region *region, bool is_replay) {
  Run *run = object_new(sizeof *run, run_destroy);
  run->outer = region_open_run;
  run->region = retain(region);
  run->is_replay = is_replay;
  run->last_outer_storage = storage_last_id();
  region_open_run = retain(run);
}

static void region_note_save(Node *node, int slot) {
  if (!region_open_run) {
    return;
  }
  for (Run *run = region_open_run; run; run = enclosing(run)) {
    if (run->count == run->capacity) {
      run->entries = checked_realloc(run->entries, 2 * (size_t)run->capacity + 16, sizeof(Entry));
      run->capacity = 2 * run->capacity + 16;
    }
    run->entries[run->count++] = (Entry){retain(node), slot, form_of(node->saved[slot].tensor)};
  }
}

int region_position(void) { return region_open_run->count; }

void region_rewind(int position) {
  int excess = region_open_run->count - position;
  for (Run *run = region_open_run; run; run = enclosing(run)) {
    shorten(run, run->count - excess);
  }
}

static Saved *saved_at(const Run *run, int position) {
  return &run->entries[position].node->saved[run->entries[position].slot];
}

// What the run did not make lives on anyway. A number may name a collective, so the first one counts. A tensor that
// was changed since it was saved stays to raise its error.
static bool is_activation(const Run *run, const Saved *saved) {
  const Tensor *tensor = saved->tensor;
  return tensor && !saved->stand_in && saved->storage->id > run->last_outer_storage && !tensor->is_number &&
         !tensor->sparse && (tensor->node || !tensor->requires_grad) && tensor->storage == saved->storage &&
         saved->storage->version == saved->version;
}

static void give_up_activations(const Run *run) {
  Region *region = run->region;
  region->places = checked_calloc((size_t)run->count, sizeof(Place));
  region->place_count = run->count;
  for (int position = 0; position < run->count; position++) {
    region->places[position] = (Place){.name = run->entries[position].node->name, .form = run->entries[position].form};
    Saved *saved = saved_at(run, position);
    if (saved->region) {
      leave_place(saved->region, saved->position);
    } else if (is_activation(run, saved)) {
      saved->history = retain(saved->tensor->node);
      saved->history_output = saved->tensor->output;
      saved_drop_tensor(saved);
    } else {
      continue;
    }
    saved->region = enter_place(region, position);
    saved->position = position;
  }
}

static const char *step_text(const char *name, const Form *form) {
  return pool_format("%s on %s %s", name, dtype_name(form->dtype), ints_text(form_shape(form)));
}

static const char *difference_of(const Run *run) {
  const Region *region = run->region;
  for (int position = 0; position < run->count || position < region->place_count; position++) {
    const Place *place = position < region->place_count ? &region->places[position] : NULL;
    const Entry *entry = position < run->count ? &run->entries[position] : NULL;
    if (!place || !entry || place->name != entry->node->name || place->form.dtype != entry->form.dtype ||
        place->form.device != entry->form.device || !ints_equal(form_shape(&place->form), form_shape(&entry->form))) {
      return pool_format("it reached %s, where the first run reached %s",
                         entry ? step_text(entry->node->name, &entry->form) : "its end",
                         place ? step_text(place->name, &place->form) : "its end");
    }
    if (place->users && !saved_at(run, position)->region && !saved_at(run, position)->tensor) {
      return pool_format("it ran backward through %s", place->name);
    }
  }
  return NULL;
}

static void refill(const Run *run) {
  for (int position = 0; position < run->count; position++) {
    Place *place = &run->region->places[position];
    const Saved *saved = saved_at(run, position);
    clear_place(place);
    if (place->users && saved->region) {
      place->inner = enter_place(saved->region, saved->position);
      place->inner_position = saved->position;
    } else if (place->users) {
      place->value = retain(tensor_alias(saved->tensor));
      place->version = saved->version;
    }
  }
  // The script's handles keep the replay's graph until they are collected, so it must hold nothing.
  for (int position = 0; position < run->count; position++) {
    node_free_saved(run->entries[position].node);
  }
}

static Run *close_run(void) {
  Run *run = region_open_run;
  region_open_run = run->outer;
  return pool_adopt(run);
}

const char *region_end_run(void) {
  const Run *run = close_run();
  const char *difference = run->is_replay ? difference_of(run) : NULL;
  if (!run->is_replay) {
    give_up_activations(run);
  } else if (!difference) {
    refill(run);
  }
  return difference;
}

void region_abandon_run(void) { close_run(); }

Region *region_new(int64_t callback) {
  static const SavedTensorHooks hooks = {region_note_save, region_activation, region_leave};
  saved_tensor_hooks = &hooks;
  Region *region = object_new(sizeof *region, region_destroy);
  region->callback = callback;
  return region;
}
