// Gives a parameter the form that its wrapper's level of sharding asks for.
#ifndef DDP_DISTRIBUTED_SHARDING_PARAMETERS_H
#define DDP_DISTRIBUTED_SHARDING_PARAMETERS_H

#include "distributed/replicas.h"

// As replicas_add, at any level and from any other. Nothing is sent for a tensor on meta, nor for a shard that every
// rank can cut from a mapped file.
void replicas_add_parameter(Replicas *replicas, Tensor *parameter, const char *name, WrapperOptions options, int root);

#endif
