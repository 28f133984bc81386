#include "io/image/decode.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/image/jpeg.h"
#include "io/image/png_read.h"
#include "io/image/webp.h"

enum { SIGNATURE_BYTES = 16, MAX_FILE_BYTES = INT32_MAX };

typedef struct Format {
  const char *signature;
  size_t offset;
  const char *name;
  bool (*decode)(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem);
} Format;

// Those without a decoder are often found under a .jpg name.
static const Format FORMATS[] = {
    {"\xFF\xD8", 0, "a JPEG image", image_decode_jpeg},
    {"\x89PNG", 0, "a PNG image", image_decode_png},
    {"WEBP", 8, "a WebP image", image_decode_webp},
    {"GIF8", 0, "a GIF image", NULL},
    {"BM", 0, "a BMP image", NULL},
    {"II*", 0, "a TIFF image", NULL},
    {"ftyp", 4, "a HEIF, AVIF or video file", NULL},
    {"<", 0, "an HTML or XML page", NULL},
    {"version https:", 0, "a Git LFS pointer", NULL},
};

// Returns one that can be decoded, or NULL.
static const Format *find_format(const uint8_t *bytes, size_t size, ImageProblem *problem) {
  for (const Format *format = FORMATS; format < FORMATS + sizeof FORMATS / sizeof *FORMATS; format++) {
    size_t length = strlen(format->signature);
    if (size >= format->offset + length && memcmp(bytes + format->offset, format->signature, length) == 0) {
      if (format->decode) {
        return format;
      }
      image_refuse(problem, "is %s by its content, but only JPEG, PNG and WebP can be read", format->name);
      return NULL;
    }
  }
  if (size < 4) {
    image_refuse(problem, "%s", size == 0 ? "is empty" : "is cut short: it ends within 4 bytes");
  } else {
    image_refuse(problem, "is not JPEG, PNG or WebP: it starts with the bytes %02x %02x %02x %02x", bytes[0], bytes[1],
                 bytes[2], bytes[3]);
  }
  return NULL;
}

bool image_decode(const uint8_t *bytes, size_t size, Image *image, ImageProblem *problem) {
  const Format *format = find_format(bytes, size, problem);
  image->orientation = 1;
  return format && format->decode(bytes, size, image, problem);
}

// Lowers `size` if the file ends sooner.
static bool read_start(int descriptor, uint8_t *bytes, size_t *size, ImageProblem *problem) {
  size_t done = 0;
  while (done < *size) {
    ssize_t count = pread(descriptor, bytes + done, *size - done, (off_t)done);
    if (count > 0) {
      done += count;
    } else if (count == 0) {
      *size = done;
    } else if (errno != EINTR) {
      return image_refuse_errno(problem);
    }
  }
  return true;
}

static bool read_open_file(int descriptor, Image *image, ImageProblem *problem) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) {
    return image_refuse_errno(problem);
  }
  if (!S_ISREG(status.st_mode)) {
    return image_refuse(problem, "is %s, not a file", S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  }
  uint8_t signature[SIGNATURE_BYTES];
  size_t size = sizeof signature;
  if (!read_start(descriptor, signature, &size, problem) || !find_format(signature, size, problem)) {
    return false;
  }
  if (status.st_size > MAX_FILE_BYTES) {
    return image_refuse(problem, "has %" PRId64 " bytes, past the limit of 2 GiB", (int64_t)status.st_size);
  }
  size = status.st_size;
  uint8_t *bytes = malloc(size + 1);
  if (!bytes) {
    return image_refuse_errno(problem);
  }
  bool is_read = read_start(descriptor, bytes, &size, problem) && image_decode(bytes, size, image, problem);
  free(bytes);
  return is_read;
}

bool image_read(const char *path, Image *image, ImageProblem *problem) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    return image_refuse_errno(problem);
  }
  bool is_read = read_open_file(descriptor, image, problem);
  close(descriptor);
  return is_read;
}
