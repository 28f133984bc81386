// Backward passes, custom steps and hooks, as ddp.h shows them.
#include "autograd/backward_pass.h"
#include "autograd/callbacks.h"
#include "backend/devices.h"
#include "core/profile.h"
#include "dispatch/view_tracking.h"

bool ddp_grad_enabled(void) { return modes.grad_enabled; }
void ddp_set_grad_enabled(bool enabled) { modes.grad_enabled = enabled; }

static void refresh_all(Tensor *const *tensors, int count) {
  for (int i = 0; i < count; i++) {
    if (tensors[i]) {
      view_refresh(tensors[i]);
    }
  }
}

static void profile_backward(const char *part) {
  if (profile_is_on()) {
    profile_enter((ProfileLabel){DDP_PROFILE_BACKWARD, "backward", current_call_site(), .part = part}, false);
  }
}

ddp_status ddp_walk_begin(const ddp_walk_request *request, ddp_walk **walk) {
  GUARD_BEGIN;
  modes.subject = request->input_count ? "grad" : "backward";
  profile_backward("plan");
  backend_poll_index_fault(); // A training that reads nothing must not go on with bad labels.
  refresh_all(request->outputs, request->output_count);
  refresh_all(request->inputs, request->input_count);
  *walk = retain(backward_new(request));
  GUARD_END;
}

ddp_status ddp_walk_run(ddp_walk *walk, ddp_pause *pause) {
  GUARD_BEGIN;
  modes.subject = "backward";
  profile_backward(NULL);
  bool done = backward_run(walk, pause);
  guard_leave(&guard);
  return done ? DDP_OK : DDP_PAUSED;
}

ddp_status ddp_walk_answer(ddp_walk *walk, ddp_tensor *const *gradients) {
  GUARD_BEGIN;
  modes.subject = "backward";
  backward_answer(walk, gradients);
  GUARD_END;
}

void ddp_walk_end(ddp_walk *walk) { release(walk); }

ddp_tensor *ddp_walk_paused_gradient(ddp_walk *walk, int position) {
  return retain(backward_paused_gradient(walk, position));
}

ddp_tensor *ddp_walk_result(ddp_walk *walk, int position) { return retain(backward_result(walk, position)); }

bool ddp_walk_needs_answer(const ddp_walk *walk, int position) { return backward_needs_answer(walk, position); }

ddp_status ddp_walk_saved_tensor(ddp_walk *walk, int position, ddp_tensor **result) {
  GUARD_BEGIN;
  modes.subject = "backward";
  *result = retain(backward_saved_tensor(walk, position));
  GUARD_END;
}

// A saved tensor that is also returned stands for that output, unless it is an input handed back.
static Tensor *as_recorded(const ddp_custom_step *step, Tensor *const *results, Tensor *tensor) {
  for (int i = 0; i < step->input_count; i++) {
    if (step->inputs[i] == tensor) {
      return tensor;
    }
  }
  for (int i = 0; i < step->output_count; i++) {
    if (step->outputs[i] == tensor) {
      return results[i];
    }
  }
  return tensor;
}

ddp_status ddp_record_custom_step(const ddp_custom_step *step, ddp_tensor **results) {
  GUARD_BEGIN;
  refresh_all(step->inputs, step->input_count);
  refresh_all(step->saved, step->saved_count);
  Node *node =
      node_new(intern(step->name), step->input_count, step->saved_count, (size_t)step->output_count * sizeof(Edge));
  node->outputs = node->payload;
  for (int i = 0; i < step->input_count; i++) {
    node_connect(node, i, step->inputs[i]);
  }
  for (int i = 0; i < step->output_count; i++) {
    results[i] = tensor_alias(step->outputs[i]);
    results[i]->sources = step->outputs[i]->sources;
    split_assign(&results[i]->split, step->outputs[i]->split);
    node_add_output(node, results[i]);
  }
  for (int i = 0; i < step->saved_count; i++) {
    node_save(node, i, as_recorded(step, results, step->saved[i]));
  }
  node->callback = step->callback;
  for (int i = 0; i < step->output_count; i++) {
    retain(results[i]);
  }
  GUARD_END;
}

ddp_status ddp_add_gradient_hook(ddp_tensor *tensor, int64_t callback) {
  GUARD_BEGIN;
  modes.subject = "register_hook";
  view_refresh(tensor);
  graph_add_hook(tensor, callback);
  GUARD_END;
}

int64_t ddp_take_dead_callback(void) { return callback_take_retired(); }
