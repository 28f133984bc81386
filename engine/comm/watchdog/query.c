#include "comm/watchdog/query.h"

#include <math.h>
#include <time.h>

#include "comm/progress.h"
#include "core/clock.h"

// The analyzer knows no way to end a request but MPI_Wait, which would block on a silent rank.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)

enum { TAG_CONTROL, TAG_ANSWER };
enum { QUERY = NOTICE_COUNT, FAN_OUT = 8 };

static const double ANSWER_SECONDS = 1, TREE_SECONDS = 0.5, LOCK_SECONDS = 0.02, LONGEST_TICK_SECONDS = 0.5;
static const struct timespec POLL_INTERVAL = {.tv_nsec = 5000000};

typedef struct Control {
  int32_t kind;    // A notice, or QUERY.
  int32_t origin;  // The root of the tree, to which answers go.
  int32_t spreads; // Whether the receiver passes it on.
  uint32_t number; // Of the origin's queries. One that comes by the tree and also directly is answered once.
} Control;

// A message must last until MPI has sent it, which is long before the next of its kind and origin.
typedef struct Peer {
  RankStatus answer, reply;
  MPI_Request arrival;
  double asked_at;
  uint32_t answered; // Its latest query that this rank has answered.
  Control passed_on[QUERY + 1];
} Peer;

static Peer *peers; // Never freed: MPI may still be sending a reply.
static uint32_t query_count;
static double lower_query_at;
static int own_rank, ranks;
static atomic_bool is_open;
static double heard_at[NOTICE_COUNT];

void query_open(void) {
  MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  peers = checked_calloc((size_t)ranks, sizeof *peers);
  for (int rank = 0; rank < ranks; rank++) {
    peers[rank].arrival = MPI_REQUEST_NULL;
  }
  progress_pause();
  is_open = true;
  progress_resume();
}

void query_close(void) {
  progress_pause();
  is_open = false;
  for (int rank = 0; rank < ranks; rank++) {
    if (peers[rank].arrival != MPI_REQUEST_NULL) {
      MPI_Cancel(&peers[rank].arrival);
      MPI_Request_free(&peers[rank].arrival);
    }
  }
  progress_resume();
}

double query_clock(void) {
  static double last_reading, elapsed;
  double reading = clock_seconds();
  elapsed += fmin(reading - last_reading, LONGEST_TICK_SECONDS);
  last_reading = reading;
  return elapsed;
}

static bool lock_if_open(void) {
  if (!progress_try_lock(LOCK_SECONDS)) {
    return false;
  }
  if (is_open) {
    return true;
  }
  progress_unlock();
  return false;
}

// Nobody waits for a send: its receiver may never take it.
static void post(const void *data, size_t bytes, int rank, int tag) {
  static MPI_Request request;
  MPI_Isend(data, (int)bytes, MPI_BYTE, rank, tag, MPI_COMM_WORLD, &request);
  MPI_Request_free(&request);
}

// Returns the lasting copy.
static const Control *own_control(int kind, bool spreads) {
  static Control controls[QUERY + 1][2];
  controls[kind][spreads] = (Control){kind, own_rank, spreads, query_count};
  return &controls[kind][spreads];
}

static void send_control(int rank, int kind) { post(own_control(kind, false), sizeof(Control), rank, TAG_CONTROL); }

// Counted from the origin, a rank's children follow those of the ranks before it.
static void send_to_children(const Control *control) {
  int64_t first = (int64_t)FAN_OUT * ((own_rank - control->origin + ranks) % ranks) + 1;
  for (int64_t child = first; child < first + FAN_OUT && child < ranks; child++) {
    post(control, sizeof *control, (int)((control->origin + child) % ranks), TAG_CONTROL);
  }
}

static bool receive_control(void) {
  int has_arrived = 0;
  MPI_Status envelope;
  MPI_Iprobe(MPI_ANY_SOURCE, TAG_CONTROL, MPI_COMM_WORLD, &has_arrived, &envelope);
  if (!has_arrived) {
    return false;
  }
  Control control;
  MPI_Recv(&control, sizeof control, MPI_BYTE, envelope.MPI_SOURCE, TAG_CONTROL, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  Peer *origin = &peers[control.origin];
  if (control.spreads) {
    origin->passed_on[control.kind] = control;
    send_to_children(&origin->passed_on[control.kind]);
  }
  if (control.kind < NOTICE_COUNT) {
    heard_at[control.kind] = query_clock();
  } else if (control.number > origin->answered) {
    origin->answered = control.number;
    lower_query_at = control.origin < own_rank ? query_clock() : lower_query_at;
    status_describe_self(&origin->reply);
    size_t bytes = offsetof(RankStatus, groups) + (size_t)origin->reply.group_count * sizeof(GroupProgress);
    post(&origin->reply, bytes, control.origin, TAG_ANSWER);
  }
  return true;
}

// Open MPI looks at its sockets only in every eighth poll or so, and reports a message one poll later.
static void receive_messages(void) {
  enum { MOST_MISSES = 10 };
  for (int misses = 0; misses < MOST_MISSES;) {
    misses = receive_control() ? 0 : misses + 1;
  }
  for (int rank = 0; rank < ranks; rank++) {
    int has_arrived = 1;
    if (peers[rank].arrival != MPI_REQUEST_NULL) {
      MPI_Test(&peers[rank].arrival, &has_arrived, MPI_STATUS_IGNORE);
    }
    peers[rank].asked_at = has_arrived ? 0 : peers[rank].asked_at;
  }
}

void query_serve(double seconds) {
  for (double end = query_clock() + seconds;; nanosleep(&POLL_INTERVAL, NULL)) {
    if (lock_if_open()) {
      receive_messages();
      progress_unlock();
    }
    if (query_clock() >= end) {
      return;
    }
  }
}

double query_unanswered_seconds(int rank) {
  return peers[rank].asked_at > 0 ? query_clock() - peers[rank].asked_at : 0;
}

static bool lock_with_retries(void) {
  for (double end = query_clock() + ANSWER_SECONDS; is_open && query_clock() < end; nanosleep(&POLL_INTERVAL, NULL)) {
    if (lock_if_open()) {
      return true;
    }
  }
  return false;
}

static bool expects_answers(double patience) {
  for (int rank = 0; rank < ranks; rank++) {
    if (peers[rank].asked_at > 0 && query_unanswered_seconds(rank) < patience) {
      return true;
    }
  }
  return false;
}

static void await_answers(double patience) {
  while (is_open && expects_answers(patience)) {
    nanosleep(&POLL_INTERVAL, NULL);
    query_serve(0);
  }
}

static bool all_have_answered(void) { return !expects_answers(INFINITY); }

// A rank that is silent cuts off those below it in the tree.
static void ask_again_directly(void) {
  await_answers(TREE_SECONDS);
  if (!all_have_answered() && lock_with_retries()) {
    for (int distance = FAN_OUT + 1; distance < ranks; distance++) {
      int rank = (own_rank + distance) % ranks;
      if (peers[rank].asked_at > 0) {
        send_control(rank, QUERY);
        peers[rank].asked_at = query_clock();
      }
    }
    progress_unlock();
  }
}

const RankStatus *query_all_ranks(void) {
  if (!lock_with_retries()) {
    return NULL;
  }
  bool uses_tree = all_have_answered();
  query_count++;
  for (int rank = 0; rank < ranks; rank++) {
    Peer *peer = &peers[rank];
    if (rank != own_rank && peer->arrival == MPI_REQUEST_NULL) {
      MPI_Irecv(&peer->answer, sizeof(RankStatus), MPI_BYTE, rank, TAG_ANSWER, MPI_COMM_WORLD, &peer->arrival);
      peer->asked_at = query_clock();
      if (!uses_tree) {
        send_control(rank, QUERY);
      }
    }
  }
  if (uses_tree) {
    send_to_children(own_control(QUERY, true));
  }
  status_describe_self(&peers[own_rank].answer);
  progress_unlock();
  if (uses_tree) {
    ask_again_directly();
  }
  await_answers(ANSWER_SECONDS);
  RankStatus *statuses = pool_allocate((size_t)ranks, sizeof(RankStatus));
  for (int rank = 0; rank < ranks; rank++) {
    if (peers[rank].asked_at == 0) {
      statuses[rank] = peers[rank].answer;
    }
  }
  return statuses;
}

double query_from_lower_rank_at(void) { return lower_query_at; }

// A rank that ends the job cannot wait for a tree.
void query_announce(Notice notice) {
  if (lock_with_retries()) {
    bool uses_tree = notice == NOTICE_WARNED && all_have_answered();
    if (uses_tree) {
      send_to_children(own_control((int)notice, true));
    }
    for (int rank = 0; !uses_tree && rank < ranks; rank++) {
      if (rank != own_rank && peers[rank].asked_at == 0) {
        send_control(rank, (int)notice);
      }
    }
    receive_messages();
    progress_unlock();
  }
}

void query_alert(int rank) {
  if (lock_with_retries()) {
    send_control(rank, NOTICE_ALERT);
    progress_unlock();
  }
}

bool query_has_notice(Notice notice, double since) { return heard_at[notice] > since; }

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
