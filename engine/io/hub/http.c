#include "io/hub/http.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/interrupt.h"
#include "core/object.h"

enum { CONNECT_SECONDS = 20, MOST_HEADER_BYTES = 1 << 18 };

#define CURL_FUNCTIONS(X) \
  X(easy_init) \
  X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_cleanup) X(easy_strerror) X(slist_append) X(slist_free_all)

#define DECLARE(name) __typeof__(&curl_##name) name; // NOLINT(bugprone-macro-parentheses)
static struct { CURL_FUNCTIONS(DECLARE) } curl;

typedef struct Transfer {
  CURL *handle;
  struct curl_slist *request_headers;
  Output *output;
  int64_t bytes;
  size_t header_bytes;
  char headers[MOST_HEADER_BYTES + 1];
  char error[CURL_ERROR_SIZE];
} Transfer;

static void load_libcurl(void) {
  static void *library;
  if (!library) {
    library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    REQUIRE(library, "libcurl cannot be loaded (%s); install it (Debian's package is libcurl4)", dlerror());
#define LOAD(name) *(void **)&curl.name = dlsym(library, "curl_" #name);
    CURL_FUNCTIONS(LOAD)
  }
}

static void end_transfer(void *context) {
  Transfer *transfer = context;
  curl.easy_cleanup(transfer->handle);
  curl.slist_free_all(transfer->request_headers);
}

static size_t on_body(char *data, size_t size, size_t count, void *context) {
  Transfer *transfer = context;
  transfer->bytes += (int64_t)(size * count);
  return !transfer->output || output_try_write(transfer->output, data, size * count) ? size * count : 0;
}

static size_t on_header(char *line, size_t size, size_t count, void *context) {
  Transfer *transfer = context;
  if (size * count > MOST_HEADER_BYTES - transfer->header_bytes) {
    return 0;
  }
  memcpy(transfer->headers + transfer->header_bytes, line, size * count);
  transfer->header_bytes += size * count;
  return size * count;
}

static int on_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent) {
  (void)context, (void)to_get, (void)got, (void)to_send, (void)sent;
  return interrupt_is_pending();
}

static void add_header(Transfer *transfer, const char *name, const char *value) {
  REQUIRE(!strpbrk(value, "\r\n"), "the header %s would hold a line break", name);
  struct curl_slist *longer = curl.slist_append(transfer->request_headers, pool_format("%s: %s", name, value));
  REQUIRE(longer, "out of memory for a request");
  transfer->request_headers = longer;
}

// The curl program reads these variables, but its library does not.
static void set_certificates(CURL *handle) {
  const char *bundle = getenv("CURL_CA_BUNDLE"), *folder = getenv("SSL_CERT_DIR");
  bundle = bundle && *bundle ? bundle : getenv("SSL_CERT_FILE");
  if (bundle && *bundle) {
    curl.easy_setopt(handle, CURLOPT_CAINFO, bundle);
  }
  if (folder && *folder) {
    curl.easy_setopt(handle, CURLOPT_CAPATH, folder);
  }
}

static void set_options(Transfer *transfer, const HttpRequest *request) {
  if (request->token) {
    add_header(transfer, "Authorization", pool_format("Bearer %s", request->token));
  }
  if (request->offset > 0 && request->etag) {
    add_header(transfer, "If-Range", request->etag);
  }
  CURL *handle = transfer->handle;
  curl.easy_setopt(handle, CURLOPT_URL, request->url);
  curl.easy_setopt(handle, CURLOPT_USERAGENT, "ddp-lua");
  curl.easy_setopt(handle, CURLOPT_HTTPHEADER, transfer->request_headers);
  curl.easy_setopt(handle, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)request->offset);
  curl.easy_setopt(handle, CURLOPT_NOBODY, transfer->output ? 0L : 1L);
  curl.easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 1L);
  curl.easy_setopt(handle, CURLOPT_MAXREDIRS, 30L);
  curl.easy_setopt(handle, CURLOPT_FAILONERROR, 1L);
  curl.easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
  curl.easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl.easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, (long)request->stall_seconds);
  curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, transfer->error);
  curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
  curl.easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
  curl.easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
  curl.easy_setopt(handle, CURLOPT_HEADERDATA, transfer);
  curl.easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_progress);
  curl.easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
  set_certificates(handle);
}

static HttpOutcome outcome_of_status(long status) {
  switch (status) {
  case 401:
  case 403:
    return HTTP_FORBIDDEN;
  case 404:
    return HTTP_NOT_FOUND;
  case 416:
    return HTTP_CANNOT_RESUME;
  default:
    return status == 408 || status == 429 || status >= 500 ? HTTP_DROPPED : HTTP_FAILED;
  }
}

static HttpOutcome outcome_of(CURLcode code, long status) {
  switch (code) {
  case CURLE_OK:
    // A redirect without a target, or a range past the end, is no error to libcurl.
    return status < 300 ? HTTP_COMPLETE : outcome_of_status(status);
  case CURLE_HTTP_RETURNED_ERROR:
    return outcome_of_status(status);
  case CURLE_FILE_COULDNT_READ_FILE:
    return HTTP_NOT_FOUND;
  case CURLE_RANGE_ERROR:
    return HTTP_CANNOT_RESUME;
  case CURLE_COULDNT_RESOLVE_HOST:
  case CURLE_COULDNT_RESOLVE_PROXY:
  case CURLE_COULDNT_CONNECT:
    return HTTP_UNREACHABLE;
  case CURLE_PARTIAL_FILE:
  case CURLE_OPERATION_TIMEDOUT:
  case CURLE_GOT_NOTHING:
  case CURLE_SEND_ERROR:
  case CURLE_RECV_ERROR:
  case CURLE_SSL_CONNECT_ERROR:
  case CURLE_HTTP2:
  case CURLE_HTTP2_STREAM:
    return HTTP_DROPPED;
  default:
    return HTTP_FAILED;
  }
}

HttpResponse http_request(const HttpRequest *request, Output *output) {
  load_libcurl();
  Transfer *transfer = pool_allocate(1, sizeof *transfer);
  transfer->output = output;
  transfer->handle = curl.easy_init();
  REQUIRE(transfer->handle, "libcurl cannot start");
  pool_defer(end_transfer, transfer);
  set_options(transfer, request);
  CURLcode code = curl.easy_perform(transfer->handle);
  REQUIRE(code != CURLE_ABORTED_BY_CALLBACK, "interrupted");
  if (output) {
    output_require_written(output);
  }

  HttpResponse response = {.bytes = transfer->bytes, .all_headers = transfer->headers};
  curl.easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &response.status);
  const char *last = response.all_headers;
  while (last) {
    response.headers = last;
    last = strstr(last + (*last != 0), "\nHTTP/");
  }
  curl_off_t time_to_connect = 0;
  curl.easy_getinfo(transfer->handle, CURLINFO_CONNECT_TIME_T, &time_to_connect);
  bool never_connected = code == CURLE_OPERATION_TIMEDOUT && time_to_connect == 0;
  response.outcome = never_connected ? HTTP_UNREACHABLE : outcome_of(code, response.status);
  response.cause = code == CURLE_OK   ? pool_format("the server answered with status %ld", response.status)
                   : *transfer->error ? transfer->error
                                      : curl.easy_strerror(code);
  return response;
}

const char *http_header(const char *headers, const char *name) {
  const char *found = NULL;
  size_t length = strlen(name);
  for (const char *line = strchr(headers, '\n'); line; line = strchr(line, '\n')) {
    line++;
    if (strncasecmp(line, name, length) == 0 && line[length] == ':') {
      const char *value = line + length + 1 + strspn(line + length + 1, " \t");
      found = pool_format("%.*s", (int)strcspn(value, "\r\n"), value);
    }
  }
  return found;
}
