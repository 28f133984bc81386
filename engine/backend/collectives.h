// Exchanges between the devices of several ranks. Valid as C and as CUDA C++.
//
// A *communicator* serves one group of ranks. All communicators of a device queue their work on one stream beside the
// compute stream, so it overlaps with kernels, and has one order. Only a *pair*, whose broadcasts are sends and
// receives, has a stream of its own. A *fence* ties one exchange to the compute stream at both ends:
//
//   compute stream   ... mark ........................... rejoin ...
//   exchange stream         \ begin, the exchange, end /
//
// None of the four makes the host wait. Entries are for the main thread, unless they say "any thread"; one thread
// at a time may use a communicator. Nothing here fails: ranks cannot agree on anything once an exchange has gone wrong,
// so a communicator then gives up, which ends the process.
#ifndef DDP_BACKEND_COLLECTIVES_H
#define DDP_BACKEND_COLLECTIVES_H

#include "kernels/array.h"

enum { DEVICE_COMM_ID_BYTES = 128, DEVICE_UUID_BYTES = 16, DEVICE_COMM_STAGING_BYTES = 8 << 20 };

typedef struct DeviceComm DeviceComm;
typedef struct StreamFence StreamFence;

typedef struct DeviceCommSettings {
  int rank, size;
  bool is_pair;
  double timeout_seconds;
  // Both may be called on any thread, and the second does not return. `site` is a script line, or NULL.
  void (*warn)(const char *site, const char *reason);
  void (*give_up)(const char *site, const char *reason);
} DeviceCommSettings;

typedef enum ExchangeKind {
  EXCHANGE_SUM,
  EXCHANGE_MAX,
  EXCHANGE_MIN,
  EXCHANGE_BROADCAST,
  EXCHANGE_GATHER,
  EXCHANGE_ALL_TO_ALL,
} ExchangeKind;

// The fields mean what they do in a Transfer (comm/transport/transport.h).
typedef struct Exchange {
  ExchangeKind kind;
  const void *source;
  void *destination;
  int64_t count;
  DType dtype;
  bool scatters;
  int root;
  int divisor; // Of a sum; 1 unless it is real.
  const int64_t *parts, *received_parts;
} Exchange;

typedef struct CollectiveKernels {
  DeviceComm *(*open)(const DeviceCommSettings *settings); // On the current device.
  void (*close)(DeviceComm *comm);                         // Waits for its work.
  void (*identify)(DeviceComm *comm, char uuid[DEVICE_UUID_BYTES]);

  StreamFence *(*mark)(DeviceComm *comm);
  void (*begin)(DeviceComm *comm, StreamFence *fence);  // Any thread.
  void (*end)(DeviceComm *comm, StreamFence *fence);    // Any thread.
  void (*rejoin)(DeviceComm *comm, StreamFence *fence); // It uses the fence up, also one that never began.

  // Device to device. One rank makes an id, and all connect with it. From then on, a communicator also gives up when
  // its stream stands still for the timeout, whatever the main thread is doing. `exchange` is called, on any thread,
  // until it says that all is queued. A pair may do the first two on any thread too, and does not wait to be connected.
  void (*make_id)(DeviceComm *comm, char id[DEVICE_COMM_ID_BYTES]);
  void (*connect)(DeviceComm *comm, const char id[DEVICE_COMM_ID_BYTES]);
  bool (*exchange)(DeviceComm *comm, const Exchange *exchange);

  // Through the host, on any thread. The copies are queued, between the device and the communicator's pinned memory;
  // `staged` returns that memory once they have all run, and NULL before.
  void (*stage)(DeviceComm *comm, int64_t offset, const void *device_data, int64_t bytes);
  void (*unstage)(DeviceComm *comm, void *device_data, int64_t offset, int64_t bytes);
  void *(*staged)(DeviceComm *comm);
} CollectiveKernels;

#endif
