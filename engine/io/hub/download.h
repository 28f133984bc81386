// Downloads one file of a model from the Hugging Face hub.
//
// The hub names the commit that it serves in X-Repo-Commit, and a large file's size in X-Linked-Size. Once the commit
// is known every request asks for it, so a branch that moves cannot mix two versions. A dropped transfer is resumed.
#ifndef DDP_IO_HUB_DOWNLOAD_H
#define DDP_IO_HUB_DOWNLOAD_H

#include "ddp.h"

// Returns the name of the snapshot that has the file: the commit, or the revision if the server names none.
const char *hub_download(const ddp_hub_request *request);

#endif
