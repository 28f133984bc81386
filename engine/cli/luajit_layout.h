// The few fields of LuaJIT 2.1's own structs that minor_gc.c needs, in a build with 64-bit references.
//
// They are no part of its public interface, so minor_gc.c tests them against that interface before it relies on them.
#ifndef DDP_CLI_LUAJIT_LAYOUT_H
#define DDP_CLI_LUAJIT_LAYOUT_H

#include <lua.h>
#include <stddef.h>
#include <stdint.h>

// An object with neither white bit nor the black one is gray. The two whites take turns from cycle to cycle.
enum { GC_WHITES = 0x03, GC_BLACK = 0x04, GC_MAIN_THREAD = 0x40 };
enum { GC_UPVALUE = 5, GC_THREAD = 6, GC_TABLE = 11 };
enum { PHASE_PAUSE, PHASE_PROPAGATE, PHASE_ATOMIC, PHASE_SWEEP_STRINGS };

typedef struct GcObject {
  struct GcObject *older; // In the list of all objects, or of a thread's open upvalues.
  uint8_t marks, type;
  uint8_t upvalue_is_closed, upvalue_is_constant;
  union {
    struct GcState *thread_state;
    uint64_t *table_array; // Of values.
  };
  struct GcObject *next_gray; // Only of a kind of object that can be in a gray list.
  union {
    struct {
      void *unused[2];
      uint32_t array_slots, hash_mask;
    } table;
    struct {
      void *unused[4];
      struct GcObject *open_upvalues;
    } thread;
  };
} GcObject;

// A value has the complement of its type above the 47 bits of its address.
static inline uint64_t gc_value_of(const GcObject *object) { return (uintptr_t)object | ~(uint64_t)object->type << 47; }

typedef struct GcState {
  lua_Alloc allocate;
  void *allocator;
  uint64_t heap_bytes, next_step_at;
  uint8_t current_white, phase;
  uint32_t next_string_chain; // To be swept.
  GcObject *newest;           // Userdata come at the list's other end, after the main thread.
  void *next_swept;
  GcObject *gray, *gray_again, *weak_tables, *to_finalize;
  uint64_t debt, estimate;
  uint32_t step_multiplier, pause;
} GcState;

#endif
