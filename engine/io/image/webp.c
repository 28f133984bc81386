#include "io/image/webp.h"

#include <endian.h>
#include <string.h>
#include <webp/demux.h>

#include "io/image/orientation.h"

enum { RIFF_SIZE_AT = 4, RIFF_HEADER_BYTES = 8, RGBA = 4, RGB = 3 };

static bool read_first_frame(WebPAnimDecoder *decoder, Image *image) {
  uint8_t *canvas = NULL, *rgb = image->pixels.data;
  int timestamp = 0;
  if (!WebPAnimDecoderGetNext(decoder, &canvas, &timestamp)) {
    return false;
  }
  for (int64_t i = 0; i < image->pixels.height * image->pixels.width; i++) {
    memcpy(rgb + RGB * i, canvas + RGBA * i, RGB);
  }
  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder), "EXIF", 1, &exif)) {
    image->orientation = exif_orientation(exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return true;
}

bool image_decode_webp(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem) {
  uint32_t promised = 0;
  memcpy(&promised, bytes + RIFF_SIZE_AT, sizeof promised);
  if (le32toh(promised) > size - RIFF_HEADER_BYTES) {
    return image_refuse(problem, "is cut short: its WebP data stops after %zu bytes", size);
  }
  int width = 0, height = 0;
  if (!WebPGetInfo(bytes, size, &width, &height)) {
    return image_refuse(problem, "is corrupt (WebP: its header cannot be read)");
  }
  // A plain picture of any size fits in a few bytes, so the file's length sets no limit.
  image->pixels = (Pixels){NULL, height, width, RGB, 1};
  if (!image_allocate(&image->pixels, 0, size, problem)) {
    return false;
  }
  // This decoder also takes still images, and gives RGBA by default.
  WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){bytes, size}, NULL);
  WebPAnimInfo info;
  bool is_decoded = decoder && WebPAnimDecoderGetInfo(decoder, &info) && info.canvas_width == (uint32_t)width &&
                    info.canvas_height == (uint32_t)height && read_first_frame(decoder, image);
  WebPAnimDecoderDelete(decoder);
  return is_decoded || image_refuse(problem, "is corrupt (WebP: its pixels cannot be decoded)");
}
