#include "backend/cpu/onednn/onednn.h"

#ifdef DDP_HAVE_ONEDNN

#include <stdio.h>

#include "backend/cpu/onednn/api.h"

const char *onednn_version(void) {
  static char text[48];
  const dnnl_version_t *version = dnnl_version();
  snprintf(text, sizeof text, "%d.%d.%d", version->major, version->minor, version->patch);
  return text;
}

#else

const char *onednn_version(void) { return NULL; }

#endif
