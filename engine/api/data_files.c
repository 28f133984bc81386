// Entry points for the files of data sets.
#include "io/file/output.h"
#include "io/text/json_lines.h"

ddp_status ddp_data_file_open(const char *path, ddp_data_file **file, int64_t *bytes) {
  GUARD_BEGIN;
  *file = retain(data_file_open(path));
  *bytes = (*file)->bytes;
  GUARD_END;
}

ddp_status ddp_data_file_read(ddp_data_file *file, int64_t offset, int64_t bytes, void *destination) {
  GUARD_BEGIN;
  data_file_read(file, offset, bytes, destination);
  GUARD_END;
}

ddp_status ddp_data_file_digest(ddp_data_file *file, int32_t *digest) {
  GUARD_BEGIN;
  *digest = (int32_t)(data_file_digest(file) & INT32_MAX);
  GUARD_END;
}

void ddp_data_file_release(ddp_data_file *file) { release(file); }

ddp_status ddp_json_lines_index(ddp_data_file *file, ddp_json_lines **lines, int64_t *count) {
  GUARD_BEGIN;
  *lines = retain(json_lines_index(file));
  *count = json_lines_count(*lines);
  GUARD_END;
}

ddp_status ddp_json_lines_read(ddp_json_lines *lines, int64_t index, ddp_line *line) {
  GUARD_BEGIN;
  *line = json_lines_read(lines, index);
  GUARD_END;
}

void ddp_json_lines_release(ddp_json_lines *lines) { release(lines); }

ddp_status ddp_output_open(const char *path, ddp_output **output) {
  GUARD_BEGIN;
  *output = output_keep(output_open(path));
  GUARD_END;
}

ddp_status ddp_output_write(ddp_output *output, const void *data, size_t bytes) {
  GUARD_BEGIN;
  output_write(output, data, bytes);
  GUARD_END;
}

ddp_status ddp_output_commit(ddp_output *output) {
  GUARD_BEGIN;
  output_commit(output);
  GUARD_END;
}

void ddp_output_release(ddp_output *output) { release(output); }
