#include "cli/minor_gc.h"

#include <lauxlib.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

#include "cli/luajit_layout.h"

// LuaJIT has no use for next_string_chain while it marks, and resets it before any sweep.
static const uint32_t NOT_SWEPT = UINT32_MAX;

enum { OBJECT_BYTES = 64, ARRAY_SLOT_BYTES = 8, HASH_SLOT_BYTES = 24, LONGEST_KEPT_LIST = 1 << 16 };

typedef struct Objects {
  GcObject **at;
  size_t count, capacity;
} Objects;

// Its pointers are good while the collector says NOT_SWEPT.
static struct {
  GcObject *newest_seen;
  Objects young;           // Unmarked, but perhaps alive.
  Objects open_upvalues;   // Likewise, and listed anew each time: closing one moves it to the list of all objects.
  Objects remembered;      // Old, but they may refer to young ones.
  uint64_t remarked_bytes; // By the collections since the young last became old.
  bool lacks_memory;

  // The old upvalues that can be assigned to stay unmarked, and this table, which only the collector sees, leads to
  // them. On a marked one, the write barrier would make each new value old at once; and the traces of older LuaJITs
  // leave that barrier out, if the upvalue was open when they were recorded.
  Objects variables;
  GcObject variable_table;
} heap = {.variable_table.type = GC_TABLE};

static void append(Objects *list, GcObject *object) {
  if (list->count == list->capacity) {
    size_t capacity = 2 * list->capacity + 64;
    GcObject **at = reallocarray(list->at, capacity, sizeof(GcObject *));
    if (!at) {
      heap.lacks_memory = true;
      return;
    }
    *list = (Objects){at, list->count, capacity};
  }
  list->at[list->count++] = object;
}

static void clear(Objects *list) {
  list->count = 0;
  if (list->capacity > LONGEST_KEPT_LIST) {
    free(list->at);
    *list = (Objects){0};
  }
}

static bool is_white(const GcObject *object) { return object->marks & GC_WHITES; }

static void note_old(GcObject *object) {
  if (object->type == GC_UPVALUE && !object->upvalue_is_constant) {
    append(&heap.variables, object);
  }
}

static void append_white(Objects *list, GcObject *first) {
  for (GcObject *object = first; object; object = object->older) {
    if (is_white(object)) {
      append(list, object);
    }
  }
}

static void sort_by_age(GcObject *object) {
  if (is_white(object)) {
    append(&heap.young, object);
  } else {
    note_old(object);
  }
}

static uint64_t bytes_of(const GcObject *object) {
  if (object->type != GC_TABLE) {
    return OBJECT_BYTES;
  }
  return OBJECT_BYTES + (uint64_t)object->table.array_slots * ARRAY_SLOT_BYTES +
         (uint64_t)object->table.hash_mask * HASH_SLOT_BYTES;
}

// Lists every object whose mark can change, but for strings, which refer to nothing and so may stay marked.
static void list_objects(const GcState *state, const GcObject *running) {
  // A write barrier may have marked some since.
  size_t count = heap.young.count;
  heap.young.count = 0;
  for (size_t i = 0; i < count; i++) {
    sort_by_age(heap.young.at[i]);
  }
  for (GcObject *object = state->newest; object != heap.newest_seen; object = object->older) {
    sort_by_age(object);
  }
  append_white(&heap.open_upvalues, running->thread.open_upvalues);
  GcObject *lists[] = {state->gray, state->gray_again, state->weak_tables};
  for (size_t i = 0; i < sizeof lists / sizeof(GcObject *); i++) {
    for (GcObject *object = lists[i]; object; object = object->next_gray) {
      if (object != &heap.variable_table) {
        append(&heap.remembered, object);
      }
      if (object->type == GC_THREAD && object->marks & GC_MAIN_THREAD) {
        append_white(&heap.young, object->older);
      }
    }
  }
}

// The step that ends marking also flips the current white, and sweeps one chain of strings. Flipped from both whites to
// none, it takes no string for dead and leaves those of the chain marked.
static void finish_marking(lua_State *lua, GcState *state) {
  GcState before = *state;
  state->current_white |= GC_WHITES;
  state->step_multiplier = 1;
  state->debt = 0;
  while (state->phase <= PHASE_ATOMIC) {
    lua_gc(lua, LUA_GCSTEP, 0);
  }
  state->phase = PHASE_PROPAGATE;
  state->next_string_chain = NOT_SWEPT;
  state->current_white = before.current_white;
  state->step_multiplier = before.step_multiplier;
  state->next_step_at = before.next_step_at;
}

static void make_white(const GcState *state, GcObject *object) {
  object->marks = (object->marks & ~GC_BLACK) | (state->current_white & GC_WHITES);
}

// Drops the dead. An object that is listed twice, as a userdata can be, stays once.
static void unmark(Objects *list, const GcState *state) {
  size_t kept = 0;
  for (size_t i = 0; i < list->count; i++) {
    GcObject *object = list->at[i];
    if (!is_white(object)) {
      make_white(state, object);
      list->at[kept++] = object;
    }
  }
  list->count = kept;
}

static void make_gray(GcState *state, GcObject *object) {
  object->marks &= ~GC_BLACK;
  object->next_gray = state->gray_again;
  state->gray_again = object;
}

static void undo_marking(GcState *state) {
  unmark(&heap.young, state);
  unmark(&heap.open_upvalues, state);
  state->gray_again = state->weak_tables = NULL;
  for (size_t i = 0; i < heap.remembered.count; i++) {
    make_gray(state, heap.remembered.at[i]);
  }
}

static void make_survivors_old(void) {
  for (size_t i = 0; i < heap.young.count; i++) {
    if (!is_white(heap.young.at[i])) {
      note_old(heap.young.at[i]);
    }
  }
  clear(&heap.young);
  heap.remarked_bytes = 0;
}

static void note_all_marked(const GcState *state) {
  clear(&heap.young);
  clear(&heap.variables);
  heap.variable_table.table.array_slots = 0;
  for (GcObject *object = state->newest; object; object = object->older) {
    if (!is_white(object)) {
      note_old(object);
    }
  }
  heap.remarked_bytes = 0;
}

// Without memory for the table, the new ones stay marked.
static void unmark_variables(const GcState *state) {
  GcObject *table = &heap.variable_table;
  uint64_t *values = reallocarray(table->table_array, heap.variables.capacity + 1, sizeof *values);
  if (values) {
    table->table_array = values;
    table->table.array_slots = (uint32_t)heap.variables.count;
  }
  for (size_t i = 0; i < table->table.array_slots; i++) {
    table->table_array[i] = gc_value_of(heap.variables.at[i]);
    make_white(state, heap.variables.at[i]);
  }
}

// What becomes old and then dies waits for a full collection. So the young stay young until they are a large part of
// the heap, or marking them again and again has cost as much as marking all of it.
static bool should_stay_young(const GcState *state) {
  uint64_t young_bytes = 0;
  for (size_t i = 0; i < heap.young.count; i++) {
    young_bytes += is_white(heap.young.at[i]) ? 0 : bytes_of(heap.young.at[i]);
  }
  heap.remarked_bytes += young_bytes;
  for (size_t i = 0; i < heap.remembered.count; i++) {
    // Threads and weak tables never turn black, and are gone through in any case.
    heap.remarked_bytes += heap.remembered.at[i]->marks & GC_BLACK ? bytes_of(heap.remembered.at[i]) : 0;
  }
  return !heap.lacks_memory && young_bytes < state->heap_bytes / 16 && heap.remarked_bytes < state->heap_bytes;
}

// collect(makes_old): clears the weak references to dead young objects. Returns whether the others are now old.
static int collect(lua_State *lua) {
  const GcObject *running = (const GcObject *)lua;
  GcState *state = running->thread_state;
  bool makes_old = lua_toboolean(lua, 1), is_stopped = !lua_gc(lua, LUA_GCISRUNNING, 0);
  while (state->phase > PHASE_ATOMIC) {
    lua_gc(lua, LUA_GCSTEP, 0);
  }
  if (is_stopped) {
    lua_gc(lua, LUA_GCSTOP, 0);
  }

  if (state->next_string_chain != NOT_SWEPT) {
    finish_marking(lua, state);
    note_all_marked(state);
    makes_old = true;
  } else {
    list_objects(state, running);
    unmark_variables(state);
    finish_marking(lua, state);
    makes_old = makes_old || !should_stay_young(state);
    if (makes_old) {
      make_survivors_old();
    } else {
      undo_marking(state);
    }
  }
  unmark_variables(state);
  make_gray(state, &heap.variable_table);
  heap.lacks_memory = false;
  clear(&heap.open_upvalues);
  clear(&heap.remembered);
  heap.newest_seen = state->newest;
  lua_pushboolean(lua, makes_old);
  return 1;
}

static bool setting_is_at(lua_State *lua, int option, const uint32_t *field) {
  enum { UNUSUAL = 12345 };
  int usual = lua_gc(lua, option, UNUSUAL);
  bool is_there = *field == UNUSUAL;
  lua_gc(lua, option, usual);
  return is_there && *field == (uint32_t)usual;
}

// is_supported(), only where ffi.abi("gc64") holds: whether this LuaJIT is laid out as luajit_layout.h says.
static int is_supported(lua_State *lua) {
  enum { HASH_SLOTS = 32 };
  const GcObject *running = (const GcObject *)lua;
  lua_createtable(lua, 0, HASH_SLOTS);
  const GcObject *table = lua_topointer(lua, -1);
  const GcState *state = running->thread_state;
  void *allocator = NULL;
  lua_pushboolean(lua, running->type == GC_THREAD && table->type == GC_TABLE &&
                           table->table.hash_mask == HASH_SLOTS - 1 &&
                           state->allocate == lua_getallocf(lua, &allocator) && state->allocator == allocator &&
                           state->heap_bytes / 1024 == (uint64_t)lua_gc(lua, LUA_GCCOUNT, 0) &&
                           state->newest == table && table->marks == (state->current_white & GC_WHITES) &&
                           setting_is_at(lua, LUA_GCSETSTEPMUL, &state->step_multiplier) &&
                           setting_is_at(lua, LUA_GCSETPAUSE, &state->pause));
  return 1;
}

// thread_seconds(): the time that this thread has run, which other load on the machine does not stretch.
static int thread_seconds(lua_State *lua) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  lua_pushnumber(lua, (double)time.tv_sec + 1e-9 * (double)time.tv_nsec);
  return 1;
}

int open_minor_gc_module(lua_State *lua) {
  static const luaL_Reg functions[] = {
      {"collect", collect}, {"is_supported", is_supported}, {"thread_seconds", thread_seconds}, {NULL, NULL}};
  lua_newtable(lua);
  luaL_register(lua, NULL, functions);
  return 1;
}
