// Texts that outlive every graph and collective: names and script lines.
#include <stdlib.h>
#include <string.h>

#include "core/error.h"

enum { CHAINS = 1024 };

typedef struct Interned {
  struct Interned *next;
  char text[];
} Interned;

static Interned *chains[CHAINS];
static const char *script_line;

const char *intern(const char *text) {
  size_t hash = 0;
  for (const char *letter = text; *letter; letter++) {
    hash = hash * 31 + (unsigned char)*letter;
  }
  Interned **chain = &chains[hash % CHAINS];
  for (Interned *entry = *chain; entry; entry = entry->next) {
    if (strcmp(entry->text, text) == 0) {
      return entry->text;
    }
  }
  size_t size = strlen(text) + 1;
  Interned *entry = malloc(sizeof *entry + size);
  if (!entry) {
    return "?";
  }
  memcpy(entry->text, text, size);
  entry->next = *chain;
  *chain = entry;
  return entry->text;
}

const char *current_call_site(void) { return script_line; }
void set_call_site(const char *site) { script_line = site ? intern(site) : NULL; }
