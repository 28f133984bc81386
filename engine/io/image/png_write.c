#include "io/image/png_write.h"

#include <png.h>

#include "dispatch/kernel_calls.h"
#include "io/image/image.h"

Tensor *image_encode_png(Tensor *image) {
  REQUIRE(!is_split(image), "image is split over the ranks; take it whole with dist.cat(x) first");
  REQUIRE(image->dtype == DTYPE_UINT8 && image->ndim == 3 && (image->shape[0] == 1 || image->shape[0] == 3),
          "image must be uint8 {1 or 3, height, width}, not %s", tensor_text(image));
  int64_t height = image->shape[1], width = image->shape[2];
  REQUIRE(image->numel > 0 && height <= IMAGE_MAX_SIDE && width <= IMAGE_MAX_SIDE && height * width <= IMAGE_MAX_PIXELS,
          "image must have from 1 to %d pixels, and at most %d on a side, but is %s", IMAGE_MAX_PIXELS, IMAGE_MAX_SIDE,
          tensor_text(image));
  storage_wait(image->storage);
  Ints strides = INTS(image->stride[1], image->stride[2], image->stride[0]);
  Tensor *rows =
      as_contiguous(on_device(tensor_window(image, INTS(height, width, image->shape[0]), strides, 0), DEVICE_CPU));

  png_image png = {.version = PNG_IMAGE_VERSION,
                   .width = width,
                   .height = height,
                   .format = image->shape[0] == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  Tensor *room = tensor_empty(INTS((int64_t)size), DTYPE_UINT8, DEVICE_CPU);
  REQUIRE(png_image_write_to_memory(&png, room->data, &size, 0, rows->data, 0, NULL), "cannot encode %s: %s",
          tensor_text(image), png.message);
  return tensor_window(room, INTS((int64_t)size), INTS(1), 0);
}
