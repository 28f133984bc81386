// How the ranks' watchdogs ask each other for their status (rank_status.h), and agree on who reports it.
//
// These messages go over MPI_COMM_WORLD, which nothing else uses, and under the progress lock. A query or a notice
// spreads down a tree, so no rank sends more than a few; ranks that it fails to reach are then asked directly. A rank
// is not asked again before it has answered, so nothing piles up for a stopped one. Except for opening and closing, all
// of this is for the watchdog thread alone.
#ifndef DDP_COMM_WATCHDOG_QUERY_H
#define DDP_COMM_WATCHDOG_QUERY_H

#include "comm/watchdog/rank_status.h"

// What a rank tells the others as it makes a report, so that they do not repeat it.
typedef enum Notice {
  NOTICE_WARNED,
  NOTICE_ENDING,
  NOTICE_ABANDONING, // Ending, without ranks that are silent.
  NOTICE_ALERT,      // To one rank: a query would show it something to report.
  NOTICE_COUNT,
} Notice;

void query_open(void);
void query_close(void);

// Seconds, less any long time for which this process was suspended.
double query_clock(void);

// Answers queries and takes in answers and notices, for this long and at least once.
void query_serve(double seconds);

// Asks all ranks, and waits a moment for their answers. Returns a status for each, in the pool, or NULL if another
// thread is stuck inside MPI.
const RankStatus *query_all_ranks(void);

// For how long the latest query to a rank has gone unanswered, or 0.
double query_unanswered_seconds(int rank);

// When a lower rank last asked this one, or 0.
double query_from_lower_rank_at(void);

void query_announce(Notice notice);
void query_alert(int rank);

// Whether another rank has announced it since that time.
bool query_has_notice(Notice notice, double since);

#endif
