#include "backend/cuda/cudnn_graph.h"

// The arguments are valid, so either status says only that cuDNN cannot do this.
static bool is_accepted(cudnnStatus_t status, const char *call) {
  int category = (int)CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM) {
    return false;
  }
  cuda_check_cudnn(status, call);
  return true;
}
#define IS_ACCEPTED(call) is_accepted((call), #call)

static void destroy(Descriptor *descriptor) {
  if (*descriptor) {
    cudnnBackendDestroyDescriptor(*descriptor);
    *descriptor = NULL;
  }
}

static void destroy_held(void *holder) { destroy(holder); }

// Holds a new descriptor, which the pool destroys unless it has been replaced with NULL.
static Descriptor *temporary(cudnnBackendDescriptorType_t type) {
  Descriptor *holder = cuda_host->pool_allocate(1, sizeof *holder);
  cuda_host->pool_defer(destroy_held, holder);
  CUDNN_CHECK(cudnnBackendCreateDescriptor(type, holder));
  return holder;
}

static Descriptor kept(Descriptor *holder) {
  Descriptor descriptor = *holder;
  *holder = NULL;
  return descriptor;
}

void graph_release(Graph *graph) {
  destroy(&graph->plan);
  destroy(&graph->engine);
  while (graph->descriptor_count > 0) {
    destroy(&graph->descriptors[--graph->descriptor_count]);
  }
  *graph = (Graph){0};
}

// ---- Describing ----

static Descriptor latest(const Graph *graph) { return graph->descriptors[graph->descriptor_count - 1]; }

void graph_start(Graph *graph, cudnnBackendDescriptorType_t type) {
  CUDNN_CHECK(cudnnBackendCreateDescriptor(type, &graph->descriptors[graph->descriptor_count]));
  graph->descriptor_count++;
}

void graph_set(Graph *graph, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
               const void *values) {
  graph->is_refused =
      graph->is_refused || !IS_ACCEPTED(cudnnBackendSetAttribute(latest(graph), name, type, count, values));
}

void graph_set_descriptor(Graph *graph, cudnnBackendAttributeName_t name, Descriptor descriptor) {
  graph_set(graph, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &descriptor);
}

Descriptor graph_finish(Graph *graph) {
  graph->is_refused = graph->is_refused || !IS_ACCEPTED(cudnnBackendFinalize(latest(graph)));
  return latest(graph);
}

Descriptor graph_tensor(Graph *graph, int64_t id, DType dtype, const int64_t *shape, const int64_t *strides,
                        bool is_virtual) {
  cudnnDataType_t type = cuda_cudnn_type(dtype);
  int64_t alignment = VECTOR_BYTES;
  graph_start(graph, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  graph_set(graph, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
  graph_set(graph, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
  graph_set(graph, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, shape);
  graph_set(graph, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, strides);
  graph_set(graph, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment);
  graph_set(graph, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
  return graph_finish(graph);
}

void graph_set_operations(Graph *graph, const Descriptor *operations, int count) {
  cudnnHandle_t handle = cuda_cudnn();
  graph_start(graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph_set(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, operations);
  graph_set(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
  graph_finish(graph);
}

// ---- Choosing an engine ----

static void set(Descriptor descriptor, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                int64_t count, const void *values) {
  CUDNN_CHECK(cudnnBackendSetAttribute(descriptor, name, type, count, values));
}

// Returns how many values there are.
static int64_t get(Descriptor descriptor, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                   int64_t room, void *values) {
  int64_t count = 0;
  CUDNN_CHECK(cudnnBackendGetAttribute(descriptor, name, type, room, &count, values));
  return count;
}

// The holders of engines with their settings, the best first.
typedef struct Ranking {
  Descriptor **engines;
  int64_t count;
} Ranking;

static Ranking rank_engines(const Graph *graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic = *temporary(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR), operations = latest(graph);
  set(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &operations);
  set(heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
  int64_t room = IS_ACCEPTED(cudnnBackendFinalize(heuristic))
                     ? get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, NULL)
                     : 0;
  if (room == 0) {
    return (Ranking){NULL, 0};
  }
  Descriptor **holders = cuda_host->pool_allocate((size_t)room, sizeof *holders);
  Descriptor *engines = cuda_host->pool_allocate((size_t)room, sizeof *engines);
  for (int64_t i = 0; i < room; i++) {
    holders[i] = temporary(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    engines[i] = *holders[i];
  }
  int64_t count = get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, room, engines);
  return (Ranking){holders, count < room ? count : room};
}

// A bit for each note of one kind. A later cuDNN may know more of them than these headers.
static uint64_t notes_of(Descriptor engine, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type) {
  enum { MOST_NOTES = 64 };
  int notes[MOST_NOTES];
  int64_t count = get(engine, name, type, 0, NULL);
  count = count > 0 && count <= MOST_NOTES ? get(engine, name, type, count, notes) : 0;
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; i++) {
    bits |= notes[i] < MOST_NOTES ? 1ULL << notes[i] : 0;
  }
  return bits;
}

#define NOTE(name) (1ULL << CUDNN_NUMERICAL_NOTE_##name)

static bool try_engine(Graph *graph, Descriptor *configuration, EngineRules rules) {
  Descriptor engine = *temporary(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  get(*configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
  uint64_t numerics = notes_of(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE);
  uint64_t behavior = notes_of(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE);
  uint64_t forbidden = NOTE(NONDETERMINISTIC) | NOTE(DOWN_CONVERT_INPUTS) | NOTE(REDUCED_PRECISION_REDUCTION) |
                       NOTE(FFT) | NOTE(WINOGRAD) | (rules.allows_tensor_cores ? 0 : NOTE(TENSOR_CORE));
  if (numerics & forbidden || (behavior & 1ULL << CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION && !rules.allows_compiling)) {
    return false;
  }
  Descriptor *plan = temporary(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  cudnnHandle_t handle = cuda_cudnn();
  set(*plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, configuration);
  set(*plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
  cudnnStatus_t status = cudnnBackendFinalize(*plan);
  if (status == CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED || !is_accepted(status, "cudnnBackendFinalize")) {
    return false;
  }
  get(*plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &graph->workspace_bytes);
  if (graph->workspace_bytes > rules.most_workspace_bytes) {
    return false;
  }
  graph->engine = kept(configuration);
  graph->plan = kept(plan);
  graph->uses_tensor_cores = numerics & NOTE(TENSOR_CORE);
  return true;
}

bool graph_choose_engine(Graph *graph, EngineRules rules) {
  static const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
  destroy(&graph->plan);
  destroy(&graph->engine);
  size_t mark = cuda_host->pool_mark();
  int seen = 0;
  for (size_t mode = 0; mode < sizeof modes / sizeof *modes && !graph->is_refused && !graph->plan; mode++) {
    Ranking ranking = rank_engines(graph, modes[mode]);
    for (int64_t i = 0; i < ranking.count && !graph->plan; i++) {
      if (++seen > graph->engines_tried && try_engine(graph, ranking.engines[i], rules)) {
        graph->engines_tried = seen;
      }
    }
  }
  cuda_host->pool_drain(mark);
  return graph->plan != NULL;
}

// ---- Running ----

bool graph_run(const Graph *graph, void *const *data, int count) {
  int64_t ids[MOST_GRAPH_DESCRIPTORS];
  for (int i = 0; i < count; i++) {
    ids[i] = i + 1;
  }
  void *workspace = graph->workspace_bytes ? cuda_scratch(graph->workspace_bytes) : NULL;
  Descriptor arguments = *temporary(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  set(arguments, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, data);
  set(arguments, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids);
  set(arguments, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
  CUDNN_CHECK(cudnnBackendFinalize(arguments));
  return IS_ACCEPTED(cudnnBackendExecute(cuda_cudnn(), graph->plan, arguments));
}
