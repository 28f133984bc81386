// When to store an expression, and when to work it out again. No result depends on these choices.
#ifndef DDP_DISPATCH_FUSION_COSTS_H
#define DDP_DISPATCH_FUSION_COSTS_H

#include "dispatch/fusion_program.h"

// For a new expression: whether its graph is too long for a program, or keeps too much memory alive.
bool is_too_costly_to_defer(Expression *expression);

// Makes a finished program also store those of its intermediate values that would cost more to recompute.
void store_what_pays(ProgramBuilder *builder);

#endif
