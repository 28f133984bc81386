#include "comm/watchdog/query.h"

#include <math.h>
#include <time.h>

#include "comm/progress.h"
#include "core/clock.h"

// The analyzer knows no way to end a request but MPI_Wait, which would block on a silent rank.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)

enum { TAG_CONTROL, TAG_ANSWER };
enum { QUERY = NOTICE_COUNT }; // A control message is one byte: a notice, or this.

static const double ANSWER_SECONDS = 1, LOCK_SECONDS = 0.02, LONGEST_TICK_SECONDS = 0.5;
static const struct timespec POLL_INTERVAL = {.tv_nsec = 5000000};

typedef struct Peer {
  RankStatus answer, reply;
  MPI_Request arrival;
  double asked_at;
} Peer;

static Peer *peers; // Never freed: MPI may still be sending a reply.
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

static void send_control(int rank, int kind) {
  static const char kinds[] = {NOTICE_WARNED, NOTICE_ENDING, NOTICE_ABANDONING, QUERY};
  post(&kinds[kind], 1, rank, TAG_CONTROL);
}

static bool receive_control(void) {
  int has_arrived = 0;
  MPI_Status envelope;
  MPI_Iprobe(MPI_ANY_SOURCE, TAG_CONTROL, MPI_COMM_WORLD, &has_arrived, &envelope);
  if (!has_arrived) {
    return false;
  }
  unsigned char kind = QUERY;
  int sender = envelope.MPI_SOURCE;
  MPI_Recv(&kind, 1, MPI_BYTE, sender, TAG_CONTROL, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (kind < NOTICE_COUNT) {
    heard_at[kind] = query_clock();
  } else {
    status_describe_self(&peers[sender].reply);
    post(&peers[sender].reply, sizeof(RankStatus), sender, TAG_ANSWER);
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

static bool expects_answers(void) {
  for (int rank = 0; rank < ranks; rank++) {
    if (peers[rank].asked_at > 0 && query_unanswered_seconds(rank) < ANSWER_SECONDS) {
      return true;
    }
  }
  return false;
}

const RankStatus *query_all_ranks(void) {
  if (!lock_with_retries()) {
    return NULL;
  }
  for (int rank = 0; rank < ranks; rank++) {
    Peer *peer = &peers[rank];
    if (rank != own_rank && peer->arrival == MPI_REQUEST_NULL) {
      MPI_Irecv(&peer->answer, sizeof(RankStatus), MPI_BYTE, rank, TAG_ANSWER, MPI_COMM_WORLD, &peer->arrival);
      send_control(rank, QUERY);
      peer->asked_at = query_clock();
    }
  }
  status_describe_self(&peers[own_rank].answer);
  progress_unlock();
  while (is_open && expects_answers()) {
    nanosleep(&POLL_INTERVAL, NULL);
    query_serve(0);
  }
  RankStatus *statuses = pool_allocate((size_t)ranks, sizeof(RankStatus));
  for (int rank = 0; rank < ranks; rank++) {
    if (peers[rank].asked_at == 0) {
      statuses[rank] = peers[rank].answer;
    }
  }
  return statuses;
}

void query_announce(Notice notice) {
  if (lock_with_retries()) {
    for (int rank = 0; rank < ranks; rank++) {
      if (rank != own_rank && peers[rank].asked_at == 0) {
        send_control(rank, (int)notice);
      }
    }
    receive_messages();
    progress_unlock();
  }
}

bool query_has_notice(Notice notice, double since) { return heard_at[notice] > since; }

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
