// The profiler, as ddp.h shows it.
#include "core/profile.h"
#include "backend/devices.h"
#include "core/error.h"

ddp_status ddp_profile_start(int64_t most_events) {
  GUARD_BEGIN;
  modes.subject = "profile";
  profile_start(most_events, backend_synchronize_gpus);
  GUARD_END;
}

void ddp_profile_stop(ddp_profile_record *result) { profile_stop(result); }
const ddp_profile_row *ddp_profile_row_at(int64_t index) { return profile_row_at(index); }
void ddp_profile_clear(void) { profile_clear(); }

void ddp_profile_set_layer(const char *name) { profile_set_layer(name); }
void ddp_profile_open_range(const char *name, const char *site) { profile_open_range(name, site); }
void ddp_profile_close_range(void) { profile_close_range(); }
