#include "core/process.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void take_field(Process *process, const char *key, const char *value) {
  if (strcmp(key, "Name") == 0) {
    (void)snprintf(process->name, sizeof process->name, "%s", value);
  } else if (strcmp(key, "State") == 0) {
    process->is_alive = *value != 'Z' && *value != 'X';
  } else if (strcmp(key, "PPid") == 0) {
    process->parent = (pid_t)strtol(value, NULL, 10);
  } else if (strcmp(key, "ShdPnd") == 0) {
    process->pending_signals = strtoull(value, NULL, 16);
  } else if (strcmp(key, "SigCgt") == 0) {
    process->caught_signals = strtoull(value, NULL, 16);
  }
}

Process process_of(pid_t id) {
  char path[64];
  (void)snprintf(path, sizeof path, "/proc/%d/status", id);
  FILE *file = fopen(path, "re");
  if (!file) {
    return (Process){.is_alive = id > 0 && kill(id, 0) == 0};
  }
  Process process = {0};
  for (char line[256], key[32], value[32]; fgets(line, sizeof line, file);) {
    if (sscanf(line, "%31[^:]: %31s", key, value) == 2) {
      take_field(&process, key, value);
    }
  }
  (void)fclose(file);
  return process;
}
