// Exchanges between the devices of several ranks. Valid as C and as CUDA C++.
//
// A *link* serves one group of ranks. All links of a device queue their work on one stream beside the compute stream,
// so it overlaps with kernels, and has one order. A *marker* ties one exchange to the compute stream at both ends:
//
//   compute stream   ... mark ........................... rejoin ...
//   exchange stream         \ begin, the exchange, end /
//
// None of the four makes the host wait. Entries are for the main thread, unless they say "any thread"; one thread
// at a time may use a link. Nothing here fails: ranks cannot agree on anything once an exchange has gone wrong, so a
// link then gives up, which ends the process.
#ifndef DDP_BACKEND_COLLECTIVES_H
#define DDP_BACKEND_COLLECTIVES_H

#include "kernels/array.h"

enum { DEVICE_COMM_ID_BYTES = 128, DEVICE_UUID_BYTES = 16, DEVICE_COMM_STAGING_BYTES = 4 << 20 };

typedef struct DeviceComm DeviceComm;
typedef struct StreamFence StreamFence;

typedef struct DeviceCommSettings {
  int rank, size;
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
} ExchangeKind;

// The fields mean what they do in a Transfer (comm/transport/transport.h).
typedef struct Exchange {
  ExchangeKind kind;
  const void *source;
  void *destination;
  int64_t count;
  DType dtype;
  int root;
  int divisor; // Of a sum; 1 unless it is real.
  const int64_t *parts;
} Exchange;

typedef struct CollectiveKernels {
  DeviceComm *(*open)(const DeviceCommSettings *settings); // On the current device.
  void (*close)(DeviceComm *link);                         // Waits for its work.
  void (*identify)(DeviceComm *link, char uuid[DEVICE_UUID_BYTES]);

  StreamFence *(*mark)(DeviceComm *link);
  void (*begin)(DeviceComm *link, StreamFence *marker);  // Any thread.
  void (*end)(DeviceComm *link, StreamFence *marker);    // Any thread.
  void (*rejoin)(DeviceComm *link, StreamFence *marker); // It uses the marker up, also one that never began.

  // Device to device. One rank makes a token, and all connect with it. From then on, a link also gives up when its
  // stream stands still for the timeout, whatever the main thread is doing. `exchange` is called, on any thread,
  // until it says that all is queued.
  void (*make_id)(DeviceComm *link, char token[DEVICE_COMM_ID_BYTES]);
  void (*connect)(DeviceComm *link, const char token[DEVICE_COMM_ID_BYTES]);
  bool (*exchange)(DeviceComm *link, const Exchange *exchange);

  // Through the host, on any thread. The copies are queued, between the device and the link's pinned memory;
  // `staged` returns that memory once they have all run, and NULL before.
  void (*stage)(DeviceComm *link, const void *device_data, int64_t bytes);
  void (*unstage)(DeviceComm *link, void *device_data, int64_t bytes);
  void *(*staged)(DeviceComm *link);
} CollectiveKernels;

#endif
