// cuDNN's graph API: describing operations, choosing an engine for them, and running it.
//
// Engines are ranked by cuDNN's heuristic. Timing them could pick another on the next run, or on the next rank, and so
// change the last bits of a resumed training.
#ifndef DDP_BACKEND_CUDA_CUDNN_GRAPH_H
#define DDP_BACKEND_CUDA_CUDNN_GRAPH_H

#include "backend/cuda/libraries.h"

typedef cudnnBackendDescriptor_t Descriptor;

enum { MOST_GRAPH_DESCRIPTORS = 12 };

// It starts as zeros.
typedef struct Graph {
  Descriptor descriptors[MOST_GRAPH_DESCRIPTORS]; // Those that describe it, of which the last is the graph's own.
  int descriptor_count;
  bool is_refused; // From then on, describing it does nothing.

  Descriptor engine, plan; // `plan` is NULL while no engine is chosen.
  int engines_tried;
  int64_t workspace_bytes;
  bool uses_tensor_cores;
} Graph;

// Frees what it holds, however little of it was made.
void graph_release(Graph *graph);

// Starts a descriptor. The calls that follow set its attributes, up to graph_finish, which returns it.
void graph_start(Graph *graph, cudnnBackendDescriptorType_t type);
void graph_set(Graph *graph, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
               const void *values);
void graph_set_descriptor(Graph *graph, cudnnBackendAttributeName_t name, Descriptor descriptor);
Descriptor graph_finish(Graph *graph);

// A four-dimensional tensor. A virtual one is never stored; any other is aligned to VECTOR_BYTES.
Descriptor graph_tensor(Graph *graph, int64_t id, DType dtype, const int64_t *shape, const int64_t *strides,
                        bool is_virtual);

// Ends the description.
void graph_set_operations(Graph *graph, const Descriptor *operations, int count);

// No engine is ever taken that gives other bits on another run, sums in 16 bits, or would spread a NaN.
typedef struct EngineRules {
  bool allows_tensor_cores, allows_compiling;
  int64_t most_workspace_bytes;
} EngineRules;

// Takes the best engine that has not been tried. Returns false if none is left.
bool graph_choose_engine(Graph *graph, EngineRules rules);

// `data[i]` is the memory of the tensor with id i + 1. Returns false if the engine refuses after all.
bool graph_run(const Graph *graph, void *const *data, int count);

#endif
