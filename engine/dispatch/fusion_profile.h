// Tells the profiler which of the script's calls a pass computes.
#ifndef DDP_DISPATCH_FUSION_PROFILE_H
#define DDP_DISPATCH_FUSION_PROFILE_H

#include "dispatch/fusion_program.h"

// Both open a span, which ends when the pool is drained. The root comes last.
void profile_fused_expressions(const Expression *const *expressions, int count);
void profile_fused_pass(const ProgramBuilder *builder);

#endif
