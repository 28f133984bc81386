// When to store an expression, and when to work it out again. No result depends on these choices.
#ifndef DDP_DISPATCH_FUSION_COSTS_H
#define DDP_DISPATCH_FUSION_COSTS_H

#include "dispatch/fusion_program.h"

// Whether it is too long for a program, or holds too much memory.
bool graph_is_too_large(Expression *expression);

// For each new formula.
void watch_held_memory(Expression *expression);

// Fills a new formula if its graph is too large. Also fills watched ones that the script has kept, and that alone keep
// more memory alive than they would take.
void limit_held_memory(Expression *expression);

// Makes a finished program also store those of its intermediate values that would cost more to recompute.
void store_what_pays(ProgramBuilder *builder);

// A stored source that dies with this program, and whose memory the root can take as it overwrites it. Or NULL.
Storage *dying_source(const ProgramBuilder *builder);

#endif
