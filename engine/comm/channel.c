#include "comm/channel.h"

#include <stdlib.h>

#include "comm/job.h"
#include "comm/progress.h"
#include "comm/tensor_collective.h"

// Ids descend from here, so that no group has one of them.
enum { FIRST_ID = DDP_GROUP_OF_ONE - 1 };

// By descending id. Closing one may wait for its other end, so all ranks do that in one order.
static Group **channels;
static int channel_count;

static int64_t id_of(const Group *group, int sender, int receiver) {
  int64_t ranks = job_launched_size();
  return FIRST_ID - ((group->id * ranks + sender) * ranks + receiver);
}

static Group *find(int64_t id) {
  for (int i = 0; i < channel_count; i++) {
    if (channels[i]->id == id) {
      return channels[i];
    }
  }
  return NULL;
}

static Group *make(Group *group, int sender, int receiver) {
  channels = (Group **)checked_realloc((void *)channels, (size_t)channel_count + 1, sizeof(Group *));
  Group *channel = group_new_channel(group, sender, receiver);
  channel->id = id_of(group, sender, receiver);
  int at = channel_count++;
  for (; at > 0 && channels[at - 1]->id < channel->id; at--) {
    channels[at] = channels[at - 1];
  }
  return channels[at] = channel;
}

Group *channel_between(Group *group, int sender, int receiver) {
  Group *channel = find(id_of(group, sender, receiver));
  if (!channel) {
    channel = make(group, sender, receiver);
    progress_add_group(channel);
  }
  return channel;
}

Group *channel_with_id(int64_t id) {
  Group *channel = find(id);
  int64_t ranks = job_launched_size(), number = FIRST_ID - id;
  for (Group *group = job_next_group(NULL); group && !channel; group = job_next_group(group)) {
    if (group->id == number / ranks / ranks) {
      channel = make(group, (int)(number / ranks % ranks), (int)(number % ranks));
      progress_add_group_while_locked(channel);
    }
  }
  return channel;
}

Request channel_call(Group *channel, const char *name, Tensor *tensor, int64_t tag) {
  Request call = collective_on_tensor(channel, name, tensor, REDUCE_OP_BROADCAST);
  call.transfer.root = channel->sender;
  call.signature.is_point_to_point = true;
  call.signature.identity = (uint64_t)tag;
  return call;
}

void channels_free(void) {
  for (int i = 0; i < channel_count; i++) {
    group_free(channels[i]);
  }
  free((void *)channels);
  channels = NULL;
  channel_count = 0;
}
