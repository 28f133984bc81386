// The Lua library, compiled into the executable.
#ifndef DDP_CLI_EMBEDDED_H
#define DDP_CLI_EMBEDDED_H

#include <stddef.h>

typedef struct EmbeddedModule {
  const char *name;
  const char *bytecode;
  size_t size;
} EmbeddedModule;

// Ends with a NULL name.
extern const EmbeddedModule embedded_modules[];

#endif
