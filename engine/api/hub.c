// The entry point for downloads from the Hugging Face hub.
#include "core/error.h"
#include "io/hub/download.h"

ddp_status ddp_hub_download(const ddp_hub_request *request, const char **snapshot) {
  GUARD_BEGIN;
  *snapshot = intern(hub_download(request));
  GUARD_END;
}
