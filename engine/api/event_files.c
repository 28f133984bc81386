// Entry points for TensorBoard's event files.
#include "io/tensorboard/event_file.h"

static const char SUBJECT[] = "SummaryWriter";

double ddp_wall_time(void) { return event_wall_time(); }

ddp_status ddp_event_file_create(const char *folder, const char *suffix, ddp_event_file **file) {
  GUARD_BEGIN;
  modes.subject = SUBJECT;
  *file = retain(event_file_create(folder, suffix));
  GUARD_END;
}

ddp_status ddp_event_file_append(ddp_event_file *file, const char *event, size_t bytes) {
  GUARD_BEGIN;
  modes.subject = SUBJECT;
  event_file_append(file, event, bytes);
  GUARD_END;
}

ddp_status ddp_event_file_sync(ddp_event_file *file) {
  GUARD_BEGIN;
  modes.subject = SUBJECT;
  event_file_sync(file);
  GUARD_END;
}

void ddp_event_file_release(ddp_event_file *file) { release(file); }
