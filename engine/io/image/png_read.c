#include "io/image/png_read.h"

#include <png.h>
#include <string.h>

#include "io/image/orientation.h"

enum { DEFLATE_BEST_RATIO = 1032 };

typedef struct Decoder {
  png_structp png;
  png_infop info;
  const uint8_t *bytes;
  size_t size, position;
  ImageProblem *problem;
} Decoder;

_Noreturn static void on_error(png_structp png, const char *cause) {
  image_refuse(png_get_error_ptr(png), "is corrupt (PNG: %s)", cause);
  png_longjmp(png, 1);
}

// Warnings are about what does not change the pixels.
static void on_warning(png_structp png, const char *cause) {
  (void)png;
  (void)cause;
}

static void read_bytes(png_structp png, uint8_t *destination, size_t count) {
  Decoder *decoder = png_get_io_ptr(png);
  size_t rest = decoder->size - decoder->position;
  // libpng would allocate for the length in a chunk's header before it finds that the file ends.
  bool is_header = png_get_io_state(png) & PNG_IO_CHUNK_HDR;
  if (count > rest || (is_header && png_get_uint_32(decoder->bytes + decoder->position) > rest)) {
    image_refuse(decoder->problem, "is cut short: its PNG data stops after %zu bytes", decoder->size);
    png_longjmp(png, 1);
  }
  memcpy(destination, decoder->bytes + decoder->position, count);
  decoder->position += count;
}

static bool decode(Decoder *decoder, Image *image) {
  png_structp png = decoder->png;
  png_infop info = decoder->info;
  if (setjmp(png_jmpbuf(png))) {
    return false;
  }
  png_set_read_fn(png, decoder, read_bytes);
  // image_allocate has the limits, and a message that names them.
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  // Texts and profiles are not even unpacked.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (const uint8_t *)"eXIf", 1);
  png_read_info(png, info);

  int bits = png_get_bit_depth(png, info);
  Pixels *pixels = &image->pixels;
  *pixels = (Pixels){NULL, png_get_image_height(png, info), png_get_image_width(png, info),
                     png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR ? 3 : 1, bits == 16 ? 2 : 1};
  double packed_bytes = (double)pixels->height * (double)pixels->width * png_get_channels(png, info) * bits / 8;
  if (!image_allocate(pixels, packed_bytes / DEFLATE_BEST_RATIO, decoder->size, decoder->problem)) {
    return false;
  }
  png_set_expand(png);
  png_set_strip_alpha(png);
  png_set_swap(png);
  int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  size_t row_bytes = pixels->width * pixels->channels * pixels->depth;
  if (png_get_rowbytes(png, info) != row_bytes) {
    png_error(png, "its rows do not expand to grey or RGB");
  }
  for (int64_t row = 0; row < passes * pixels->height; row++) {
    png_read_row(png, (uint8_t *)pixels->data + row % pixels->height * row_bytes, NULL);
  }
  png_read_end(png, info);

  uint8_t *exif = NULL;
  png_uint_32 exif_bytes = 0;
  if (png_get_eXIf_1(png, info, &exif_bytes, &exif)) {
    image->orientation = exif_orientation(exif, exif_bytes);
  }
  return true;
}

bool image_decode_png(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem) {
  Decoder decoder = {.bytes = bytes, .size = size, .problem = problem};
  decoder.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, problem, on_error, on_warning);
  decoder.info = png_create_info_struct(decoder.png);
  bool is_decoded = decoder.info ? decode(&decoder, image) : image_refuse(problem, "cannot be read: out of memory");
  png_destroy_read_struct(&decoder.png, &decoder.info, NULL);
  return is_decoded;
}
