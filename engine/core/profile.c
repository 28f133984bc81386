#include "core/profile.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "core/object.h"

enum { CHAINS = 4096, MOST_DETAILED_ROWS = 20000, MOST_DEPTH = 256, LABEL_TEXTS = 5, NO_ROW = -1 };

static const double SHORTEST_MINOR_SECONDS = 5e-6;

typedef struct Row {
  ddp_profile_row sums;
  int32_t index;
  struct Row *next;
  char texts[];
} Row;

typedef struct Span {
  int32_t row;
  bool is_minor, has_communicated;
  double start, inner_seconds;
  int64_t outer_origin;
} Span;

atomic_bool profile_switch;
int64_t profile_origin;

// Guards `record`.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
  Row *chains[CHAINS], **rows;
  ddp_profile_event *events;
  int64_t row_count, row_room, event_count, most_events, lost_events;
  double started_at, cut_at;
} record;

// The rest belongs to the main thread. Spans beyond the deepest count as part of it.
static Span spans[MOST_DEPTH];
static int depth;
static int64_t first_origin = 1;
static const char *layer;
static bool (*synchronize_devices)(void);
static bool uses_gpu;

static Row *new_row(const ProfileLabel *label, const char *const *texts, size_t bytes) {
  if (record.row_count == record.row_room) {
    int64_t room = 2 * record.row_room + 256;
    Row **rows = (Row **)realloc((void *)record.rows, (size_t)room * sizeof(Row *));
    if (!rows) {
      return NULL;
    }
    record.rows = rows;
    record.row_room = room;
  }
  Row *row = calloc(1, sizeof *row + bytes);
  if (!row) {
    return NULL;
  }
  const char *copies[LABEL_TEXTS];
  char *place = row->texts;
  for (int i = 0; i < LABEL_TEXTS; i++) {
    size_t size = strlen(texts[i]) + 1;
    copies[i] = memcpy(place, texts[i], size);
    place += size;
  }
  row->sums.label = (ProfileLabel){label->kind, copies[0], copies[1], copies[2], copies[3], copies[4]};
  row->index = (int32_t)record.row_count;
  record.rows[record.row_count++] = row;
  return row;
}

static bool has_texts(const Row *row, const char *const *texts) {
  const char *place = row->texts;
  for (int i = 0; i < LABEL_TEXTS; place += strlen(place) + 1, i++) {
    if (strcmp(place, texts[i]) != 0) {
      return false;
    }
  }
  return true;
}

static int32_t find_row(ProfileLabel label, bool may_coarsen) {
  const char *texts[LABEL_TEXTS] = {label.name, label.site, label.layer, label.detail, label.part};
  size_t hash = label.kind, bytes = LABEL_TEXTS;
  for (int i = 0; i < LABEL_TEXTS; i++) {
    texts[i] = texts[i] ? texts[i] : "";
    for (const char *letter = texts[i]; *letter; letter++, bytes++) {
      hash = hash * 31 + (unsigned char)*letter;
    }
  }
  Row **chain = &record.chains[hash % CHAINS];
  for (const Row *row = *chain; row; row = row->next) {
    if (row->sums.label.kind == label.kind && has_texts(row, texts)) {
      return row->index;
    }
  }
  if (may_coarsen && record.row_count >= MOST_DETAILED_ROWS) {
    label.detail = "various";
    label.name = label.kind == DDP_PROFILE_RANGE ? "other ranges" : label.name;
    return find_row(label, false);
  }
  Row *row = new_row(&label, texts, bytes);
  if (!row) {
    return NO_ROW;
  }
  row->next = *chain;
  *chain = row;
  return row->index;
}

static void count(ddp_profile_event event, double inner_seconds, bool is_minor) {
  if (event.row == NO_ROW) {
    return;
  }
  ddp_profile_row *sums = &record.rows[event.row]->sums;
  double seconds = event.finish - event.start;
  sums->calls++;
  sums->seconds += seconds;
  sums->own_seconds += seconds - inner_seconds;
  sums->bytes += event.bytes;
  if (is_minor && seconds < SHORTEST_MINOR_SECONDS) {
    return;
  }
  if (record.event_count < record.most_events) {
    record.events[record.event_count++] = event;
  } else if (record.most_events > 0 && record.lost_events++ == 0) {
    record.cut_at = event.finish;
  }
}

static Span *innermost(void) { return depth == 0 ? NULL : &spans[(depth < MOST_DEPTH ? depth : MOST_DEPTH) - 1]; }

static void open_span(ProfileLabel label, bool is_minor) {
  if (++depth > MOST_DEPTH) {
    return;
  }
  pthread_mutex_lock(&lock);
  int32_t row = find_row(label, true);
  pthread_mutex_unlock(&lock);
  spans[depth - 1] = (Span){.row = row, .is_minor = is_minor, .start = clock_seconds(), .outer_origin = profile_origin};
  profile_origin = row == NO_ROW || label.kind == DDP_PROFILE_RANGE ? 0 : first_origin + row;
}

static void close_span(void *unused) {
  (void)unused;
  if (depth == 0 || --depth >= MOST_DEPTH) {
    return;
  }
  const Span *span = &spans[depth];
  double end = clock_seconds();
  profile_origin = span->outer_origin;
  if (depth > 0) {
    innermost()->inner_seconds += end - span->start;
  }
  pthread_mutex_lock(&lock);
  count((ddp_profile_event){span->start, end, 0, span->row, PROFILE_MAIN_TRACK}, span->inner_seconds, span->is_minor);
  pthread_mutex_unlock(&lock);
}

void profile_enter(ProfileLabel label, bool is_minor) {
  open_span(label, is_minor);
  pool_defer(close_span, NULL);
}

void profile_add(ProfileLabel label, int track, double start, double end, int64_t bytes) {
  if (track == PROFILE_MAIN_TRACK && depth > 0) {
    innermost()->inner_seconds += end - start;
    innermost()->has_communicated = true;
  }
  pthread_mutex_lock(&lock);
  if (profile_is_on() && start >= record.started_at) {
    count((ddp_profile_event){start, end, bytes, find_row(label, true), track}, 0, false);
  }
  pthread_mutex_unlock(&lock);
}

// The host only launches a device's transfer, so what is left of it shows in the next wait for the device.
void profile_await_devices(void) {
  bool has_communicated = depth > 0 && innermost()->has_communicated;
  double start = has_communicated ? clock_seconds() : 0;
  uses_gpu = synchronize_devices();
  if (uses_gpu && has_communicated) {
    ProfileLabel label = {.kind = DDP_PROFILE_COMMUNICATION, .name = "device transfer", .site = current_call_site()};
    profile_add(label, PROFILE_MAIN_TRACK, start, clock_seconds(), 0);
  }
}

const char *profile_layer(void) { return layer; }

void profile_recall(int64_t origin, ProfileLabel *label) {
  pthread_mutex_lock(&lock);
  if (origin >= first_origin) {
    *label = record.rows[origin - first_origin]->sums.label;
  }
  pthread_mutex_unlock(&lock);
}

void profile_start(int64_t most_events, bool (*synchronize)(void)) {
  uses_gpu = synchronize();
  profile_clear();
  ddp_profile_event *events = checked_calloc((size_t)most_events + 1, sizeof *events);
  synchronize_devices = synchronize;
  pthread_mutex_lock(&lock);
  record.events = events;
  record.most_events = most_events;
  record.started_at = clock_seconds();
  profile_switch = true;
  pthread_mutex_unlock(&lock);
}

double profile_started_at(void) {
  pthread_mutex_lock(&lock);
  double started_at = record.started_at;
  pthread_mutex_unlock(&lock);
  return started_at;
}

void profile_set_layer(const char *name) { layer = name ? intern(name) : NULL; }

void profile_open_range(const char *name, const char *site) {
  if (profile_is_on()) {
    open_span((ProfileLabel){.kind = DDP_PROFILE_RANGE, .name = name, .site = site}, false);
  }
}

void profile_close_range(void) { close_span(NULL); }

void profile_stop(ddp_profile_record *result) {
  while (depth > 0) {
    close_span(NULL);
  }
  layer = NULL;
  pthread_mutex_lock(&lock);
  profile_switch = false;
  *result = (ddp_profile_record){record.started_at,  clock_seconds(),    record.cut_at, record.row_count,
                                 record.event_count, record.lost_events, record.events, uses_gpu};
  pthread_mutex_unlock(&lock);
}

const ddp_profile_row *profile_row_at(int64_t index) { return &record.rows[index]->sums; }

void profile_clear(void) {
  pthread_mutex_lock(&lock);
  first_origin += record.row_count;
  for (int64_t i = 0; i < record.row_count; i++) {
    free(record.rows[i]);
  }
  free((void *)record.rows);
  free(record.events);
  memset(&record, 0, sizeof record);
  pthread_mutex_unlock(&lock);
}
