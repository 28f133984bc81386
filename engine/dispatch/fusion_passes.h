// Computes expressions, each in as few passes over memory as it can.
#ifndef DDP_DISPATCH_FUSION_PASSES_H
#define DDP_DISPATCH_FUSION_PASSES_H

#include "dispatch/expression.h"

// Fills the target of a deferred expression. One that is no storage's writes to its target's memory.
void expression_compute(Expression *root);

// Lets a deferred reduction join the next pass that has some of its operands. Only a few wait at a time.
void expression_await_sibling(Expression *reduction);

#endif
