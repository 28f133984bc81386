// What ranks compare in a round (group.h), and the report when they disagree.
#ifndef DDP_COMM_SIGNATURE_H
#define DDP_COMM_SIGNATURE_H

#include "core/tensor.h"

enum { NAME_BYTES = 32, SITE_BYTES = 96 };

// All of a call that must be the same on every rank. It has no padding, and is hashed as bytes.
typedef struct Signature {
  char name[NAME_BYTES]; // As the user knows it: "all_reduce(sum)", "backward".
  uint64_t origin;       // For the backward of a collective, the number of its forward call; otherwise 0.
  uint64_t identity;     // Whatever else the caller wants compared, such as which parameter it is.
  uint64_t parts_hash;
  int64_t shape[MAX_DIMS];
  int64_t bytes;
  int32_t root;
  uint8_t has_tensor; // Whether the user gave a tensor, which the other fields describe.
  uint8_t dtype;
  uint8_t ndim;
  uint8_t on_gpu;
  // With `bytes` and `root`, these are all that a joined rank needs to shadow the call.
  uint8_t payload_dtype, payload_on_gpu, op, scatters;
  uint8_t has_even_parts;    // They are even shares of its rows, and zeros will do for a joined rank's.
  uint8_t needs_everyone;    // A joined rank cannot shadow it.
  uint8_t opens_gpu;         // The group's GPU transport is made next.
  uint8_t ends_line;         // The rank is back at the prompt (prompt_sync.h), and will never join.
  uint8_t on_split;          // A split tensor made it a collective.
  uint8_t takes_batch;       // It is a loader's, for a global batch.
  uint8_t is_point_to_point; // A send or a receive, whose names differ.
  uint8_t on_shard;          // It is for a parameter of a sharded model.
  uint8_t unused[4];
} Signature;

typedef enum Role {
  ROLE_NO_CALL, // It only tells how much of the sequence it has ready.
  ROLE_CALLING,
  ROLE_SHADOWING, // It has joined, and makes the others' call with neutral values.
  ROLE_JOINED,    // It is out of data, and listens for the others' next call.
  ROLE_FAILED,    // It has joined with an error.
} Role;

// What a rank tells all others after a round in which their calls differed, or some had joined.
typedef struct Message {
  Signature signature;
  int64_t share;
  Role role;
  char site[SITE_BYTES];
} Message;

// Calls agree if their hashes do.
uint64_t signature_hash(const Signature *signature);

// `tensor` may be NULL.
Signature signature_of(const char *name, const Tensor *tensor);

// Keeps the end of a site that is too long. NULL gives an empty one.
void site_copy(char copy[SITE_BYTES], const char *site);

// Describes a call, in text that the pool owns. Without `world_ranks`, its root is a rank of the world already.
const char *signature_text(const Signature *signature, const int *world_ranks, bool with_bytes);

// Lists ranks as "rank 2" or "ranks 0, 3-5", in text that the pool owns.
const char *ranks_text(const bool *is_listed, int ranks);

// The same for members of a group, by their ranks in the world, which ascend.
const char *members_text(const bool *is_listed, const int *world_ranks, int ranks);

// Shows each rank's call and script line, in text that the pool owns.
const char *mismatch_report(uint64_t number, const Message *messages, const int *world_ranks, int ranks);

#endif
