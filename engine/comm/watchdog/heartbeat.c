#include "comm/watchdog/heartbeat.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "comm/launcher.h"
#include "core/object.h"

static const char *path_of(const char *name, int number) {
  static char path[PATH_MAX + 64];
  (void)snprintf(path, sizeof path, "%s/ddp-lua.%s.%d", launcher_session_folder(), name, number);
  return path;
}

// Returns false if it was there already.
static bool create(const char *path) {
  int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) {
    return errno != EEXIST;
  }
  close(file);
  return true;
}

// Requests are numbered, so that an answer to an earlier one proves nothing.
static int answered_requests;

void heartbeat_answer(void) {
  while (launcher_session_folder() && access(path_of("request", answered_requests + 1), F_OK) == 0) {
    create(path_of(pool_format("answer-%d", ++answered_requests), launched_rank()));
  }
}

const bool *heartbeat_find_absent(void) {
  int ranks = launched_ranks_if_on_one_host();
  if (!launcher_session_folder() || ranks == 0) {
    return NULL;
  }
  int request = answered_requests + 1;
  create(path_of("request", request));
  heartbeat_answer();
  nanosleep(&(struct timespec){.tv_sec = 1}, NULL);
  bool *is_absent = pool_allocate((size_t)ranks, sizeof(bool));
  for (int rank = 0; rank < ranks; rank++) {
    is_absent[rank] = access(path_of(pool_format("answer-%d", request), rank), F_OK) != 0;
  }
  return is_absent[launched_rank()] ? NULL : is_absent;
}

bool heartbeat_claim_report(const char *topic) { return !launcher_session_folder() || create(path_of(topic, 0)); }
