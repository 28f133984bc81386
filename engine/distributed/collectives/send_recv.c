// Sends and receives (comm/channel.h), and the gradients that go back the other way.
//
// A send returns a zero whose backward receives the gradient. A receive is recorded only once it is complete, and its
// backward sends in the background. So backward waits in the reverse order of forward, and cannot deadlock unless
// forward could.
#include "comm/channel.h"
#include "comm/collective.h"
#include "comm/job.h"
#include "dispatch/kernel_calls.h"
#include "distributed/collectives/collectives.h"

// Gradients that nobody takes must not pile up until the script ends.
enum { MOST_UNTAKEN_GRADIENTS = 256 };

enum { INPUT, GROUP, PEER, TAG, IS_ASYNC };

typedef struct Route {
  Group *group;
  int peer;
  int64_t tag;
  const char *name; // Of the forward call.
} Route;

static Route route_of(const Value *args, const char *verb) {
  Group *group = job_group(args[GROUP].integer);
  int64_t peer = args[PEER].integer, tag = args[TAG].integer;
  REQUIRE(peer >= 0 && peer < group->size && peer != group->rank, "the peer must be another rank of the group");
  const char *name = pool_format("%s rank %d", verb, group->world_ranks[peer]);
  return (Route){group, (int)peer, tag, tag ? pool_format("%s, tag %lld", name, (long long)tag) : name};
}

static Group *outgoing(Route route) { return channel_between(route.group, route.group->rank, route.peer); }
static Group *incoming(Route route) { return channel_between(route.group, route.peer, route.group->rank); }

// A send in the background takes a copy, or any use of the tensor would have to wait for the other rank.
static Tensor *contiguous_copy(Tensor *tensor) {
  Tensor *copy = tensor_empty(shape_of(tensor), tensor->dtype, tensor->device);
  run_copy(copy, tensor);
  return copy;
}

// Returns the route, and leaves what sign_as_gradient takes in `site`.
static Route route_of_gradient(const Backward *back, const char *verb, Value *site) {
  *site = site_of_gradient(back, (Origin){back->args[GROUP].integer, "a send or recv", 0});
  REQUIRE(!modes.grad_enabled, "dist.send and dist.recv have no second derivative; leave out create_graph");
  return route_of(back->args, verb);
}

// ---- Sending ----

static Tensor *send_forward(Call *call) {
  modes.subject = "send";
  Route route = route_of(call->args, "send to");
  bool is_async = call->args[IS_ASYNC].integer;
  Tensor *sent = is_async ? contiguous_copy(ARG(INPUT)) : as_contiguous(ARG(INPUT));
  Tensor *zero = new_zeros(NO_INTS, sent->dtype, sent->device);
  Request request = channel_call(outgoing(route), route.name, sent, route.tag);
  run_recorded(call, outgoing(route), &request, false, is_async ? &(BackgroundWork){.source = sent} : NULL);
  return zero;
}

static void send_backward(const Backward *back) {
  Value site;
  Route route = route_of_gradient(back, "send to", &site);
  const Form *form = item_form(back, INPUT, 0);
  Tensor *grad = tensor_empty(form_shape(form), form->dtype, form->device);
  Request request = channel_call(incoming(route), route.name, grad, route.tag);
  sign_as_gradient(&request, VALUE(saved_integer(back, SAVED_NUMBER)), site);
  collective_run(incoming(route), &request);
  give_item(back, INPUT, 0, grad);
}

OPERATOR(_send, INTERNAL, "Tensor input, Int group, Int peer, Int tag, Bool async",
         "Sends a tensor to one rank, and returns a zero whose backward receives its gradient.", .flags = OP_COLLECTIVE,
         .forward = send_forward, .backward = send_backward);

// ---- Receiving ----

static Tensor *receive_forward(Call *call) {
  modes.subject = "recv";
  Route route = route_of(call->args, "recv from");
  Tensor *target = ARG(INPUT), *outcome = tensor_empty(INTS(2), DTYPE_INT64, DEVICE_CPU);
  tensor_begin_change(target);
  Tensor *flat = tensor_is_contiguous(target) ? target : tensor_empty(shape_of(target), target->dtype, target->device);
  Request request = channel_call(incoming(route), route.name, flat, route.tag);
  if (call->args[IS_ASYNC].integer) {
    BackgroundWork work = {
        .destination = flat, .number = outcome, .result = flat != target ? target : NULL, .deliver = run_copy};
    background_start(incoming(route), &request, &work);
  } else {
    ((int64_t *)outcome->data)[0] = (int64_t)collective_run(incoming(route), &request);
    ((int64_t *)outcome->data)[1] = request.records;
    if (flat != target) {
      run_copy(target, flat);
    }
  }
  return outcome;
}

OPERATOR(_recv, INTERNAL, "Tensor input, Int group, Int peer, Int tag, Bool async",
         "Fills a tensor from one rank, unrecorded. The result holds the call's number, and whether the sender wants a "
         "gradient.",
         .forward = receive_forward);

enum { NUMBER = IS_ASYNC, SENDS_GRADIENT };

static Tensor *received_forward(Call *call) {
  call->recording |= call->args[SENDS_GRADIENT].integer != 0;
  return ARG(INPUT);
}

static void received_backward(const Backward *back) {
  const Form *form = item_form(back, INPUT, 0);
  GIVE(back, INPUT, new_zeros(form_shape(form), form->dtype, form->device));
  if (!back->args[SENDS_GRADIENT].integer) {
    return;
  }
  Value site;
  Route route = route_of_gradient(back, "recv from", &site);
  Tensor *grad = back->grad ? contiguous_copy(as_dtype(back->grad, form->dtype))
                            : new_zeros(form_shape(form), form->dtype, form->device);
  background_limit(outgoing(route), MOST_UNTAKEN_GRADIENTS);
  Request request = channel_call(outgoing(route), route.name, grad, route.tag);
  sign_as_gradient(&request, back->args[NUMBER], site);
  background_start(outgoing(route), &request, &(BackgroundWork){.source = grad});
}

OPERATOR(_record_recv_, INTERNAL, "Tensor input, Int group, Int peer, Int tag, Int number, Bool sends_gradient",
         "Gives a tensor that _recv has filled the history of that call.", .flags = OP_IN_PLACE | OP_COLLECTIVE,
         .forward = received_forward, .backward = received_backward);

// Otherwise each step's backward would reach the collectives that filled the same buffer in the steps before.
static Tensor *clear_buffer_command(Call *call) {
  Tensor *tensor = ARG(0), *base = tensor->base ? tensor->base : tensor;
  if (tensor->node && !tensor->base) {
    OP(detach_, tensor);
  }
  add_result(call, base->requires_grad && !base->node ? NO : YES);
  return NULL;
}

COMMAND(prepare_to_receive, "Tensor buffer",
        "Drops the history of a tensor that is about to be overwritten, unless it is a view. Returns whether it can "
        "take a new one, which a leaf that requires a gradient cannot.",
        clear_buffer_command);
