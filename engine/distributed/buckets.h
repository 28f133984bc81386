// The buckets of one reduction: which tensor travels where, and the copies in and out.
//
// The layout follows from the list of replicas and from which of them travel, so it is the same on every rank and in
// every run. Buckets go in the reverse order of their first tensors, which is about the order in which backward
// fills them. A tensor that is alone in its bucket is read where it lies, and a gradient comes back as a window on
// its bucket, so a large one is never copied. A gradient that may be sparse is an entry without a bucket.
//
// Where sending early would save no time, the last buckets are *late*: no rank offers them before it closes the
// reduction. By then no backward can fail any more, so a lone gradient is overwritten with its mean.
#ifndef DDP_DISTRIBUTED_BUCKETS_H
#define DDP_DISTRIBUTED_BUCKETS_H

#include "distributed/replicas.h"

typedef struct BucketEntry {
  Replica *replica; // Not owned: it lasts until the next negotiation.
  Tensor *tensor;   // Owned. The parameter or buffer; NULL if this rank no longer has it.
  int bucket;       // Or -1.
  int64_t offset;
  bool is_awaited;  // Backward has yet to finish its gradient.
  uint64_t version; // Of a buffer, when it was loaded.
  struct BucketEntry *next;
} BucketEntry;

typedef struct Bucket {
  BucketEntry *entries;
  int awaited;
  Device device;
  DType dtype;     // Of its entries; the transfer's may be another.
  Storage *source; // Owned. Of a lone entry that is read where it lies.
  Tensor *flat;    // Owned.
} Bucket;

typedef struct Buckets {
  BucketEntry *entries;
  int entry_count;
  Bucket *at;
  Transfer *transfers; // One for each bucket.
  int count;
  int first_late;
} Buckets;

// Makes room for every replica, so that the layout that follows a negotiation needs no memory.
void buckets_reserve(Buckets *buckets, const Replicas *replicas);
void buckets_lay_out(Buckets *buckets, const Replicas *replicas);
void buckets_free(Buckets *buckets);

// Fills in a bucket's transfer with what this rank holds, or zeros. It may be repeated after running out of memory.
void buckets_load(Buckets *buckets, int bucket);

// After the transfers: lets go of their sources, and orders later kernels after them.
void buckets_conclude(Buckets *buckets);

// After the transfers: an entry's place in its bucket, in its own dtype.
Tensor *buckets_result(Buckets *buckets, const BucketEntry *entry);

#endif
