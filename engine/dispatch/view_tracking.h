// Keeps gradients right when a tensor and its views are changed in place.
//
// The base owns the history. A change through a view gives the base a step that writes that window, and counts a
// rewrite. A view whose count is behind takes a new history, as a window on the base, when it is next used.
#ifndef DDP_DISPATCH_VIEW_TRACKING_H
#define DDP_DISPATCH_VIEW_TRACKING_H

#include "core/tensor.h"

static inline bool view_is_stale(const Tensor *tensor) {
  return tensor->base && tensor->rewrites != tensor->base->rewrites;
}

// A view made under no_grad shares no history, so it may be changed only under no_grad.
void view_link(Tensor *view, Tensor *source);
void view_refresh(Tensor *tensor);

// Refuses a change that no gradient could follow.
void view_check_change(const Tensor *tensor);

// Call after a change in place has given `tensor` a new node.
void view_note_change(Tensor *tensor);

#endif
