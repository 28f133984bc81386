// What Linux tells of another process, through /proc.
#ifndef DDP_CORE_PROCESS_H
#define DDP_CORE_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

// In the sets of signals, signal n has bit n - 1.
typedef struct Process {
  char name[32];
  bool is_alive;
  pid_t parent;
  uint64_t pending_signals, caught_signals;
} Process;

// Where /proc does not show the process, only `is_alive` is set.
Process process_of(pid_t id);

static inline bool has_signal(uint64_t signals, int signal_number) { return (signals >> (signal_number - 1)) & 1; }

#endif
