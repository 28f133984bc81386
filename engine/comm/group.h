// A group of ranks, and the protocol that keeps them in step.
//
// Ranks do two kinds of things together. A *call* is a collective that every rank makes in program order. A *bucket
// sequence* is a list of transfers, the same on all ranks, that each rank gets ready at its own pace: the gradient
// buckets of one backward pass. An ordinary call opens a sequence, and a closing call ends it.
//
// Nothing moves before it is agreed in a *round*. A rank that has a call to make, or more of the sequence ready, joins
// a small all-reduce (summary.h) with how much it has ready, and a hash of its call's signature, if any. Only if the
// hashes differ, or a rank has joined, do ranks go on to gather the signatures themselves. All then know the same, so
// they draw the same conclusions, in this order:
//
//   1. If all ranks call and the signatures differ, each rank's call fails with a report of all of them, and an open
//      sequence is cancelled. Each rank has used up one call, so they are still in step and may go on.
//   2. The transfers of the sequence that all ranks have ready run.
//   3. If all ranks call, the call runs. Otherwise those that call repeat it in the next round.
//
// So a group's transfers have one order on all ranks, whichever parameters each rank reaches and whatever its layers
// call in backward. No transfer starts that another rank could fail to take part in, so ranks only ever wait in a
// round, and the numbers of rounds that they have started show for whom. Ending the script and failing in backward are
// calls like any other, so they meet a waiting rank as a mismatch.
//
// A rank that is out of data has *joined* (join.h). It repeats a *listening* call, which matches any other. When all
// the others agree on a call, it learns their signature, and *shadows* that call in the next round. While a rank that
// joined with an error listens, the others' calls fail instead. Listening ends when all ranks listen.
//
// Rounds are always on the host. A small payload on the host travels inline, in the round's summary; any
// other goes through the group's transport for its device. Rounds and transfers never block: progress.h drives them.
#ifndef DDP_COMM_GROUP_H
#define DDP_COMM_GROUP_H

#include <mpi.h>
#include <stdatomic.h>

#include "comm/signature.h"
#include "comm/transport/rounds.h"
#include "comm/transport/transport.h"

typedef struct BucketSequence BucketSequence;

typedef enum Outcome {
  OUTCOME_PENDING,
  OUTCOME_DONE,
  OUTCOME_MISMATCH,
  OUTCOME_CANCELLED, // A closing call whose sequence was over already; nothing was sent.
  OUTCOME_ROOT_HAS_JOINED,
  OUTCOME_MUST_SHADOW, // A listening call; its signature and total share are now those of the others' call.
} Outcome;

// What a round has shown of the ranks' random streams (stream_check.h).
typedef struct StreamComparison {
  bool is_made; // Only if every rank has sent a report of a shared stream.
  bool differs[GENERATORS];
  uint32_t own_draws_of_first;
} StreamComparison;

// One call. It and the memory it names must last until it has an outcome.
typedef struct Request {
  Signature signature;
  const char *site;  // The script line, or NULL.
  Transfer transfer; // With a count of 0 for a call without data.
  BucketSequence *closes;
  bool waits_forever; // It sets no deadline for ranks that still answer (watchdog/watchdog.h).
  bool ends_script;
  Role role;       // ROLE_NO_CALL, the default, becomes calling or shadowing when the call is queued.
  int64_t share;   // A count of this rank's own, which travels in the round at no cost.
  int64_t *shares; // NULL, or room for each rank's share, which takes a gather if they differ. A joined rank's is 0.
  int64_t total_share;
  bool records; // Whether this rank records the call for backward; afterwards, whether any does.
  RandomReport streams;
  StreamComparison stream_comparison;
  _Atomic Outcome outcome;
  int first_active;  // Of a listening call that is done: the lowest rank that made the last call.
  uint64_t number;   // Which of the group's calls it was, from 1.
  Message *messages; // After a mismatch: each rank's, for the caller to free. NULL if memory ran out.
  struct Request *next;
} Request;

// It and the memory it names must last until its closing call has an outcome.
struct BucketSequence {
  Transfer *transfers;
  atomic_int ready; // Transfers before this one have their sources filled.
  int agreed, done;
  bool is_over;
};

typedef struct Traffic {
  _Atomic int64_t calls, transfers, bytes, messages;
} Traffic;

typedef enum RoundStage { ROUND_REDUCING, ROUND_GATHERING_MESSAGES, ROUND_GATHERING_SHARES } RoundStage;

typedef struct Group {
  int64_t id; // The same on all ranks: 0 for the world, then in the order of their making. A channel's is negative.
  int rank, size;
  const int *world_ranks; // Of its members, ascending.
  MPI_Comm communicator;  // MPI_COMM_NULL in a group of one, which sends nothing, and in a channel.
  struct Group *parent;   // Of a channel (channel.h): the group whose communicator and traffic it shares.
  int sender;             // Of a channel.
  Hosts *hosts;
  Transport *host_transport, *gpu_transport;
  Device gpu;        // Which the GPU transport serves.
  bool is_shadowing; // This rank has joined, and its calls shadow the others'.
  Traffic traffic;
  Object *reducer; // Owned. What the layer above keeps for the group.

  // The ranks that had not joined, as of the latest call.
  bool *is_active;
  int active_count, first_active;

  // The rest belongs to whoever holds the progress lock.
  Request *first_call, *last_call;
  BucketSequence *sequence;
  uint64_t call_count, round_count;
  bool in_round;
  bool call_is_agreed;
  bool sequence_awaits_call; // A rank cannot get more ready before its call has run, so rounds need ours.
  bool sequence_is_held;     // It moves only during the calls of this rank: see progress.h.
  Rounds *rounds;
  RoundStage round_stage;
  Summary summary;   // Of the latest round.
  Message *messages; // These two by rank, if the latest round gathered them.
  int64_t *shares;
  Request deadlock_breaker;        // Breaks a cycle of waits at a prompt (prompt_sync.h).
  double call_since, bucket_since; // For timeline.h.
  struct Group *next;
} Group;

// What the main thread waits for: any one of the calls. There are none if it does not wait.
typedef struct Wait {
  Group *const *groups;
  Request *const *calls;
  int count;
} Wait;

// All ranks of `communicator` call both. The group takes the communicator over, and copies the list.
Group *group_new(MPI_Comm communicator, const int *world_ranks);
void group_free(Group *group);

// It takes no message. The two count within `parent`, and one is this rank.
Group *group_new_channel(Group *parent, int sender, int receiver);

// Whether the group has nothing to do until the script gives it more. The caller holds the progress lock.
bool group_is_idle(const Group *group);

// Does a bounded piece of the group's work. The caller holds the progress lock.
Progress group_advance(Group *group);

#endif
