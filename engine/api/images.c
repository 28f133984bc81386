// Entry points for reading and writing images.
#include "io/file/output.h"
#include "io/image/batch.h"
#include "io/image/png_write.h"

ddp_status ddp_images_start(const ddp_image_recipe *recipe, const ddp_image_request *request, ddp_image_batch **batch) {
  GUARD_BEGIN;
  *batch = image_batch_start(recipe, request);
  GUARD_END;
}

ddp_status ddp_images_finish(ddp_image_batch *batch, const char *name, ddp_tensor **images) {
  GUARD_BEGIN;
  modes.subject = name;
  *images = retain(image_batch_finish(batch, name));
  GUARD_END;
}

void ddp_images_release(ddp_image_batch *batch) { image_batch_release(batch); }

ddp_status ddp_png_encode(ddp_tensor *image, ddp_tensor **bytes) {
  GUARD_BEGIN;
  modes.subject = "encode_png";
  *bytes = retain(image_encode_png(image));
  GUARD_END;
}

ddp_status ddp_png_write(ddp_tensor *image, const char *path) {
  GUARD_BEGIN;
  modes.subject = "save_image";
  const Tensor *bytes = image_encode_png(image);
  output_write_file(path, bytes->data, bytes->numel);
  GUARD_END;
}
