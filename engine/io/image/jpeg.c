#include "io/image/jpeg.h"

#include <stdio.h>

// clang-format off: each needs the one before
#include <jerror.h>
#include <jpeglib.h>
// clang-format on

#include "io/image/orientation.h"

enum {
  MAX_SCANS = 500, // Each is a pass over the whole picture, and may take only a few bytes of the file.
  MAX_STRAY_BYTES = 8,
  EXIF_MARKER = JPEG_APP0 + 1,
  ARITHMETIC_GAIN = 4,
};

typedef struct Decoder {
  struct jpeg_decompress_struct jpeg;
  struct jpeg_error_mgr errors;
  struct jpeg_progress_mgr progress;
  jmp_buf jump;
  const uint8_t *bytes;
  size_t size;
  ImageProblem *problem;
} Decoder;

_Noreturn static void on_error(j_common_ptr jpeg) {
  Decoder *decoder = (Decoder *)jpeg;
  char cause[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, cause);
  switch (jpeg->err->msg_code) {
  case JWRN_JPEG_EOF:
    image_refuse(decoder->problem, "is cut short: its JPEG data stops after %zu bytes", decoder->size);
    break;
  case JERR_BAD_PRECISION:
  case JERR_SOF_UNSUPPORTED:
  case JERR_CONVERSION_NOTIMPL:
  case JERR_IMAGE_TOO_BIG:
  case JERR_OUT_OF_MEMORY:
    image_refuse(decoder->problem, "cannot be decoded (JPEG: %s)", cause);
    break;
  default:
    image_refuse(decoder->problem, "is corrupt (JPEG: %s)", cause);
  }
  longjmp(decoder->jump, 1);
}

// Cameras leave a few stray bytes, or zeros, before a marker, and some pad each restart interval with any bytes.
// libjpeg may report those only at a later marker. In other files, more bytes are pixel data that damage left unread.
static bool skipped_padding(const Decoder *decoder) {
  int64_t count = decoder->errors.msg_parm.i[0];
  if (decoder->jpeg.input_scan_number == 0 || decoder->jpeg.restart_interval > 0 || count <= MAX_STRAY_BYTES) {
    return true;
  }
  int64_t end = (int64_t)(decoder->size - decoder->jpeg.src->bytes_in_buffer);
  for (int64_t at = end - count + MAX_STRAY_BYTES; at < end; at++) {
    if (at < 0 || decoder->bytes[at] != 0) {
      return false;
    }
  }
  return true;
}

static void on_message(j_common_ptr jpeg, int level) {
  int code = jpeg->err->msg_code;
  bool is_harmless = level >= 0 || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL ||
                     (code == JWRN_EXTRANEOUS_DATA && skipped_padding((Decoder *)jpeg));
  if (!is_harmless) {
    on_error(jpeg);
  }
}

static void on_progress(j_common_ptr jpeg) {
  Decoder *decoder = (Decoder *)jpeg;
  if (decoder->jpeg.input_scan_number > MAX_SCANS) {
    image_refuse(decoder->problem, "is past the limit of %d JPEG scans", MAX_SCANS);
    longjmp(decoder->jump, 1);
  }
}

// Huffman codes spend at least a bit on each block. Arithmetic ones have no such floor, so they get a margin.
static double least_file_bytes(const struct jpeg_decompress_struct *jpeg) {
  double blocks = 0;
  for (int i = 0; i < jpeg->num_components; i++) {
    blocks += (double)jpeg->comp_info[i].width_in_blocks * jpeg->comp_info[i].height_in_blocks;
  }
  return blocks / 8 / (jpeg->arith_code ? ARITHMETIC_GAIN : 1);
}

static int orientation_of(const struct jpeg_decompress_struct *jpeg) {
  for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next) {
    if (exif_has_prefix(marker->data, marker->data_length)) {
      return exif_orientation(marker->data, marker->data_length);
    }
  }
  return 1;
}

// Files hold CMYK inverted, as Photoshop writes it: 255 is no ink.
static void cmyk_to_rgb(const uint8_t *cmyk, int64_t width, uint8_t *rgb) {
  for (int64_t x = 0; x < width; x++) {
    for (int channel = 0; channel < 3; channel++) {
      rgb[3 * x + channel] = (cmyk[4 * x + channel] * cmyk[4 * x + 3] + UINT8_MAX / 2) / UINT8_MAX;
    }
  }
}

static bool decode(Decoder *decoder, Image *image) {
  struct jpeg_decompress_struct *jpeg = &decoder->jpeg;
  if (setjmp(decoder->jump)) {
    return false;
  }
  jpeg_create_decompress(jpeg);
  jpeg->progress = &decoder->progress;
  jpeg_mem_src(jpeg, decoder->bytes, decoder->size);
  jpeg_save_markers(jpeg, EXIF_MARKER, UINT16_MAX);
  jpeg_read_header(jpeg, TRUE);
  image->orientation = orientation_of(jpeg);

  bool is_cmyk = jpeg->num_components == 4;
  Pixels *pixels = &image->pixels;
  *pixels = (Pixels){NULL, jpeg->image_height, jpeg->image_width, jpeg->num_components == 1 ? 1 : 3, 1};
  jpeg->out_color_space = is_cmyk ? JCS_CMYK : pixels->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  if (!image_allocate(pixels, least_file_bytes(jpeg), decoder->size, decoder->problem)) {
    return false;
  }
  jpeg_start_decompress(jpeg);
  JSAMPARRAY cmyk = is_cmyk ? jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * pixels->width, 1) : NULL;
  for (int64_t y = 0; y < pixels->height; y++) {
    JSAMPROW row = (uint8_t *)pixels->data + y * pixels->width * pixels->channels;
    jpeg_read_scanlines(jpeg, cmyk ? cmyk : &row, 1);
    if (cmyk) {
      cmyk_to_rgb(cmyk[0], pixels->width, row);
    }
  }
  jpeg_finish_decompress(jpeg);
  return true;
}

bool image_decode_jpeg(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem) {
  Decoder decoder = {.progress.progress_monitor = on_progress, .bytes = bytes, .size = size, .problem = problem};
  decoder.jpeg.err = jpeg_std_error(&decoder.errors);
  decoder.errors.error_exit = on_error;
  decoder.errors.emit_message = on_message;
  bool is_decoded = decode(&decoder, image);
  jpeg_destroy_decompress(&decoder.jpeg);
  return is_decoded;
}
