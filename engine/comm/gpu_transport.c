#include "comm/gpu_transport.h"

Transport *gpu_transport_new(Group *group, Device device) {
  fail("the %d ranks cannot exchange tensors on %s; move them to the CPU", group->size, device_name(device));
}
