// Regions of the graph that keep no activations, and get them back by running their forward code again.
//
// While a run is open, each tensor that a node saves takes the next position. When a first run ends, the nodes give up
// those that were made in it, and keep their position instead. A pass that reaches such a node pauses for the region's
// callback, which replays the code; what the replay's own nodes save fills the positions, and those nodes are thrown
// away. So there is one graph, which is whole from the start, and one pass.
//
// Runs nest. A first run takes over the regions inside it, and its replay hands them back, so that each level holds
// activations only while backward is inside it.
#ifndef DDP_AUTOGRAD_RECOMPUTE_REGIONS_H
#define DDP_AUTOGRAD_RECOMPUTE_REGIONS_H

#include "autograd/graph.h"

typedef struct Region {
  Object object;
  int64_t callback;
  Object *conditions; // Owned: what the layer above needs for a replay.
  struct Place *places;
  int place_count;
} Region;

// Its nodes keep a region alive; the callback is retired with the last of them.
Region *region_new(int64_t callback);

void region_begin_run(Region *region, bool is_replay);

// Each closes the innermost run, and the first has it take effect. That returns NULL, or else how a replay differed.
const char *region_end_run(void);
void region_abandon_run(void);

// How many tensors the innermost run has saved. An operator that fails takes its own back, since it may be retried.
int region_position(void);
void region_rewind(int position);

// ---- For the backward pass ----

extern struct Run *region_open_run;

// A region that must be replayed before the node can run, or NULL.
Region *region_missing_for(const Node *node);

// Gives the node's activations up again, in a graph that is retained.
void region_forget(const Node *node);

// The region that a pass has paused for, until its replay begins.
extern Region *region_awaited;

#endif
