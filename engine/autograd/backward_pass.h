// The backward pass: the autograd engine.
//
// A pass first finds every node and leaf that it will reach, then runs the nodes newest first. A leaf is finished as
// soon as its last gradient has arrived. All progress lives in the BackwardPass, so it can return to its caller at a
// hook, a custom step or a region to replay, or when memory runs out, and go on later. Passes may nest.
#ifndef DDP_AUTOGRAD_BACKWARD_PASS_H
#define DDP_AUTOGRAD_BACKWARD_PASS_H

#include "autograd/backward_helpers.h"

typedef struct ddp_walk BackwardPass;

BackwardPass *backward_new(const ddp_walk_request *request);

// Returns true when done, and false when paused.
bool backward_run(BackwardPass *pass, ddp_pause *pause);

// While paused: what the callback is given, and its answer. Any of them may be NULL.
Tensor *backward_paused_gradient(const BackwardPass *pass, int position);
Tensor *backward_saved_tensor(const BackwardPass *pass, int position);
bool backward_needs_answer(const BackwardPass *pass, int position);
void backward_answer(BackwardPass *pass, Tensor *const *gradients);

// The gradient of the request's input, counted from 0, or NULL if none arrived.
Tensor *backward_result(const BackwardPass *pass, int input);

#endif
