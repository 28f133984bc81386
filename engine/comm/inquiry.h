// How the ranks' watch threads (watch.h) ask each other what they are doing, and agree on who reports it.
//
// These messages go over MPI_COMM_WORLD, which nothing else uses, and under the progress lock. A rank is not asked
// again before it has answered, so nothing piles up for a stopped one. All but opening and closing is for the watch
// thread alone.
#ifndef DDP_COMM_INQUIRY_H
#define DDP_COMM_INQUIRY_H

#include "comm/status.h"

// What a rank tells the others as it makes a report, so that they do not repeat it.
typedef enum Notice {
  NOTICE_WARNED,
  NOTICE_ENDING,
  NOTICE_ABANDONING, // Ending, without ranks that are silent.
  NOTICE_COUNT,
} Notice;

void inquiry_open(void);
void inquiry_close(void);

// Seconds, less any long time for which this process was suspended.
double inquiry_clock(void);

// Answers questions and takes in answers and notices, for this long and at least once.
void inquiry_serve(double seconds);

// Asks all ranks, and waits a moment for their answers. Returns a status for each, in the pool, or NULL if another
// thread is stuck inside MPI.
const Status *inquiry_ask_all(void);

// For how long a rank has owed its answer.
double inquiry_silence(int rank);

void inquiry_announce(Notice notice);

// Whether another rank has announced it since that time.
bool inquiry_has_heard(Notice notice, double since);

#endif
