#include "io/image/orientation.h"

#include <stdlib.h>
#include <string.h>

enum { HEADER_BYTES = 8, ENTRY_BYTES = 12, ORIENTATION_TAG = 0x0112, TYPE_LONG = 4 };

static const uint8_t EXIF_PREFIX[] = {'E', 'x', 'i', 'f', 0, 0};

bool exif_has_prefix(const uint8_t *bytes, size_t size) {
  return size >= sizeof EXIF_PREFIX && memcmp(bytes, EXIF_PREFIX, sizeof EXIF_PREFIX) == 0;
}

static size_t number_at(const uint8_t *bytes, int width, bool is_big_endian) {
  size_t number = 0;
  for (int i = 0; i < width; i++) {
    number = number << 8 | bytes[is_big_endian ? i : width - 1 - i];
  }
  return number;
}

// The header gives the byte order and the place of a counted list of entries: tag, type, count and value.
int exif_orientation(const uint8_t *bytes, size_t size) {
  if (exif_has_prefix(bytes, size)) {
    bytes += sizeof EXIF_PREFIX;
    size -= sizeof EXIF_PREFIX;
  }
  if (size < HEADER_BYTES || (memcmp(bytes, "II", 2) != 0 && memcmp(bytes, "MM", 2) != 0)) {
    return 1;
  }
  bool is_big = bytes[0] == 'M';
  size_t list = number_at(bytes + 4, 4, is_big);
  size_t count = list + 2 <= size ? number_at(bytes + list, 2, is_big) : 0;
  for (size_t at = list + 2; count > 0 && at + ENTRY_BYTES <= size; count--, at += ENTRY_BYTES) {
    if (number_at(bytes + at, 2, is_big) == ORIENTATION_TAG) {
      size_t value = number_at(bytes + at + 8, number_at(bytes + at + 2, 2, is_big) == TYPE_LONG ? 4 : 2, is_big);
      return value >= 1 && value <= 8 ? (int)value : 1;
    }
  }
  return 1;
}

bool image_turn_upright(Image *image, ImageProblem *problem) {
  static const struct {
    bool from_bottom, from_right, transposed;
  } TURNS[] = {
      [2] = {false, true, false}, [3] = {true, true, false}, [4] = {true, false, false}, [5] = {false, false, true},
      [6] = {true, false, true},  [7] = {true, true, true},  [8] = {false, true, true},
  };
  if (image->orientation == 1) {
    return true;
  }
  Pixels stored = image->pixels, upright = stored;
  bool transposed = TURNS[image->orientation].transposed;
  upright.height = transposed ? stored.width : stored.height;
  upright.width = transposed ? stored.height : stored.width;
  if (!image_allocate(&upright, 0, 0, problem)) {
    return false;
  }
  int64_t bytes = stored.channels * stored.depth;
  for (int64_t y = 0; y < stored.height; y++) {
    int64_t row = TURNS[image->orientation].from_bottom ? stored.height - 1 - y : y;
    for (int64_t x = 0; x < stored.width; x++) {
      int64_t column = TURNS[image->orientation].from_right ? stored.width - 1 - x : x;
      int64_t place = transposed ? x * upright.width + y : y * upright.width + x;
      memcpy((char *)upright.data + place * bytes, (char *)stored.data + (row * stored.width + column) * bytes, bytes);
    }
  }
  free(stored.data);
  *image = (Image){upright, 1};
  return true;
}
