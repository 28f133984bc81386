// One HTTP request through libcurl, which knows the system's proxies and certificates.
//
// libcurl brings thirty libraries that take 8 ms to load, so it is opened by the first request and not at start-up.
#ifndef DDP_IO_HUB_HTTP_H
#define DDP_IO_HUB_HTTP_H

#include <stdint.h>

#include "io/file/output.h"

typedef struct HttpRequest {
  const char *url;
  const char *token;     // NULL for none. It is not sent on to another host.
  int64_t offset;        // Where to resume, or 0.
  const char *etag;      // Resuming fails if the file no longer has it. It may be NULL.
  int32_t stall_seconds; // Without a byte.
} HttpRequest;

typedef enum HttpOutcome {
  HTTP_COMPLETE,
  HTTP_DROPPED, // The connection broke or stalled, or the server is busy.
  HTTP_CANNOT_RESUME,
  HTTP_UNREACHABLE,
  HTTP_NOT_FOUND,
  HTTP_FORBIDDEN,
  HTTP_FAILED,
} HttpOutcome;

// The pool owns the texts.
typedef struct HttpResponse {
  HttpOutcome outcome;
  const char *cause; // Unless it is complete.
  long status;
  int64_t bytes;           // Written to the output, whatever the outcome.
  const char *headers;     // Of the last response.
  const char *all_headers; // Of the redirects too.
} HttpResponse;

// Appends the body to `output`, or without one, asks only for the headers. It fails if the output cannot be written,
// and on Ctrl-C at a prompt.
HttpResponse http_request(const HttpRequest *request, Output *output);

// The latest value of a header, or NULL.
const char *http_header(const char *headers, const char *name);

#endif
