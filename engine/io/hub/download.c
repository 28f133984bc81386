#include "io/hub/download.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "io/file/folder.h"
#include "io/hub/http.h"

enum { MOST_RETRIES = 5, FIRST_PAUSE_MILLISECONDS = 50, MOST_COMMIT_DIGITS = 64, UNKNOWN_SIZE = -1 };

typedef struct Download {
  const ddp_hub_request *request;
  Output *output;
  const char *commit; // NULL until it is known.
  const char *etag;
  int64_t bytes, size;
} Download;

// The commit becomes part of a path and of an address.
static bool is_commit(const char *text) {
  size_t digits = strspn(text, "0123456789abcdefABCDEF");
  return digits > 0 && digits <= MOST_COMMIT_DIGITS && !text[digits];
}

static void read_headers(Download *download, const HttpResponse *response) {
  const char *commit = http_header(response->all_headers, "X-Repo-Commit");
  const char *size = http_header(response->all_headers, "X-Linked-Size");
  if (commit) {
    REQUIRE(is_commit(commit), "the server calls its commit \"%.80s\", which is none", commit);
    REQUIRE(!download->commit || strcasecmp(commit, download->commit) == 0,
            "the server was asked for commit %s, but sent %s", download->commit, commit);
    download->commit = pool_format("%s", download->commit ? download->commit : commit);
  }
  if (size) {
    download->size = strtoll(size, NULL, 10);
  }
  // A weak ETag is of no use for resuming.
  const char *etag = http_header(response->headers, "ETag");
  if (response->bytes > 0) {
    download->etag = etag && *etag == '"' ? etag : NULL;
  }
}

static void refuse_failure(const Download *download, const HttpResponse *response) {
  const ddp_hub_request *request = download->request;
  REQUIRE(response->outcome != HTTP_NOT_FOUND || !request->commit || strcmp(request->commit, request->revision) == 0,
          "there is no such model or file (404) at the cached commit; for the latest one, delete %s", request->folder);
  REQUIRE(response->outcome != HTTP_NOT_FOUND, "there is no such model or file (404); check the name");
  REQUIRE(response->outcome != HTTP_FORBIDDEN,
          "access was refused (%ld); check the name, and set HF_TOKEN for a private or gated model", response->status);
  bool is_hopeless = response->outcome == HTTP_FAILED || (response->outcome == HTTP_UNREACHABLE && !download->bytes);
  REQUIRE(!is_hopeless, "%s; check the network and HF_ENDPOINT", response->cause);
  const char *ending = strrchr(request->file, '.'), *type = http_header(response->headers, "Content-Type");
  bool is_page = type && strncasecmp(type, "text/html", 9) == 0;
  REQUIRE(!is_page || response->bytes == 0 || (ending && strcmp(ending, ".html") == 0), "a web page came in its place");
}

static HttpResponse send_request(const Download *download, Output *output) {
  const ddp_hub_request *request = download->request;
  const char *revision = download->commit ? download->commit : request->revision;
  HttpRequest http = {pool_format("%s/resolve/%s/%s", request->model_url, revision, request->file), request->token,
                      download->bytes, download->etag, request->stall_seconds};
  return http_request(&http, output);
}

// Some mirrors name the commit and size only in answer to HEAD. If that is refused, GET will show why.
static void request_headers(Download *download) {
  HttpResponse response = send_request(download, NULL);
  if (response.outcome == HTTP_UNREACHABLE) {
    refuse_failure(download, &response);
  }
  const char *length = http_header(response.headers, "Content-Length");
  if (response.outcome == HTTP_COMPLETE && length && strtoll(length, NULL, 10) > 0) {
    download->size = strtoll(length, NULL, 10);
  }
  read_headers(download, &response);
}

// Returns NULL once the file is whole, and otherwise why it is not.
static const char *request_rest(Download *download) {
  HttpResponse response = send_request(download, download->output);
  refuse_failure(download, &response);
  read_headers(download, &response);
  download->bytes += response.bytes;
  if (response.outcome == HTTP_CANNOT_RESUME) {
    output_truncate(download->output);
    download->bytes = 0;
  }
  if (response.outcome != HTTP_COMPLETE) {
    return response.cause;
  }
  if (download->size == UNKNOWN_SIZE || download->bytes == download->size) {
    return NULL;
  }
  const char *cause = pool_format("%" PRId64 " bytes came, but the file has %" PRId64, download->bytes, download->size);
  REQUIRE(download->bytes < download->size, "%s", cause);
  return cause;
}

static void pause_before_retry(int retries) {
  long milliseconds = (long)FIRST_PAUSE_MILLISECONDS << retries;
  nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
}

const char *hub_download(const ddp_hub_request *request) {
  Download download = {.request = request, .commit = request->commit, .size = UNKNOWN_SIZE};
  download.output = output_open(pool_format("%s/blobs/download", request->folder));
  request_headers(&download);
  // Only tries that get no further than any before them count.
  int64_t most_bytes = 0;
  int retries = 0;
  for (const char *cause = request_rest(&download); cause; cause = request_rest(&download)) {
    if (download.bytes > most_bytes) {
      most_bytes = download.bytes;
      retries = 0;
    }
    REQUIRE(retries < MOST_RETRIES, "%s; check the network and HF_ENDPOINT", cause);
    pause_before_retry(retries++);
  }
  const char *snapshot = download.commit ? download.commit : request->revision;
  const char *path = pool_format("%s/snapshots/%s/%s", request->folder, snapshot, request->file);
  folder_make(folder_of(path));
  output_retarget(download.output, path);
  output_commit(download.output);
  return snapshot;
}
