// Carries a round (comm/group.h): an all-reduce of the ranks' summaries, and at times an all-gather after it.
//
// Within a host, a rank writes once to shared memory, where the others read it. It alternates between two slots: it
// writes for the (k + 2)th time only after all have written for the (k + 1)th, and so have read the kth. Between hosts,
// the leaders reduce by recursive doubling, and all ranks gather by Bruck's algorithm. So no rank sends more than
// log2(N) + 2 messages for either. MPI's non-blocking collectives would not do: Open MPI's all-gather sends N - 1, and
// two ranks of a group could not have a round of their own.
#ifndef DDP_COMM_TRANSPORT_ROUNDS_H
#define DDP_COMM_TRANSPORT_ROUNDS_H

#include "comm/signature.h"
#include "comm/summary.h"
#include "comm/transport/hosts.h"
#include "comm/transport/pair.h"

typedef struct Rounds Rounds;

size_t rounds_shared_bytes_per_rank(void);

// `memory` has so many zeroed bytes for each rank of the host, or is NULL if each rank is a host. `sent` counts the
// messages. All must last as long as the result.
Rounds *rounds_new(MPI_Comm communicator, const Hosts *hosts, void *memory, _Atomic int64_t *sent);
Rounds *rounds_new_for_pair(Pair pair, _Atomic int64_t *sent);
void rounds_free(Rounds *rounds);

// Each starts an exchange in place, once the one before is complete. `carried` is as for summary_merge. An item of a
// gather is no larger than a Message.
void rounds_start_reduction(Rounds *rounds, Summary *summary, const Transfer *carried);
void rounds_start_gather(Rounds *rounds, void *items, size_t item_bytes);

// Returns whether the exchange is complete. It never blocks.
bool rounds_advance(Rounds *rounds);

// Lists up to `most` ranks that the reduction is known to wait for, and returns their number. It is LATE_ELSEWHERE if
// it waits for some rank of another host, and cannot tell which.
enum { LATE_ELSEWHERE = -1 };
int rounds_find_late(const Rounds *rounds, int *ranks, int most);

#endif
