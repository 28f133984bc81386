// Where a tensor lives.
#ifndef DDP_CORE_DEVICE_H
#define DDP_CORE_DEVICE_H

// DEVICE_CPU, the index of a GPU, or DEVICE_META, whose tensors have a shape and a dtype but no memory.
typedef int Device;

enum { DEVICE_META = -2, DEVICE_CPU = -1, MAX_GPUS = 64 };

const char *device_name(Device device);

// Reads "cpu", "meta", "cuda:N", or "cuda", which is this rank's GPU. It does not check that the device exists.
Device device_parse(const char *name);

// Which GPU is this rank's depends on how many it sees, which is known only once they are looked for.
void device_set_own_gpu_finder(Device (*finder)(void));

// Where a script's new tensors go when it names no device.
Device device_default(void);
void device_set_default(Device device);

#endif
