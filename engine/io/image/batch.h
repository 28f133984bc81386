// Decodes batches of images ahead, on worker threads.
//
// Batches queue in the order of their start. Any thread claims a batch's next file under the lock, and fills that slot
// without it. Workers never wait for work: they end when the queue is empty, so none can be left stuck. The main
// thread helps with the batch that it needs, which also serves where there is no worker. A batch is freed by the last
// to let go of it, so giving one up never waits.
#ifndef DDP_IO_IMAGE_BATCH_H
#define DDP_IO_IMAGE_BATCH_H

#include "core/tensor.h"

typedef struct ddp_image_batch ImageBatch;

// The caller releases the batch, whether it has finished it or not.
ImageBatch *image_batch_start(const ddp_image_recipe *recipe, const ddp_image_request *request);
void image_batch_release(ImageBatch *batch);

// Returns float32 {N, C, H, W}, or fails for the first bad file. The profiler shows the wait under `name`.
Tensor *image_batch_finish(ImageBatch *batch, const char *name);

#endif
