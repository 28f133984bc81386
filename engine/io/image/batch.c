#include "io/image/batch.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "core/profile.h"
#include "core/random.h"
#include "io/image/decode.h"
#include "io/image/transform.h"

typedef struct Slot {
  char *path;
  RandomDraw draw;
  bool is_good;
  ImageSample sample;
  ImageProblem problem;
} Slot;

struct ddp_image_batch {
  ddp_image_recipe recipe;
  int64_t count;
  int64_t claimed, finished; // These and the next two are under the lock.
  bool is_released;
  ImageBatch *next;
  Slot slots[];
};

static struct {
  pthread_mutex_t lock;
  pthread_cond_t batch_finished;
  ImageBatch *first; // Each in the queue has a file that is not claimed.
  int workers;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .batch_finished = PTHREAD_COND_INITIALIZER};

static void free_batch(ImageBatch *batch) {
  for (int64_t i = 0; i < batch->count; i++) {
    free(batch->slots[i].path);
    free(batch->slots[i].sample.planes);
  }
  free(batch);
}

// The link that points to `batch`, or else the last one.
static ImageBatch **link_to(const ImageBatch *batch) {
  ImageBatch **link = &queue.first;
  while (*link && *link != batch) {
    link = &(*link)->next;
  }
  return link;
}

static void leave_queue(ImageBatch *batch) {
  ImageBatch **link = link_to(batch);
  if (*link) {
    *link = batch->next;
  }
}

// Call it under the lock, which it gives up while it decodes.
static void fill_next_slot(ImageBatch *batch) {
  Slot *slot = &batch->slots[batch->claimed++];
  if (batch->claimed == batch->count) {
    leave_queue(batch);
  }
  pthread_mutex_unlock(&queue.lock);
  Image image = {0};
  slot->is_good = image_read(slot->path, &image, &slot->problem) &&
                  image_transform(&image, &batch->recipe, slot->draw, &slot->sample, &slot->problem);
  free(image.pixels.data);
  pthread_mutex_lock(&queue.lock);
  if (++batch->finished == batch->count) {
    pthread_cond_broadcast(&queue.batch_finished);
  }
}

static void *work(void *unused) {
  pthread_setname_np(pthread_self(), "ddp-images");
  pthread_mutex_lock(&queue.lock);
  for (ImageBatch *batch = queue.first; batch; batch = queue.first) {
    fill_next_slot(batch);
    if (batch->is_released && batch->finished == batch->claimed) {
      free_batch(batch);
    }
  }
  queue.workers--;
  pthread_mutex_unlock(&queue.lock);
  return unused;
}

static void enqueue(ImageBatch *batch, int workers) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_mutex_lock(&queue.lock);
  *link_to(NULL) = batch;
  pthread_t thread;
  for (int64_t i = 0; i < batch->count && queue.workers < workers && pthread_create(&thread, NULL, work, NULL) == 0;
       i++) {
    pthread_detach(thread);
    queue.workers++;
  }
  pthread_mutex_unlock(&queue.lock);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

// An epoch's key is drawn from the seed's, so that no sample shares its numbers with the shuffle.
static uint64_t epoch_key(const ddp_image_request *request) {
  return random_fixed_draw(random_fixed_draw(request->seed, 0).key + request->epoch, 0).key;
}

ImageBatch *image_batch_start(const ddp_image_recipe *recipe, const ddp_image_request *request) {
  REQUIRE(request->count > 0, "a batch of images needs a file");
  ImageBatch *made = checked_calloc(1, sizeof *made + request->count * sizeof *made->slots);
  made->recipe = *recipe;
  made->count = request->count;
  for (int64_t i = 0; i < made->count; i++) {
    made->slots[i].draw = (RandomDraw){.key = epoch_key(request), .number = request->indices[i]};
    made->slots[i].path = strdup(request->paths[i]);
    if (!made->slots[i].path) {
      free_batch(made);
      fail_with(DDP_OUT_OF_MEMORY, "out of memory on cpu: cannot keep the name %s", request->paths[i]);
    }
  }
  if (request->workers > 0) {
    enqueue(made, request->workers);
  }
  return made;
}

// The first file at fault is named, whichever thread got there first.
static Tensor *stack(const ImageBatch *batch) {
  const Slot *first = batch->slots;
  Ints size = INTS(first->sample.height, first->sample.width);
  for (const Slot *slot = first; slot < first + batch->count; slot++) {
    REQUIRE(slot->is_good, "%s %s", slot->path, slot->problem.text);
    Ints own = INTS(slot->sample.height, slot->sample.width);
    REQUIRE(ints_equal(own, size),
            "the images of a batch need one size, but %s gives %s pixels and %s gives %s; add the option "
            "resize = { height, width }, or center_crop, random_crop or random_resized_crop",
            first->path, ints_text(size), slot->path, ints_text(own));
  }
  Ints shape = INTS(batch->count, batch->recipe.channels, first->sample.height, first->sample.width);
  Tensor *images = tensor_empty(shape, DTYPE_FLOAT32, DEVICE_CPU);
  for (int64_t i = 0; i < batch->count; i++) {
    memcpy((float *)images->data + i * images->stride[0], batch->slots[i].sample.planes,
           images->stride[0] * sizeof(float));
  }
  return images;
}

Tensor *image_batch_finish(ImageBatch *batch, const char *name) {
  double start = profile_is_on() ? clock_seconds() : 0;
  pthread_mutex_lock(&queue.lock);
  while (batch->claimed < batch->count) {
    fill_next_slot(batch);
  }
  while (batch->finished < batch->count) {
    pthread_cond_wait(&queue.batch_finished, &queue.lock);
  }
  pthread_mutex_unlock(&queue.lock);
  if (profile_is_on()) {
    ProfileLabel label = {.kind = DDP_PROFILE_WAITING, .name = name, .detail = "images"};
    profile_add(label, PROFILE_MAIN_TRACK, start, clock_seconds(), 0);
  }
  return stack(batch);
}

void image_batch_release(ImageBatch *batch) {
  pthread_mutex_lock(&queue.lock);
  leave_queue(batch);
  batch->is_released = true;
  bool is_last = batch->finished == batch->claimed;
  pthread_mutex_unlock(&queue.lock);
  if (is_last) {
    free_batch(batch);
  }
}
