#include <stdlib.h>
#include <string.h>
#include <webp/decode.h>
#include <zlib.h>

#include "io/image/decode.h"
#include "io/image/orientation.h"
#include "io/image/transform.h"
#include "spec/fuzzers/support/harness.h"

const char fuzz_seeds[] = "spec/io/images/*.{jpg,png,webp}";

enum {
  MAX_BYTES = 4096, // A longer file may rightly unpack to more than the fuzzer lets one allocation take.
  MAX_TRANSFORMED_PIXELS = 1 << 16,
  PNG_SIGNATURE_BYTES = 8,
  CHUNK_FRAME_BYTES = 12,
};

// Otherwise nearly every changed PNG would stop at its first checksum.
static void mend_checksums(uint8_t *bytes, size_t size) {
  for (size_t at = PNG_SIGNATURE_BYTES; at + CHUNK_FRAME_BYTES <= size && bytes[1] == 'P';) {
    size_t length = (size_t)bytes[at] << 24 | bytes[at + 1] << 16 | bytes[at + 2] << 8 | bytes[at + 3];
    if (length > size - at - CHUNK_FRAME_BYTES) {
      return;
    }
    unsigned long sum = crc32(0, bytes + at + 4, length + 4);
    at += CHUNK_FRAME_BYTES + length;
    for (int i = 0; i < 4; i++) {
      bytes[at - 1 - i] = sum >> 8 * i;
    }
  }
}

// The file's length picks the recipe.
static void check_transform(Image *image, size_t choice) {
  ddp_image_recipe recipe = {
      .upright = true,
      .shorter_side = choice % 4 == DDP_CROP_CENTER ? (int)(choice % 13) : 0,
      .crop = choice % 4,
      .crop_size = {1 + (int)(choice % 7), 1 + (int)(choice % 11)},
      .scale = {0.01, 1},
      .ratio = {0.5, 2},
      .flip_probability = 0.5,
      .channels = choice % 3 ? 3 : 1,
      .std = {1, 1, 1},
  };
  recipe.padding_before[0] = recipe.padding_after[1] = recipe.crop == DDP_CROP_RANDOM ? 9 : 0;
  ImageSample sample = {0};
  ImageProblem problem;
  if (image_transform(image, &recipe, (RandomDraw){.number = choice}, &sample, &problem)) {
    for (int64_t i = 0; i < recipe.channels * sample.height * sample.width; i++) {
      EXPECT(sample.planes[i] >= 0 && sample.planes[i] <= 1);
    }
  }
  free(sample.planes);
}

void fuzz_one(const Sample *sample) {
  size_t size = sample->size < MAX_BYTES ? sample->size : MAX_BYTES;
  exif_orientation(sample->bytes, sample->size);
  uint8_t *bytes = memcpy(pool_allocate(size, 1), sample->bytes, size);
  mend_checksums(bytes, size);
  // A few bytes of WebP can rightly hold a picture of any size.
  int width = 0, height = 0;
  if (WebPGetInfo(bytes, size, &width, &height) && (int64_t)width * height > MAX_TRANSFORMED_PIXELS) {
    return;
  }
  Image image = {0};
  ImageProblem problem = {0};
  if (!image_decode(bytes, size, &image, &problem)) {
    EXPECT(problem.text[0]);
  } else if (image.pixels.height * image.pixels.width <= MAX_TRANSFORMED_PIXELS) {
    check_transform(&image, size);
  }
  free(image.pixels.data);
}
