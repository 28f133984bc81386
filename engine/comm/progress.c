#include "comm/progress.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <time.h>
#include <unistd.h>

#include "comm/threads.h"
#include "comm/timeline.h"
#include "kernels/cpu/parallel.h"

// In nanoseconds. A waiting main thread spins, then offers its core to others, then naps.
enum {
  SPIN_TIME = 20000,
  YIELD_TIME = 50000000,
  // To the scheduler a thread that yields is busy, so it may keep a core while two that compute share another.
  YIELD_TIME_WHEN_CROWDED = 1000000,
  // A yield to a thread that computes costs its whole time slice, but one that wakes from a nap goes first. So after a
  // slow yield the main thread naps instead, for a while.
  SLOW_YIELD = 500000,
  CONTESTED_TIME = 50000000,
  NAP_ON_CONTESTED_CORE = 10000,
  // A long wait naps for a share of its length, so it ends hardly later and takes hardly any time of a core.
  WAITING_NAP = 200000,
  LONGEST_NAP = 10000000,
  NAPS_IN_A_WAIT = 100,
  NAP_ON_SPARE_CORE = 10000,
  NAP_ON_SHARED_CORE = 500000,
  // Transfers that keep moving never nap, and the lock is not fair. A watchdog that is shut out for this long is let
  // in, or its rank would be reported as stopped.
  LONGEST_STARVATION = 250000000,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Group *all_groups;
static int host_ranks = 1;
static long host_cores = 1;
static double timeout;
static bool feeds_gpu;

typedef enum WaitKind { NOT_WAITING, UNTIL_DEADLINE, FOREVER } WaitKind;

static Wait current_wait;
static _Atomic WaitKind wait_kind;
static _Atomic uint64_t stall;
static atomic_int starved_lockers;

static struct {
  pthread_t id;
  sem_t wakeup;
  bool is_started;
  _Atomic int64_t nap;
  atomic_bool is_wanted; // Someone has posted the semaphore, and the thread has not looked yet.
  atomic_bool must_release_lock;
  atomic_bool must_stop;
} thread;

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void nap(int64_t nanoseconds) { nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL); }

// Only the lock's holder writes, so this needs no atomic addition.
static void end_stall(void) { atomic_store_explicit(&stall, progress_stall() + 1, memory_order_release); }

static Progress advance_all(void) {
  Progress furthest = PROGRESS_IDLE;
  for (Group *group = all_groups; group; group = group->next) {
    Progress progress = profile_is_on() ? timeline_advance(group) : group_advance(group);
    furthest = progress > furthest ? progress : furthest;
  }
  if (furthest == PROGRESS_MOVED) {
    end_stall();
  }
  return furthest;
}

// MPI reports a message only on the poll after the one that received it, so a single stall proves nothing.
static Progress advance_until_stalled(void) {
  enum { MOST_STALLS = 3 };
  Progress progress = PROGRESS_MOVED;
  pthread_mutex_lock(&lock);
  for (int stalls = 0; progress != PROGRESS_IDLE && stalls < MOST_STALLS;) {
    if (starved_lockers > 0) {
      progress = PROGRESS_STALLED;
      break;
    }
    progress = thread.must_release_lock || thread.must_stop ? PROGRESS_IDLE : advance_all();
    stalls = progress == PROGRESS_STALLED ? stalls + 1 : 0;
  }
  pthread_mutex_unlock(&lock);
  return progress;
}

static void *run_thread(void *unused) {
  while (!thread.must_stop) {
    sem_wait(&thread.wakeup);
    thread.is_wanted = false;
    while (advance_until_stalled() == PROGRESS_STALLED) {
      nap(thread.nap);
    }
  }
  return unused;
}

static bool has_core_beside(int threads) {
  cpu_set_t allowed;
  return host_cores >= (long)host_ranks * (threads + 1) && sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
         CPU_COUNT(&allowed) > threads;
}

bool progress_has_spare_core(void) { return has_core_beside(parallel_threads()); }

static void choose_nap(void) {
  thread.nap = has_core_beside(feeds_gpu ? 1 : parallel_threads()) ? NAP_ON_SPARE_CORE : NAP_ON_SHARED_CORE;
}

void progress_note_gpu(void) {
  feeds_gpu = true;
  choose_nap();
}

// Without the thread, which the system may refuse, work still gets done when the main thread waits.
static void start_thread(void) {
  choose_nap();
  thread.is_started = thread_start(&thread.id, run_thread);
}

void progress_wake(void) {
  if (!thread.is_started) {
    start_thread();
  }
  if (!atomic_exchange(&thread.is_wanted, true)) {
    sem_post(&thread.wakeup);
  }
}

static void lock_for_main_thread(void) {
  thread.must_release_lock = true;
  pthread_mutex_lock(&lock);
}

static void unlock_and_wake(bool has_work) {
  thread.must_release_lock = false;
  pthread_mutex_unlock(&lock);
  if (has_work) {
    progress_wake();
  }
}

void progress_start(int ranks_on_host, double timeout_seconds) {
  timeout = timeout_seconds;
  host_ranks = ranks_on_host;
  host_cores = sysconf(_SC_NPROCESSORS_ONLN);
  sem_init(&thread.wakeup, 0, 0);
}

double progress_timeout_seconds(void) { return timeout; }

void progress_stop(void) {
  if (thread.is_started) {
    thread.must_stop = true;
    sem_post(&thread.wakeup);
    pthread_join(thread.id, NULL);
    thread.is_started = false;
  }
  all_groups = NULL;
}

// Whether there is work besides the caller's own group's, whose next wait takes care of it.
static bool others_have_work(const Group *own) {
  for (const Group *group = all_groups; group; group = group->next) {
    if (group != own && !group_is_idle(group)) {
      return true;
    }
  }
  return false;
}

void progress_add_group_while_locked(Group *group) {
  group->next = all_groups;
  all_groups = group;
}

void progress_add_group(Group *group) {
  lock_for_main_thread();
  progress_add_group_while_locked(group);
  unlock_and_wake(others_have_work(group));
}

void progress_pause(void) { lock_for_main_thread(); }

void progress_resume(void) { unlock_and_wake(others_have_work(NULL)); }

// A channel has a stream of its own.
static bool uses_exchange_stream(const Group *group) { return group->gpu_transport && !group->parent; }

static bool shares_the_gpu(const Group *own) {
  for (const Group *group = all_groups; uses_exchange_stream(own) && group; group = group->next) {
    if (group != own && uses_exchange_stream(group)) {
      return true;
    }
  }
  return false;
}

static bool may_launch(const Group *group, const Request *call) {
  return call->role < ROLE_JOINED && (call->signature.payload_on_gpu || (group->sequence && group->gpu_transport));
}

static int wait_for_any(Group *const *groups, Request *const *calls, int count);

static void await_earlier_launches(const Group *own) {
  for (Group *group = all_groups; group; group = group->next) {
    Request *last = NULL;
    for (Request *call = group->first_call; group != own && !group->parent && call; call = call->next) {
      last = may_launch(group, call) ? call : last;
    }
    if (last) {
      wait_for_any(&group, &last, 1);
    }
  }
}

void progress_submit(Group *group, Request *call) {
  lock_for_main_thread();
  if (call->role == ROLE_NO_CALL) {
    call->role = group->is_shadowing ? ROLE_SHADOWING : ROLE_CALLING;
  }
  if (may_launch(group, call) && !call->waits_forever && shares_the_gpu(group)) {
    await_earlier_launches(group);
  }
  call->outcome = OUTCOME_PENDING;
  call->next = NULL;
  *(group->first_call ? &group->last_call->next : &group->first_call) = call;
  group->last_call = call;
  unlock_and_wake(others_have_work(group));
}

void progress_open_sequence(Group *group, BucketSequence *sequence) {
  lock_for_main_thread();
  group->sequence = sequence;
  group->sequence_awaits_call = false;
  group->sequence_is_held = shares_the_gpu(group);
  unlock_and_wake(others_have_work(group));
}

// The watchdog needs the lock to look into a long wait.
static void nap_unlocked(int64_t stalled_for) {
  int64_t length = stalled_for / NAPS_IN_A_WAIT;
  length = length < WAITING_NAP ? WAITING_NAP : length;
  pthread_mutex_unlock(&lock);
  nap(length > LONGEST_NAP ? LONGEST_NAP : length);
  pthread_mutex_lock(&lock);
}

static void back_off(int64_t stalled_for) {
  static int64_t contested_until;
  bool is_crowded = host_ranks > host_cores;
  if (stalled_for > (is_crowded ? YIELD_TIME_WHEN_CROWDED : YIELD_TIME)) {
    nap_unlocked(stalled_for);
    return;
  }
  int64_t before = now();
  if (before < contested_until) {
    if (stalled_for > SPIN_TIME) {
      nap(NAP_ON_CONTESTED_CORE);
    }
  } else if (stalled_for > SPIN_TIME || is_crowded) {
    sched_yield();
    int64_t after = now();
    contested_until = after - before > SLOW_YIELD ? after + CONTESTED_TIME : 0;
  }
}

static void set_wait(Wait wait, WaitKind kind) {
  current_wait = wait;
  end_stall();
  atomic_store_explicit(&wait_kind, kind, memory_order_release);
}

// The caller holds the lock.
static int wait_for_any(Group *const *groups, Request *const *calls, int count) {
  set_wait((Wait){groups, calls, count}, calls[0]->waits_forever ? FOREVER : UNTIL_DEADLINE);
  int64_t stalled_since = 0;
  for (;;) {
    if (profile_is_on()) {
      timeline_note_wait(current_wait);
    }
    for (int i = 0; i < count; i++) {
      if (calls[i]->outcome != OUTCOME_PENDING) {
        set_wait((Wait){0}, NOT_WAITING);
        return i;
      }
    }
    if (starved_lockers > 0) {
      nap_unlocked(0);
    }
    if (advance_all() == PROGRESS_MOVED) {
      stalled_since = 0;
    } else if (stalled_since == 0) {
      stalled_since = now();
    } else {
      back_off(now() - stalled_since);
    }
  }
}

int progress_wait_for_any(Group *const *groups, Request *const *calls, int count) {
  lock_for_main_thread();
  int first = wait_for_any(groups, calls, count);
  unlock_and_wake(others_have_work(NULL));
  return first;
}

void progress_wait(Group *group, Request *call) { progress_wait_for_any(&group, &call, 1); }

bool progress_try_lock(double seconds) {
  static _Atomic int64_t last_locked;
  struct timespec end = time_from_now(CLOCK_REALTIME, seconds);
  bool is_starved = now() - last_locked > LONGEST_STARVATION;
  starved_lockers += is_starved;
  bool has_lock = pthread_mutex_timedlock(&lock, &end) == 0;
  starved_lockers -= is_starved;
  if (has_lock) {
    last_locked = now();
  }
  return has_lock;
}

void progress_unlock(void) { pthread_mutex_unlock(&lock); }
uint64_t progress_stall(void) { return stall; }
bool progress_is_waiting(void) { return wait_kind != NOT_WAITING; }
bool progress_wait_has_deadline(void) { return wait_kind == UNTIL_DEADLINE; }
Wait progress_current_wait(void) { return current_wait; }
Group *progress_groups(void) { return all_groups; }
