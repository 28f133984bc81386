// The collective in which each rank sends some of its rows to every other.
#include <string.h>

#include "comm/job.h"
#include "comm/tensor_collective.h"
#include "dispatch/kernel_calls.h"
#include "distributed/collectives/collectives.h"

enum { INPUT, GROUP, NAME, MAY_RECORD, IS_ASYNC, SENT, RECEIVED, IDENTITY, ORIGIN, SITE };

static Tensor *all_to_all_forward(Call *call) {
  const Value *args = call->args;
  Group *group = job_group(args[GROUP].integer);
  Tensor *sent = as_contiguous(args[INPUT].tensor);
  Ints sent_rows = ints_of(args[SENT]), received_rows = ints_of(args[RECEIVED]);
  REQUIRE(sent->ndim > 0 && total_rows(group, sent_rows) == sent->shape[0], "the parts do not add up to the input");
  Tensor *received = empty_with_rows(sent, total_rows(group, received_rows));
  Request request = collective_all_to_all(group, args[NAME].text, sent, parts_of_rows(sent_rows, sent), received,
                                          parts_of_rows(received_rows, sent));
  request.signature.parts_hash = (uint64_t)args[IDENTITY].integer;
  sign_as_gradient(&request, args[ORIGIN], args[SITE]);
  BackgroundWork work = {.source = sent, .destination = received};
  run_recorded(call, group, &request, args[MAY_RECORD].integer, args[IS_ASYNC].integer ? &work : NULL);
  return received;
}

static void all_to_all_backward(const Backward *back) {
  const Value *args = back->args;
  Origin origin = {args[GROUP].integer, args[NAME].text, saved_integer(back, SAVED_NUMBER)};
  Tensor *grad = gradient_with_rows(back, total_rows(NULL, ints_of(args[RECEIVED])));
  give_item(back, INPUT, 0,
            OP(_all_to_all_collective, grad, origin.group, origin.name, modes.grad_enabled, NO, args[RECEIVED],
               args[SENT], 0, origin.number, site_of_gradient(back, origin)));
}

OPERATOR(_all_to_all_collective, INTERNAL,
         "Tensor input, Int group, Text name, Bool may_record, Bool async, Ints sent, Ints received, "
         "Int identity = 0, Int origin = 0, Text? site",
         "Sends each rank its rows, in rank order, and returns what all have sent here. The ranks' lists must fit each "
         "other; where they follow from something that all know, `identity` is a hash of that.",
         .flags = OP_COLLECTIVE, .forward = all_to_all_forward, .backward = all_to_all_backward);

static Tensor *all_to_all_composite(Call *call) {
  const Value *args = call->args;
  modes.subject = intern(args[4].text);
  return OP(_all_to_all_collective, args[0], recorded_id(job_group(args[3].integer)), args[4], modes.grad_enabled,
            args[5], args[1], args[2]);
}

OPERATOR(_all_to_all, INTERNAL, "Tensor input, Ints sent, Ints received, Int group, Text name, Bool async",
         "The all-to-all of a script, given the numbers of rows that swap_shapes has shown.",
         .composite = all_to_all_composite);

static Tensor *swap_shapes_command(Call *call) {
  Group *group = job_group(call->args[2].integer);
  Ints own = ints_of(call->args[1]);
  int64_t *parts = even_parts(group, group->size, MAX_DIMS);
  Tensor *sent = tensor_empty(INTS(group->size, MAX_DIMS), DTYPE_INT64, DEVICE_CPU);
  Tensor *received = empty_with_rows(sent, group->size);
  int64_t *sizes = memset(sent->data, 0xFF, (size_t)sent->numel * sizeof *sizes);
  for (int at = 0, rank = 0, dim = 0; at < own.count; at++) {
    REQUIRE(rank < group->size && (own.at[at] < 0 || dim < MAX_DIMS), "there must be one shape for each rank");
    if (own.at[at] < 0) {
      rank++;
      dim = 0;
    } else {
      sizes[rank * MAX_DIMS + dim++] = own.at[at];
    }
  }
  Request request = collective_all_to_all(group, call->args[3].text, sent, parts, received, parts);
  request.signature = signature_of(call->args[3].text, ARG(0));
  request.signature.shape[0] = -1;
  request.signature.needs_everyone = true;
  collective_run(group, &request);
  return received;
}

COMMAND(swap_shapes, "Tensor flat, Ints shapes, Int group, Text name",
        "Sends each rank a shape, and returns a row with each rank's. Every shape ends with -1, unless it fills its "
        "row. The dtype and kind of device of `flat` must agree.",
        swap_shapes_command);
