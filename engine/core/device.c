#include "core/device.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"

static Device (*find_own_gpu)(void);
static Device default_device = DEVICE_CPU;

const char *device_name(Device device) {
  static char names[MAX_GPUS][20];
  if (device < 0) {
    return device == DEVICE_CPU ? "cpu" : "meta";
  }
  if (!names[device][0]) {
    snprintf(names[device], sizeof names[device], "cuda:%d", device);
  }
  return names[device];
}

Device device_parse(const char *name) {
  if (strcmp(name, "cpu") == 0) {
    return DEVICE_CPU;
  }
  if (strcmp(name, "meta") == 0) {
    return DEVICE_META;
  }
  if (strcmp(name, "cuda") == 0) {
    return find_own_gpu ? find_own_gpu() : 0;
  }
  if (strncmp(name, "cuda:", 5) == 0 && isdigit((unsigned char)name[5])) {
    char *end = NULL;
    long index = strtol(name + 5, &end, 10);
    if (!*end && index < MAX_GPUS) {
      return (Device)index;
    }
  }
  fail("unknown device \"%s\"; a device is \"cpu\", \"meta\", \"cuda\", or \"cuda:N\" with N from 0 to %d", name,
       MAX_GPUS - 1);
}

void device_set_own_gpu_finder(Device (*finder)(void)) { find_own_gpu = finder; }

Device device_default(void) { return default_device; }
void device_set_default(Device device) { default_device = device; }
